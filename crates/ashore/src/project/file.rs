//! Finds a project file, and reads it with all that it includes.

use std::collections::{BTreeMap, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use ashore_core::model::{Input, Model};
use ashore_core::names::shown;
use ashore_core::{Error, Result};

use super::connections::NamedConnection;
use super::decode::Decoder;
use super::document::{self, Entry, GENERATED_FILE, Location, Node, SIZE_LIMIT, SourceFile, Value};
use super::keys;
use super::models::{self, ProjectContext};
use super::{Project, connections, problems};
use crate::Notify;

const NAMES: [&str; 3] = ["ashore.yaml", "ashore.yml", "ashore.json"];

fn in_folder(folder: &Path) -> Option<PathBuf> {
    NAMES.iter().map(|name| folder.join(name)).find(|path| path.is_file())
}

fn not_found(place: &str) -> Error {
    Error::usage(format!("there is no ashore.yaml, ashore.yml or ashore.json in {place}"))
        .with_hint("name the project with -p, or make one with `ashore init`")
}

pub fn locate(path: &Path) -> Result<PathBuf> {
    if path.is_dir() {
        in_folder(path).ok_or_else(|| not_found(&path.display().to_string()))
    } else {
        Ok(path.to_owned())
    }
}

pub fn discover() -> Result<PathBuf> {
    let here =
        std::env::current_dir().map_err(|error| Error::usage(format!("cannot find the working directory: {error}")))?;
    let above = || here.ancestors().find_map(in_folder);
    in_folder(Path::new("")).or_else(above).ok_or_else(|| not_found("this folder or any above it"))
}

/// The top-level entries of all files.
#[derive(Default)]
struct Sections {
    connections: Vec<Entry>,
    models: Vec<Entry>,
    /// The top-level keys that only one file may set.
    settings: Vec<Entry>,
    files: HashSet<PathBuf>,
    size: usize,
}

impl Sections {
    /// Reads a file and those that it includes. Returns its root, or `None` if it has been read before or is malformed.
    fn add(&mut self, decoder: &mut Decoder, path: &Path) -> Result<Option<Node>> {
        let unreadable = |error: std::io::Error| Error::usage(format!("cannot read {}: {error}", path.display()));
        if !self.files.insert(path.canonicalize().map_err(unreadable)?) {
            return Ok(None);
        }
        let mut text = String::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(SIZE_LIMIT as u64 + 1).read_to_string(&mut text))
            .map_err(unreadable)?;
        self.add_text(decoder, path, &text)
    }

    fn add_text(&mut self, decoder: &mut Decoder, path: &Path, text: &str) -> Result<Option<Node>> {
        self.size += text.len();
        if self.size > SIZE_LIMIT {
            return Err(Error::usage(format!("with {}, the project is larger than 16 MiB", path.display())));
        }
        let file = Rc::new(SourceFile { path: path.to_owned(), text: text.trim_start_matches('\u{feff}').to_owned() });
        let known = keys::PROJECT.names();
        let Some(root) = document::parse(&file, &mut decoder.mistakes).filter(|root| decoder.keys(root, &known)) else {
            return Ok(None);
        };

        for (key, all) in [("connections", &mut self.connections), ("models", &mut self.models)] {
            all.extend(
                root.get(key).filter(|section| decoder.map(section)).map_or(&[][..], Node::entries).iter().cloned(),
            );
        }
        self.settings.extend(
            ["defaults", "require_suffix", "staging_schema", "notify"]
                .iter()
                .filter_map(|key| root.entry(key))
                .cloned(),
        );
        for (spot, pattern) in
            decoder.list(&root, "include", |decoder, node| Some((node.spot.clone(), decoder.text(node)?)))
        {
            let included = matches(&spot.folder(), &pattern)
                .and_then(|paths| paths.iter().try_for_each(|path| self.add(decoder, path).map(drop)));
            if let Err(error) = included {
                decoder.report(&spot, error);
            }
        }
        Ok(Some(root))
    }
}

fn matches(folder: &Path, pattern: &str) -> Result<Vec<PathBuf>> {
    let whole = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(pattern);
    let paths = glob::glob(&whole.to_string_lossy())
        .map_err(|error| Error::usage(format!("this is not a valid glob: {}", error.msg)))?;
    match paths.collect::<Result<Vec<_>, _>>() {
        Ok(paths) if paths.is_empty() => Err(Error::usage(format!("no file matches {}", shown(pattern)))),
        paths => paths.map_err(|error| Error::usage(error.to_string())),
    }
}

/// Reports and leaves out an entry whose key an earlier file has.
fn distinct(decoder: &mut Decoder, mut entries: Vec<Entry>) -> Vec<Entry> {
    let mut first = BTreeMap::new();
    entries.retain(|entry| {
        let earlier = first.insert(entry.key.clone(), entry.spot.file.path.clone());
        let message = |path: &PathBuf| format!("{} is already defined in {}", shown(&entry.key), path.display());
        if let Some(path) = &earlier {
            decoder.report(&entry.spot, Error::usage(message(path)));
        }
        earlier.is_none()
    });
    entries
}

