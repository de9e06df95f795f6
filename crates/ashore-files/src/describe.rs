//! Finds the columns of some files, and their types.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ashore_core::Result;
use ashore_core::names::clean;
use ashore_core::source::{Depth, Seen, Shape};
use futures_util::stream::TryStreamExt;

use crate::jobs::{Jobs, ordered};
use crate::notation::{Guess, Manner, settle};
use crate::open::{Entry, Opened, Opener, Reader};
use crate::settings::Settings;
use crate::text::{self, BLOCK_BYTES, COLUMN_LIMIT, Guesses, TextFile, too_wide};
use crate::typed;

/// What is learnt, piece by piece.
enum Clue {
    /// A file begins.
    File(File),
    Guesses(Guesses),
    /// The keys of a part that was loaded before.
    Earlier(Guesses),
    Notices(Vec<String>),
    /// Some of the data was not looked at.
    Sampled,
}

#[derive(Default)]
struct File {
    label: Arc<str>,
    /// Whether it has rows under a list of columns.
    lists_columns: bool,
    manner: Manner,
    /// Its columns, if its format has types.
    typed: Vec<Seen>,
    guesses: Guesses,
    places: HashMap<String, usize>,
    /// The columns that are spare if they have no value, unless that is so of all.
    spare: HashSet<String>,
    are_all_spare: bool,
    /// Whether it is JSON, whose records each have their own keys.
    has_records: bool,
    /// How many of those have been looked at.
    records: u64,
}

impl File {
    fn add(&mut self, guesses: Guesses) -> Result<()> {
        self.records += guesses.first().map_or(0, |(_, guess)| guess.records);
        for (name, guess) in guesses {
            match self.places.get(&name) {
                Some(&place) => self.guesses[place].1.merge(guess),
                None => {
                    self.places.insert(name.clone(), self.guesses.len());
                    self.guesses.push((name, guess));
                }
            }
        }
        if self.guesses.len() > COLUMN_LIMIT { Err(too_wide(&self.label)) } else { Ok(()) }
    }

    fn end(self, shape: &mut Shape, settings: &Settings) -> Result<()> {
        let is_spare = |name: &str| self.are_all_spare || self.spare.contains(name);
        let sparse = Vec::from_iter(self.guesses.iter().map(|(_, guess)| guess.occurrences < self.records));
        let guessed = settle(self.guesses, (&self.label, self.manner, settings), is_spare).into_iter().zip(sparse);
        let seen = self.typed.into_iter().chain(guessed.map(|(seen, is_sparse)| Seen { is_sparse, ..seen }));
        let seen = Vec::from_iter(seen);
        let names = Vec::from_iter(seen.iter().map(|column| clean(&column.spelling, settings.naming)));
        shape.add(&self.label, self.lists_columns, settings.naming, seen)?;
        if self.lists_columns || (self.has_records && !names.is_empty()) {
            shape.note_rows(&self.label, names, self.has_records);
        }
        Ok(())
    }
}

pub async fn shape(entries: Vec<Entry>, opener: Arc<Opener>, depth: Depth) -> Result<Shape> {
    let settings = opener.settings.clone();
    let mut clues = ordered(move |jobs| gather(&entries, &opener, depth, jobs));
    let (mut shape, mut file, mut earlier) = (Shape::default(), File::default(), File::default());
    while let Some(clue) = clues.try_next().await? {
        match clue {
            Clue::File(next) => std::mem::replace(&mut file, next).end(&mut shape, &settings)?,
            Clue::Guesses(guesses) => file.add(guesses)?,
            Clue::Earlier(guesses) => {
                earlier.add(guesses.into_iter().map(|(name, _)| (name, Guess::default())).collect())?
            }
            Clue::Notices(notices) => shape.notices.extend(notices),
            Clue::Sampled => shape.sampled = true,
        }
    }
    file.end(&mut shape, &settings)?;
    // A grown file's new rows are NULL in the keys that only its old ones have, as they would be if it were read at once.
    for (spelling, _) in earlier.guesses {
        shape.add("", false, settings.naming, [Seen { spelling, is_spare: true, untyped: true, ..Seen::default() }])?;
    }
    let mut told = HashSet::new();
    shape.notices.retain(|notice| told.insert(notice.clone()));
    Ok(shape)
}

fn gather(entries: &[Entry], opener: &Opener, depth: Depth, jobs: &Jobs<Clue>) -> Result<()> {
    let (tell, flattens) = (|clue| jobs.push(move || Ok(clue)), opener.settings.options.flatten);
    // A sample is of the whole source, so that it stays small however many files there are.
    let mut budget = match depth {
        Depth::Names => 0,
        Depth::Sample => 2 * BLOCK_BYTES,
        Depth::Full => usize::MAX,
    };
    for entry in entries {
        let Opened { content, reader, notices } = opener.open(entry)?;
        let label = content.label.clone();
        tell(Clue::Notices(notices))?;
        let file = match reader {
            Reader::Text(file) | Reader::Sheet(file) => file,
            Reader::Typed(file) => {
                let typed = typed::columns(&*file, flattens, &label)?;
                tell(Clue::File(File { label, lists_columns: file.has_rows(), typed, ..File::default() }))?;
                continue;
            }
        };
        let names = file.header().unwrap_or_default();
        let spare: HashSet<_> = names.iter().filter(|(_, is_spare)| *is_spare).map(|(name, _)| name.clone()).collect();
        // Any JSON record may have a key of its own, and any row the first value of a column without a name.
        let reads_all = file.header().is_none() || !spare.is_empty();
        // Where objects are flattened, a key that is only ever null may be one of them.
        let are_all_spare = flattens && file.header().is_none();
        let lists_columns = !names.is_empty() && text::has_rows(&*file)?;
        tell(Clue::File(File {
            label,
            lists_columns,
            manner: file.manner(),
            spare,
            are_all_spare,
            has_records: file.header().is_none(),
            ..File::default()
        }))?;
        tell(Clue::Guesses(names.iter().map(|(name, _)| (name.clone(), Guess::default())).collect()))?;
        if let Some(mark) = entry.after().filter(|_| file.header().is_none())
            && let Reader::Text(loaded) = opener.open_content(content.first(mark.bytes), None)?.reader
        {
            infer(&loaded, text::blocks(&*loaded, None, BLOCK_BYTES)?, &mut { usize::MAX }, Clue::Earlier, jobs)?;
        }
        let budget = if reads_all { &mut { usize::MAX } } else { &mut budget };
        if *budget > 0 {
            infer(
                &file,
                text::blocks_for(&*file, entry.after(), names.len(), opener.settings.tolerates)?,
                budget,
                Clue::Guesses,
                jobs,
            )?;
        }
        if *budget == 0 {
            tell(Clue::Sampled)?;
        }
    }
    Ok(())
}

fn infer(
    file: &Arc<dyn TextFile>,
    mut blocks: text::blocks::Blocks,
    budget: &mut usize,
    clue: fn(Guesses) -> Clue,
    jobs: &Jobs<Clue>,
) -> Result<()> {
    while *budget > 0 {
        let Some(block) = blocks.next(|bytes| file.cut(bytes))? else { break };
        *budget = budget.saturating_sub(block.bytes.len());
        let file = file.clone();
        jobs.push(move || file.infer(&block).map(clue))?;
    }
    Ok(())
}
