//! Files as a source.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ashore_core::model::{ColumnNames, Files, Format};
use ashore_core::names::clean;
use ashore_core::secret::redact;
use ashore_core::source::{Depth, Extent, File, Folders, Item, Part, Shape, Source, Survey, Wanted};
use ashore_core::state::FileMark;
use ashore_core::{Error, Result, blocking};
use async_trait::async_trait;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tokio::sync::{OnceCell, oneshot};

use crate::content::{Content, unreadable};
use crate::csv::CsvFile;
use crate::dated::Date;
use crate::jobs::{Jobs, ordered};
use crate::jsonl::{self, JsonLinesFile};
use crate::parquet::ParquetFile;
use crate::projection::Projection;
use crate::text::{self, BLOCK_BYTES, Columns, TextFile};
use crate::{format, listing, survey};

/// A file, a folder, a glob, standard input or a named pipe.
pub struct FileSource {
    spec: Files,
    style: ColumnNames,
    /// All of a pipe, once it has been read.
    spooled: OnceCell<Content>,
}

/// A file to open, or a pipe that has been read.
#[derive(Clone)]
enum Entry {
    File(Box<Part>),
    Spooled(Content),
}

enum Opened {
    Csv(Arc<CsvFile>),
    JsonLines(Arc<JsonLinesFile>),
    Parquet(ParquetFile),
}

impl Entry {
    fn open(&self, format: Option<Format>) -> Result<(Content, Opened)> {
        let content = match self {
            Self::File(part) => Content::open(&part.file.location, &part.file.label)?,
            Self::Spooled(content) => content.clone(),
        };
        let opened = match format::detect(&content, format)? {
            Format::Parquet => Opened::Parquet(ParquetFile::open(content.clone())?),
            Format::JsonLines => Opened::JsonLines(Arc::new(JsonLinesFile::open(content.clone())?)),
            _ => Opened::Csv(Arc::new(CsvFile::open(content.clone())?)),
        };
        Ok((content, opened))
    }

    fn part(&self) -> Option<&Part> {
        match self {
            Self::File(part) => Some(part),
            Self::Spooled(_) => None,
        }
    }

    fn after(&self) -> Option<&FileMark> {
        self.part()?.after.as_ref()
    }
}

/// What `describe` learns, piece by piece.
enum Clue {
    /// A file begins, and whether it has rows under a list of columns.
    File(Arc<str>, bool),
    Columns(Columns),
    /// Its columns, if its format has types.
    Typed(Columns),
    /// The columns of a part that was loaded before.
    Earlier(Columns),
    Notice(String),
    /// Some of the data was not looked at.
    Sampled,
}

impl FileSource {
    pub fn new(spec: Files, style: ColumnNames) -> Self {
        Self { spec, style, spooled: OnceCell::new() }
    }

    pub fn is_pipe(&self) -> bool {
        self.spec.is_stdin() || listing::full_path(&self.spec).metadata().is_ok_and(|it| !it.is_file() && !it.is_dir())
    }

    async fn spool(&self) -> Result<Content> {
        let (path, (sender, receiver)) =
            ((!self.spec.is_stdin()).then(|| listing::full_path(&self.spec)), oneshot::channel());
        // A thread of its own, because a runtime would wait for it at shutdown, and a pipe may never end.
        std::thread::spawn(move || {
            sender.send(match path.as_ref().map(|path| (std::fs::File::open(path), path.display().to_string())) {
                None => Content::spool(std::io::stdin().lock(), "standard input"),
                Some((Ok(pipe), label)) => Content::spool(pipe, &label),
                Some((Err(error), label)) => Err(unreadable(&label, &error)),
            })
        });
        receiver.await.map_err(|error| Error::internal(error.to_string()))?
    }

    fn entries(&self, parts: &[Part]) -> Vec<Entry> {
        match self.spooled.get() {
            Some(content) => vec![Entry::Spooled(content.clone())],
            None => parts.iter().map(|part| Entry::File(Box::new(part.clone()))).collect(),
        }
    }

