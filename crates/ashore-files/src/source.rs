//! Files as a source.

use std::sync::{Arc, Mutex, PoisonError};

use ashore_core::model::Files;
use ashore_core::names::Naming;
use ashore_core::secret::redact;
use ashore_core::source::Watched;
use ashore_core::source::{
    Change, Depth, File, Folders, Item, Listing, Origin, Part, ReadRequest, Shape, Source, Wanted,
};
use ashore_core::state::{Cursor, Detected, FileDetails, FileMark, MarkSearch};
use ashore_core::{Error, Result, blocking};
use ashore_store::web::is_web;
use async_trait::async_trait;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tokio::sync::{OnceCell, oneshot};

use crate::compare::{FileComparer, Usage, path_values};
use crate::compression::Compression;
use crate::content::{Content, unreadable};
use crate::dated::Date;
use crate::first_lines::fingerprints;
use crate::jobs::ordered;
use crate::notation::{KnownFormats, ValueNormalizer};
use crate::open::{Entry, Opened, Opener, Reader};
use crate::projection::Projection;
use crate::settings::Settings;
use crate::web::WebFile;
use crate::{describe, listing, remote, stamp, text, typed};

/// A file, a folder or a glob, on disk or in an object store; or standard input or a named pipe.
pub struct FileSource {
    spec: Files,
    usage: Usage,
    opener: Arc<Opener>,
    /// The files that came through a pipe, and notices about them. Set once the pipe has been read.
    spooled: OnceCell<(Vec<Entry>, Vec<String>)>,
    /// The files that were new or had changed at the last listing. Empty unless there were several.
    due: Mutex<Arc<[Entry]>>,
}

impl FileSource {
    pub fn new(mut spec: Files, naming: Naming, usage: Usage) -> Result<Self> {
        // Remove a trailing `**`, which would match the subfolders and miss the files beside them.
        while let Some(folder) =
            spec.path.trim_end_matches('/').strip_suffix("**").filter(|it| it.is_empty() || it.ends_with('/'))
        {
            spec.path = match folder.rsplit('/').nth(1) {
                None => ".".to_owned(),
                // The wildcard or date before the `**` must still match only folders.
                Some(last) if last != "**" && (last.contains(listing::WILDCARDS) || crate::dated::has_parts(last)) => {
                    format!("{folder}*")
                }
                Some(_) => folder.to_owned(),
            };
        }
        let mut opener = Opener::new(Settings::new(&spec, naming, usage.tolerates)?);
        opener.web = is_web(&spec.path).then(|| WebFile::new(&spec.path));
        let opener = Arc::new(opener);
        Ok(Self { spec, usage, opener, spooled: OnceCell::new(), due: Mutex::new([].into()) })
    }

    pub(crate) fn of_records(spec: Files, naming: Naming, usage: Usage, content: Content) -> Result<Self> {
        let mut settings = Settings::new(&spec, naming, usage.tolerates)?;
        settings.has_only_rows = true;
        let spooled = OnceCell::new_with(Some((vec![Entry::Spooled(content)], Vec::new())));
        Ok(Self { spec, usage, opener: Arc::new(Opener::new(settings)), spooled, due: Mutex::new([].into()) })
    }

    /// Whether the source is neither a pipe nor in an object store.
    pub fn is_on_disk(&self) -> bool {
        !self.is_pipe() && remote::url(&self.spec).is_none() && self.opener.web.is_none()
    }

    fn is_pipe(&self) -> bool {
        self.spec.is_stdin() || listing::full_path(&self.spec).metadata().is_ok_and(|it| !it.is_file() && !it.is_dir())
    }

    async fn spool(&self) -> Result<Content> {
        let path = (!self.spec.is_stdin()).then(|| listing::full_path(&self.spec));
        let (sender, receiver) = oneshot::channel();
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
            Some((entries, _)) => entries.clone(),
            None => parts.iter().map(|part| Entry::File(Box::new(part.clone()))).collect(),
        }
    }
}