pub fn read(path: &Path) -> Result<Project> {
    let mut decoder = Decoder::default();
    let mut sections = Sections::default();
    let root = sections.add(&mut decoder, path)?;
    let (project, written) = root.as_ref().map(|root| decode(&mut decoder, sections, root)).unwrap_or_else(nothing);
    for (at, problem) in problems(&project.models) {
        let name = &project.models[at].name;
        if !project.unset.models.contains_key(name) {
            decoder.report(&nearest_spot(&written[at], &problem.key), problem.error.context(name));
        }
    }
    if let (false, Some(root), Err(error)) = (decoder.mistakes.is_empty(), &root, project.unset.check()) {
        decoder.report(&root.spot, error);
    }
    decoder.finish().map(|()| project.with_locations().ordered())
}

/// The models of a project that a program has written as JSON, with a key on each line. They are not yet checked.
pub fn models_of(json: &str, folder: &Path) -> Result<Vec<Model>> {
    let mut decoder = Decoder::default();
    let mut sections = Sections::default();
    let root = sections.add_text(&mut decoder, &folder.join(GENERATED_FILE), json)?;
    let (mut project, _) = root.map(|root| decode(&mut decoder, sections, &root)).unwrap_or_else(nothing);
    for model in &mut project.models {
        // With no root, the ledger recognises a file whichever folder the program runs in.
        if let Input::Files(files) = &mut model.source {
            files.root = None;
        }
    }
    decoder.finish().and(project.unset.check()).map(|()| project.models)
}

fn nothing() -> (Project, Vec<Node>) {
    (Project::of(Vec::new()), Vec::new())
}

/// Returns the project, and for each of its models the document node that it was decoded from.
fn decode(decoder: &mut Decoder, sections: Sections, root: &Node) -> (Project, Vec<Node>) {
    let mut project = Project::of(Vec::new());
    let settings = Node::new(Value::Map(distinct(decoder, sections.settings)), root.spot.clone());
    project.require_suffix = decoder.flag(&settings, "require_suffix").unwrap_or_default();

    (project.notify, project.unset.notify) = decoder.part(|decoder| notify(decoder, settings.get("notify")?));

    let mut connections = BTreeMap::new();
    for entry in distinct(decoder, sections.connections) {
        let (named, unset) = decoder.part(|decoder| connections::decode(decoder, &entry.node));
        project.unset.connections.extend(unset.clone().map(|error| (entry.key.clone(), error)));
        connections.insert(
            entry.key,
            if unset.is_some() { Some(NamedConnection { unset, ..Default::default() }) } else { named },
        );
    }
    project
        .connections
        .extend(connections.iter().filter_map(|(name, named)| Some((name.clone(), named.clone()?.connection?))));

    let folder = Path::new(".").join(root.spot.folder());
    let project_context = ProjectContext {
        connections: &connections,
        staging_schema: decoder.optional(&settings, "staging_schema"),
        root: &folder,
        read_options: settings.get("defaults").and_then(|it| it.get("source")?.get("read_options")),
    };
    let defaults = settings.get("defaults").filter(|defaults| decoder.map(defaults));
    let mut written = Vec::new();
    for mut entry in distinct(decoder, sections.models) {
        // A missing key is reported at the model's name.
        entry.node.spot = entry.spot.clone();
        let node = defaults.map_or_else(
            || entry.node.clone(),
            |defaults| models::with_defaults(&entry.node, defaults, &project_context),
        );
        let (model, unset) = decoder.part(|decoder| models::decode(decoder, &entry.key, &node, &project_context));
        if let Some(model) = model {
            if let Some(error) = unset {
                let target = |decoder: &mut Decoder| models::target(decoder, node.get("target")?, &project_context);
                let has_table = decoder.part(target).1.is_none();
                project.unset.add(&model, error, has_table);
            }
            project.models.push(super::check::with_derived_settings(model));
            written.push(node);
        }
    }
    project.unset.spread(&project.models);
    if project.models.is_empty() && decoder.mistakes.is_empty() {
        decoder.report(&root.spot, Error::usage("the project has no models").with_hint("add one under `models`"));
    }
    (project, written)
}

fn notify(decoder: &mut Decoder, node: &Node) -> Option<Notify> {
    decoder.keys(node, &keys::NOTIFY.names()).then_some(())?;
    decoder.secrets.extend(node.get("url").iter().flat_map(|url| url.texts()).map(|(text, _)| text.to_owned()));
    let event = |decoder: &mut Decoder, node: &Node| {
        decoder.text(node)?.parse().map_err(|error| decoder.report(&node.spot, error)).ok()
    };
    let on = node.get("on").map(|_| decoder.list(node, "on", event));
    decoder.required(node, "url")?;
    let new = |url: &str| (!url.is_empty()).then(|| Notify::new(url)).transpose();
    let mut notify = decoder.parsed(node, "url", new)??;
    models::set(&mut notify.on, on);
    Some(notify)
}

/// The position of a dotted key in the file. If the key is absent, the position of its deepest parent that is present.
fn nearest_spot(model: &Node, key: &str) -> Location {
    let mut node = model;
    let mut spot = &model.spot;
    for part in key.split('.') {
        let next = match &*node.value {
            Value::List(nodes) => part.parse().ok().and_then(|at: usize| nodes.get(at)).map(|node| (node, &node.spot)),
            _ => node.entry(part).map(|entry| (&entry.node, &entry.spot)),
        };
        let Some(next) = next else { break };
        (node, spot) = next;
    }
    spot.clone()
}