    async fn shape(&self, parts: &[Part], depth: Depth) -> Result<Shape> {
        let (entries, format) = (self.entries(parts), self.spec.format);
        let mut clues = ordered(move |jobs| gather(&entries, format, depth, jobs));
        let (mut shape, mut earlier, mut untyped) = (Shape::default(), Vec::new(), HashSet::new());
        let (mut file, mut columns, mut places) =
            ((Arc::from(""), false), Columns::new(), HashMap::<String, usize>::new());
        while let Some(clue) = clues.try_next().await? {
            match clue {
                Clue::File(label, lists_columns) => {
                    shape.add(&file.0, file.1, self.style, columns.drain(..))?;
                    file = (label, lists_columns);
                    places.clear();
                }
                Clue::Typed(seen) => columns = seen,
                Clue::Columns(seen) => {
                    // A name that one block has twice stays twice, so that `add` refuses it.
                    let known = columns.len();
                    for (name, ty) in seen {
                        match places.get(&name).filter(|&&place| place < known) {
                            Some(&place) => columns[place].1 = jsonl::widen(columns[place].1, ty),
                            None => {
                                untyped.insert(clean(&name, self.style));
                                places.insert(name.clone(), columns.len());
                                columns.push((name, ty));
                            }
                        }
                    }
                }
                Clue::Notice(notice) if !shape.notices.contains(&notice) => shape.notices.push(notice),
                Clue::Notice(_) => {}
                Clue::Sampled => shape.sampled = true,
                Clue::Earlier(seen) => earlier.extend(seen.into_iter().map(|(name, _)| name)),
            }
        }
        shape.add(&file.0, file.1, self.style, columns)?;
        shape.add_earlier(self.style, earlier);
        shape.untype(|name| untyped.contains(name));
        Ok(shape)
    }
}

fn gather(entries: &[Entry], format: Option<Format>, depth: Depth, jobs: &Jobs<Clue>) -> Result<()> {
    let tell = |clue| jobs.push(move || Ok(clue));
    // A sample is of the whole source, so that it stays small however many files there are.
    let mut budget = match depth {
        Depth::Names => 0,
        Depth::Sample => 2 * BLOCK_BYTES,
        Depth::Full => usize::MAX,
    };
    for entry in entries {
        let (content, opened) = entry.open(format)?;
        let lists_columns = match &opened {
            Opened::Csv(file) => file.framing().0 < content.len,
            Opened::Parquet(file) => file.has_rows(),
            Opened::JsonLines(_) => false,
        };
        tell(Clue::File(content.label.clone(), lists_columns))?;
        // Any line of JSON may have a key of its own, so all of it is always read, also what was loaded before.
        let (file, budget): (Arc<dyn TextFile>, _) = match opened {
            Opened::Parquet(file) => {
                tell(Clue::Typed(file.columns()?))?;
                continue;
            }
            Opened::JsonLines(file) => {
                if let Some(mark) = entry.after() {
                    let loaded = Arc::new(JsonLinesFile::open(content.first(mark.bytes))?);
                    let mut blocks = text::blocks(&*loaded, None, BLOCK_BYTES)?;
                    while let Some(block) = blocks.next(|bytes| loaded.cut(bytes))? {
                        let loaded = loaded.clone();
                        jobs.push(move || loaded.infer(&block).map(Clue::Earlier))?;
                    }
                }
                (file, &mut { usize::MAX })
            }
            Opened::Csv(file) => {
                tell(Clue::Columns(file.columns()))?;
                file.notice().map(Clue::Notice).into_iter().try_for_each(tell)?;
                (file, &mut budget)
            }
        };
        if *budget > 0 {
            let mut blocks = text::blocks(&*file, entry.after(), BLOCK_BYTES)?;
            while *budget > 0 {
                let Some(block) = blocks.next(|bytes| file.cut(bytes))? else { break };
                *budget = budget.saturating_sub(block.bytes.len());
                let file = file.clone();
                jobs.push(move || file.infer(&block).map(Clue::Columns))?;
            }
        }
        if *budget == 0 {
            tell(Clue::Sampled)?;
        }
    }
    Ok(())
}