#[async_trait]
impl Source for FileSource {
    async fn list(&self, cursor: Cursor<'_>, folders: Folders<'_>) -> Result<Listing> {
        if self.spooled.initialized() || self.is_pipe() {
            if self.spec.min_age.is_some() || self.spec.files_per_load.is_some() || self.spec.on_changed_file.is_some()
            {
                let message =
                    format!("{} is a pipe, to which the options for choosing files do not apply", self.spec.path);
                return Err(Error::input(message).with_hint("remove `min_age`, `files_per_load` and `on_changed_file`"));
            }
            let read = async || {
                let spec = self.spec.clone();
                let content = self.spool().await?;
                blocking(move || listing::piped(&spec, content)).await
            };
            self.spooled.get_or_try_init(read).await?;
            return Ok(Listing::Stream);
        }
        let spec = self.spec.clone();
        let known = cursor.files().to_vec();
        let opener = self.opener.clone();
        let dates: Vec<_> = if spec.has_date_folders() {
            known.iter().filter_map(|mark| Date::of(&spec.path, &mark.path)?.start()).collect()
        } else {
            Vec::new()
        };
        let usage = self.usage;
        let earliest = folders(&dates);
        let last_folder = dates.iter().copied().max();
        let (listing, moves) = blocking(move || {
            opener.web.iter().try_for_each(|web| web.list(&known))?;
            let mut listing = listing::list(&spec, &opener, earliest)?;
            if listing.is_glob && listing.files.is_empty() {
                let message = format!("no file matches {}", redact(&spec.path));
                // Once a model has loaded files, finding none may be an inbox that has been emptied.
                if known.is_empty() {
                    return Err(Error::input(message).with_hint("check the path"));
                }
                listing.notices.push(message);
            }
            let comparer = FileComparer { spec: &spec, usage, opener: &opener, known: &known, last_folder };
            let moves = comparer.compare(&mut listing.files)?;
            listing.notices.extend(comparer.leave_out_new_backups(&mut listing.files)?);
            Ok((listing, moves))
        })
        .await?;
        let due = listing.files.iter().filter(|found| !matches!(found.change, Change::Unchanged(_)));
        let due: Vec<_> = due.map(|found| Part { file: found.file.clone(), after: None }).collect();
        *self.due.lock().unwrap_or_else(PoisonError::into_inner) =
            self.entries(if due.len() > 1 { &due } else { &[] }).into();
        Ok(Listing::Files { files: listing.files, notices: listing.notices, is_partial: listing.is_partial, moves })
    }

    async fn paths(&self) -> Result<Option<Vec<String>>> {
        if self.spooled.initialized() || self.is_pipe() || self.opener.web.is_some() || self.spec.has_date_folders() {
            return Ok(None);
        }
        let spec = self.spec.clone();
        let opener = self.opener.clone();
        let files = blocking(move || listing::list(&spec, &opener, None)).await?.files;
        Ok(Some(files.into_iter().map(|found| found.file.path).collect()))
    }

    async fn search_for(&self, files: Vec<File>) -> Result<Option<MarkSearch>> {
        let opener = self.opener.clone();
        blocking(move || crate::search::search_for(&opener, &files)).await
    }

    async fn describe(&self, ReadRequest { parts, may_sample_keys, .. }: &ReadRequest, depth: Depth) -> Result<Shape> {
        let at = |depth, samples_keys| describe::shape(self.entries(parts), self.opener.clone(), depth, samples_keys);
        let mut shape = at(depth, *may_sample_keys && depth != Depth::Full).await?;
        if shape.has_sampled_keys && !describe::is_regular(&shape) {
            shape = at(depth, false).await?;
        }
        // Text takes any value, so a column that the sample left empty would never show that it was guessed wrong.
        let undecided = depth == Depth::Sample
            && shape.sampled
            && shape.columns.iter().any(|column| column.only_words || (column.ty.is_none() && !column.is_spare));
        let mut shape = if undecided { at(Depth::Full, false).await? } else { shape };
        if let Some((_, notices)) = self.spooled.get() {
            shape.notices.extend(notices.iter().cloned());
        }
        Ok(shape)
    }

