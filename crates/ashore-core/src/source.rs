//! The contract of a source.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use arrow_array::RecordBatch;
use async_trait::async_trait;
use futures_util::stream::BoxStream;

use crate::model::ColumnNames;
use crate::names::{clean, shown};
use crate::state::FileMark;
use crate::types::ColumnType;
use crate::{Error, Result};

/// Somewhere that rows come from. A source reports and reads; the planner decides what is due.
#[async_trait]
pub trait Source: Send + Sync {
    /// Lists the source's files in name order, and compares their content with the marks of what was loaded.
    async fn survey(&self, known: &[FileMark]) -> Result<Survey>;

    /// The columns of these parts. A source that is not made of files gets no parts, and describes all of itself.
    async fn describe(&self, parts: &[Part], depth: Depth) -> Result<Shape>;

    /// Streams the parts in order, as batches of bounded size that have exactly these columns.
    ///
    /// A file's mark follows its rows, and describes the very bytes that they came from. A column that `shape` lacks
    /// is an error, since its values would be lost.
    fn read(&self, parts: &[Part], shape: &Shape, columns: &[Wanted]) -> BoxStream<'static, Result<Item>>;

    /// Whether `read` can be called again, which a retry needs.
    fn can_reread(&self) -> bool;
}

#[derive(Debug)]
pub enum Survey {
    /// The source has no identity from run to run, so all of it is always due.
    Stream,
    Files {
        files: Vec<Found>,
        notices: Vec<String>,
    },
}

#[derive(Debug, Clone)]
pub struct Found {
    pub file: File,
    pub modified: Option<SystemTime>,
    pub change: Change,
}

#[derive(Debug, Clone)]
pub struct File {
    /// Its name in the ledger.
    pub path: String,
    /// Where to open it.
    pub location: PathBuf,
    /// Its name in messages.
    pub label: String,
    pub bytes: u64,
}

/// How a file compares with its mark.
#[derive(Debug, Clone)]
pub enum Change {
    New,
    Unchanged(FileMark),
    /// The loaded part is as it was, and whole records follow it.
    Grown(FileMark),
    Changed,
}

/// A file to read: all of it, or what follows a mark.
#[derive(Debug, Clone)]
pub struct Part {
    pub file: File,
    pub after: Option<FileMark>,
}

impl Part {
    pub fn bytes(&self) -> u64 {
        self.file.bytes.saturating_sub(self.after.as_ref().map_or(0, |mark| mark.bytes))
    }
}

/// How much of the data `describe` looks at.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Only the names are needed.
    Names,
    /// Types may be guessed from the start of the data.
    Sample,
    /// Types must hold every value.
    Full,
}

#[derive(Debug, Clone, Default)]
pub struct SourceColumn {
    /// Cleaned.
    pub name: String,
    /// As the first file that has it spells it.
    pub spelling: String,
    /// `None` while no value has been seen.
    pub ty: Option<ColumnType>,
    /// A file that lists its columns, and not this one.
    pub lacking_in: Option<String>,
    /// Such a file that comes after one that has it.
    pub dropped_in: Option<String>,
    /// Whether only rows that were loaded before have it, so that nothing is lost if the table does not.
    pub only_earlier: bool,
}

/// The columns of a source, in the order they first appear.
#[derive(Debug, Clone, Default)]
pub struct Shape {
    pub columns: Vec<SourceColumn>,
    /// Whether some type is a guess from part of the data.
    pub sampled: bool,
    pub notices: Vec<String>,
    /// The first file that lists its columns.
    first_listing: Option<String>,
}

impl Shape {
    /// Adds the columns that only the loaded part of a grown file has. Its new rows are NULL in them, as they would
    /// be if the file were read at once.
    pub fn add_earlier(&mut self, style: ColumnNames, spellings: impl IntoIterator<Item = String>) {
        let mut known: HashSet<_> = self.columns.iter().map(|column| column.name.clone()).collect();
        for spelling in spellings {
            let name = clean(&spelling, style);
            if known.insert(name.clone()) {
                self.columns.push(SourceColumn { name, spelling, only_earlier: true, ..SourceColumn::default() });
            }
        }
    }
    /// Adds the columns of one file, matching them by their cleaned names. `lists_columns` is false for a format in
    /// which leaving a column out is a way to write NULL.
    pub fn add(
        &mut self,
        label: &str,
        lists_columns: bool,
        style: ColumnNames,
        columns: impl IntoIterator<Item = (String, Option<ColumnType>)>,
    ) -> Result<()> {
        let mut seen: HashMap<String, String> = HashMap::new();
        let known: HashMap<_, _> = self.columns.iter().enumerate().map(|(at, c)| (c.name.clone(), at)).collect();
        for (spelling, ty) in columns {
            let name = clean(&spelling, style);
            if name.is_empty() || name.contains('\0') {
                return Err(Error::input(format!("{label}: {} cannot be the name of a column", shown(&spelling))));
            }
            if let Some(other) = seen.insert(name.clone(), spelling.clone()) {
                return Err(collision(&other, &spelling, &name).context(label));
            }
            match known.get(&name).map(|&at| &mut self.columns[at]) {
                Some(column) => column.ty = [column.ty, ty].into_iter().flatten().reduce(ColumnType::widen),
                None => self.columns.push(SourceColumn {
                    name,
                    spelling,
                    ty,
                    lacking_in: self.first_listing.clone(),
                    ..SourceColumn::default()
                }),
            }
        }
        if lists_columns && !seen.is_empty() {
            self.first_listing.get_or_insert_with(|| label.to_owned());
            for column in self.columns.iter_mut().filter(|column| !seen.contains_key(&column.name)) {
                column.lacking_in.get_or_insert_with(|| label.to_owned());
                column.dropped_in.get_or_insert_with(|| label.to_owned());
            }
        }
        Ok(())
    }
}

pub(crate) fn collision(first: &str, second: &str, name: &str) -> Error {
    Error::input(format!("the columns {} and {} would both be {}", shown(first), shown(second), shown(name)))
        .with_hint("rename one in the source, or set `column_names: preserve` (--column-names) if they differ")
}

/// A column to read, and the type that it is bound for.
#[derive(Debug, Clone)]
pub struct Wanted {
    pub name: String,
    pub ty: ColumnType,
}

#[derive(Debug)]
pub enum Item {
    Batch(Batch),
    Mark(FileMark),
    Notice(String),
}

/// Rows as the source has them: a text format gives text columns.
#[derive(Debug)]
pub struct Batch {
    pub records: RecordBatch,
    pub origin: Origin,
    /// How many bytes of the source this stands for, to show progress.
    pub bytes: u64,
}

/// Where the rows of a batch came from.
#[derive(Debug)]
pub enum Origin {
    /// The line that each row starts on.
    Lines(Arc<str>, Vec<u64>),
    /// How many rows came before the batch.
    Rows(Arc<str>, u64),
}

impl Origin {
    pub fn place(&self, row: usize) -> String {
        match self {
            Self::Lines(label, lines) => format!("{label}, line {}", lines.get(row).copied().unwrap_or_default()),
            Self::Rows(label, before) => format!("{label}, row {}", before + row as u64 + 1),
        }
    }
}