fn mark(file: &File, bytes: u64, hash: String, records: u64) -> FileMark {
    let location = file.location.to_string_lossy().into_owned();
    FileMark { path: file.path.clone(), location, bytes, hash, records, windows: None }
}

#[async_trait]
impl Source for FileSource {
    async fn survey(&self, known: &[FileMark], folders: Folders<'_>) -> Result<Survey> {
        if self.spooled.initialized() || self.is_pipe() {
            if self.spec.min_age.is_some() || self.spec.files_per_load.is_some() || self.spec.on_changed_file.is_some()
            {
                let message =
                    format!("{} is a pipe, to which the options for choosing files do not apply", self.spec.path);
                return Err(Error::input(message).with_hint("remove `min_age`, `files_per_load` and `on_changed_file`"));
            }
            self.spooled.get_or_try_init(|| self.spool()).await?;
            return Ok(Survey::Stream);
        }
        let (spec, known) = (self.spec.clone(), known.to_vec());
        let dates = known
            .iter()
            .take_while(|_| spec.has_date_folders())
            .filter_map(|mark| Date::of(&spec.path, &mark.path)?.start());
        let earliest = folders(&dates.collect::<Vec<_>>());
        blocking(move || {
            let mut listing = listing::list(&spec, earliest)?;
            if listing.is_glob && listing.files.is_empty() {
                let message = format!("no file matches {}", redact(&spec.path));
                // Once a model has loaded files, finding none may be an inbox that has been emptied.
                if known.is_empty() {
                    return Err(Error::input(message).with_hint("check the path"));
                }
                listing.notices.push(message);
            }
            survey::compare(&mut listing.files, &known, spec.format)?;
            Ok(Survey::Files { files: listing.files, notices: listing.notices, is_partial: listing.is_partial })
        })
        .await
    }

    async fn describe(&self, Extent { parts, .. }: &Extent, depth: Depth) -> Result<Shape> {
        let shape = self.shape(parts, depth).await?;
        // Text takes any value, so a column that the sample left empty would never show that it was guessed wrong.
        let undecided = depth == Depth::Sample
            && shape.sampled
            && shape.columns.iter().any(|column| column.ty.is_none() && !column.only_earlier);
        if undecided { self.shape(parts, Depth::Full).await } else { Ok(shape) }
    }

    fn read(
        &self,
        Extent { parts, .. }: &Extent,
        shape: &Shape,
        columns: &[Wanted],
        _label: &str,
    ) -> BoxStream<'static, Result<Item>> {
        let (entries, format) = (self.entries(parts), self.spec.format);
        let projection = Arc::new(Projection::new(self.style, shape, columns));
        let items = ordered(move |jobs| {
            for entry in entries {
                let (content, opened) = entry.open(format)?;
                let hash = match opened {
                    Opened::Csv(file) => text::read(&(file as _), entry.after(), &projection, jobs)?,
                    Opened::JsonLines(file) => text::read(&(file as _), entry.after(), &projection, jobs)?,
                    Opened::Parquet(file) => file.read(&projection, jobs)?,
                };
                if let Some(part) = entry.part() {
                    let mark = mark(&part.file, content.len, hash, entry.after().map_or(0, |mark| mark.records));
                    jobs.push(move || Ok(vec![Item::Mark(mark)]))?;
                }
            }
            Ok(())
        });
        // Records are counted here, where the blocks are back in order.
        let mut records = 0;
        let counted = items.map_ok(|items| stream::iter(items).map(Ok)).try_flatten().map_ok(move |mut item| {
            match &mut item {
                Item::Batch(batch) => records += batch.records.num_rows() as u64,
                Item::Mark(mark) => mark.records += std::mem::take(&mut records),
                Item::Notice(_) => {}
            }
            item
        });
        counted.boxed()
    }

    fn can_reread(&self) -> bool {
        true
    }
}