    fn read(
        &self,
        ReadRequest { parts, formats, .. }: &ReadRequest,
        shape: &Shape,
        columns: &[Wanted],
        _label: &str,
    ) -> BoxStream<'static, Result<Item>> {
        let entries = self.entries(parts);
        let opener = self.opener.clone();
        let settings = self.opener.settings.clone();
        let projection = Arc::new(Projection::new(settings.naming, shape, columns));
        let due = self.due.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let known_formats = Arc::new(KnownFormats::new(formats.clone(), due, opener.clone()));
        let spec = self.spec.clone();
        let usage = self.usage;
        let items = ordered(move |jobs| {
            for entry in entries {
                let partitions = opener.partitions(&entry)?;
                let projection = projection.with_partitions(&partitions);
                let normalizer =
                    |file| ValueNormalizer::new(file, projection.clone(), settings.clone(), known_formats.clone());
                let Opened { content, reader, .. } = opener.open(&entry)?;
                let is_text = matches!(reader, Reader::Text(_));
                let is_json = reader.texts().iter().any(|file| file.header().is_none());
                let (hash, unpacked) = match reader {
                    Reader::Text(file) => text::read(normalizer(file), entry.after(), jobs)?,
                    Reader::Derived(files) => {
                        for file in files {
                            text::read(normalizer(file), None, jobs)?;
                        }
                        (content.hash()?, if is_json { Compression::of(&content)?.hash(&content)? } else { None })
                    }
                    Reader::Typed(file) => {
                        typed::read((&*file, &content), settings.options.flatten, &projection, jobs)?;
                        (content.hash()?, None)
                    }
                };
                if let Some(Part { file, after }) = entry.part() {
                    let is_plain_text = is_text && unpacked.is_none();
                    let first_lines = if is_text || is_json { fingerprints(&content)?.pop() } else { None };
                    let text_bytes = unpacked.as_ref().map_or(content.len, |hash| hash.bytes);
                    let details = FileDetails {
                        modified: file.modified_micros(),
                        stamp: content.stamp(),
                        identity: if partitions.is_empty() { None } else { stamp::identity(&file.location) },
                        unpacked_hash: unpacked.map(|hash| hash.text()),
                        text_bytes: if first_lines.is_some() { text_bytes } else { 0 },
                        first_lines,
                        earlier_hashes: after.iter().flat_map(FileMark::hashes_before_growth).collect(),
                        last_line: after.as_ref().map_or(0, |mark| mark.details.last_line),
                        path_values: path_values(&spec, usage, &file.path, partitions.len()),
                        ends_with_newline: is_plain_text && content.bytes(content.len.saturating_sub(1), 1)? == b"\n",
                        is_json,
                        partitions: partitions.len(),
                        rotation: after.as_ref().and_then(|mark| mark.details.rotation),
                        ..FileDetails::default()
                    };
                    let mark = FileMark {
                        path: file.path.clone(),
                        location: file.location.to_string_lossy().into_owned(),
                        bytes: content.len,
                        hash,
                        records: after.as_ref().map_or(0, |mark| mark.records),
                        windows: None,
                        details,
                    };
                    jobs.push(move || Ok(vec![Item::Mark(Box::new(mark))]))?;
                }
            }
            Ok(())
        });
        // Records are counted here, where the blocks are back in order.
        let (mut records, mut last_line) = (0, 0);
        let counted = items.map_ok(|items| stream::iter(items).map(Ok)).try_flatten().map_ok(move |mut item| {
            match &mut item {
                Item::Batch(batch) => {
                    records += batch.records.num_rows() as u64;
                    if let Origin::Lines(_, lines) = &batch.origin {
                        last_line = lines.last().copied().unwrap_or(last_line);
                    }
                }
                Item::Mark(mark) => {
                    mark.records += std::mem::take(&mut records);
                    mark.details.last_line = mark.details.last_line.max(std::mem::take(&mut last_line));
                }
                Item::Position(_) | Item::Notice(_) | Item::DetectedFormat(_) => {}
            }
            item
        });
        counted.boxed()
    }

    fn restore_detected(&self, earlier: &Detected, watched: Watched) {
        self.opener.settings.memory.restore_detected(earlier, watched);
    }

    fn detected(&self) -> Detected {
        self.opener.settings.memory.lock().detected.clone()
    }
}
