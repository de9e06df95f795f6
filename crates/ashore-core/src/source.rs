//! The contract of a source.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use arrow_array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow_schema::{Field, Schema};
use async_trait::async_trait;
use futures_util::stream::BoxStream;

use crate::calendar::Zone;
use crate::layout::StoredType;
use crate::model::{ColumnNames, Model};
use crate::names::{clean, shown};
use crate::state::FileMark;
use crate::system::{self, Purpose};
use crate::types::ColumnType;
use crate::watermark::Scalar;
use crate::window::{Axis, Window};
use crate::{Error, Result};

/// Somewhere that rows come from. A source reports and reads; the planner decides what is due.
#[async_trait]
pub trait Source: Send + Sync {
    /// Lists the source's files in name order, and compares their content with the marks of what was loaded.
    async fn survey(&self, known: &[FileMark], folders: Folders<'_>) -> Result<Survey>;

    /// The columns of the extent.
    async fn describe(&self, extent: &Extent, depth: Depth) -> Result<Shape>;

    /// Streams the extent in order, as batches of bounded size that have exactly these columns. `label` says who is
    /// reading, to a server that can show it.
    ///
    /// A file's mark follows its rows, and describes the very bytes that they came from. A column that `shape` lacks
    /// is an error, since its values would be lost.
    fn read(&self, extent: &Extent, shape: &Shape, columns: &[Wanted], label: &str)
    -> BoxStream<'static, Result<Item>>;

    /// Whether `read` can be called again, which a retry needs.
    fn can_reread(&self) -> bool;

    /// Fails if a filter on this column would pass over a value that has no place on the axis, and if `counts` is set,
    /// says what else is in no window. A source that does not filter has nothing to say.
    async fn census(&self, _column: &str, _axis: Axis, _counts: bool) -> Result<Census> {
        Ok(Census::default())
    }

    /// The query for what `read` would give, for a destination in the same database to run. `None` if it is not exact.
    fn pushdown(&self, _extent: &Extent, _columns: &[Wanted]) -> Result<Option<Pushdown>> {
        Ok(None)
    }
}

/// Takes the times of the date folders that have marks, and gives the earliest that must be listed.
pub type Folders<'a> = &'a (dyn Fn(&[i64]) -> Option<i64> + Sync);

/// What to read. A source that is not made of files gets no parts.
#[derive(Debug, Clone, Default)]
pub struct Extent {
    pub parts: Vec<Part>,
    /// A source may give more rows than this asks for, and never fewer.
    pub filter: Filter,
}

/// Columns have their cleaned names.
#[derive(Debug, Clone, Default)]
pub enum Filter {
    #[default]
    All,
    /// The windows touch. A query that takes bounds is run for each.
    Windows { column: String, windows: Vec<Window>, zone: Zone },
    /// The rows in which any of these columns is NULL, or at least its value.
    Newer(Vec<(String, Scalar)>),
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Census {
    /// The rows that have NULL in the column.
    pub nulls: u64,
    /// Its greatest value, on an axis of integers.
    pub greatest: Option<i64>,
}

/// A value bound to a statement.
#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    Null,
    Integer(i64),
    Real(f64),
    Text(String),
    Bytes(Vec<u8>),
    /// Text that the server reads as the type that its place in the statement calls for.
    Untyped(Option<String>),
}

impl std::fmt::Display for Value {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Null | Self::Untyped(None) => f.write_str("NULL"),
            Self::Integer(integer) => write!(f, "{integer}"),
            Self::Real(real) => write!(f, "{real}"),
            Self::Text(text) | Self::Untyped(Some(text)) => f.write_str(&shown(text)),
            Self::Bytes(bytes) => write!(f, "{bytes:02x?}"),
        }
    }
}

/// A query in the dialect of the database that source and destination share.
#[derive(Debug, Clone)]
pub struct Pushdown {
    pub sql: String,
    pub values: Vec<Value>,
    /// Whether the user's query does the filtering, so that its rows must be checked against the window.
    pub has_bounds: bool,
    /// The time zone that it runs in, unless that is the server's own.
    pub zone: Option<String>,
}

#[derive(Debug)]
pub enum Survey {
    /// The source has no identity from run to run, so all of it is always due.
    Stream,
    /// The source can be asked for the rows of a window, or for those after a watermark.
    Database,
    Files {
        files: Vec<Found>,
        notices: Vec<String>,
        /// Whether old date folders were left out.
        is_partial: bool,
    },
}

#[derive(Debug, Clone)]
pub struct Found {
    pub file: File,
    /// The time that its date folders spell.
    pub dated: Option<i64>,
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
    pub modified: Option<SystemTime>,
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
    /// Whether a database has declared `ty`, so that how a value is spelt says nothing.
    pub declared: bool,
    /// Whether its format has only text, so that `ty` is inferred from how the values are spelt.
    pub untyped: bool,
    /// Whether the user chose `ty`, so that a table's column of that type is never widened.
    pub fixed: bool,
    pub purpose: Purpose,
    pub native: Option<Native>,
}

impl SourceColumn {
    /// Whether ashore has added it for this model, so that `columns` need not list it.
    pub fn is_system(&self, model: &Model) -> bool {
        self.purpose == Purpose::Carried || (!self.purpose.is_data() && system::columns(model).contains(&&*self.name))
    }
}

/// A column's type as its own database has it, which a database of the same kind can have too.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Native {
    pub product: &'static str,
    pub stored: StoredType,
    /// For an enum, its unquoted name and its labels.
    pub labels: Option<(String, Vec<String>)>,
    /// Whether the source's arrays are just what such a database takes for this type, with values that ashore's own
    /// types lack, such as an infinite date.
    pub verbatim: bool,
}

/// The columns of a source, in the order they first appear.
#[derive(Debug, Clone, Default)]
pub struct Shape {
    pub columns: Vec<SourceColumn>,
    /// Whether some type is a guess from part of the data.
    pub sampled: bool,
    pub notices: Vec<String>,
    /// The cleaned names of a source table's primary key.
    pub primary_key: Vec<String>,
    /// Those of the columns that give `scd2` its effective time, and nothing else.
    pub effective: Vec<String>,
    /// The first file that lists its columns.
    first_listing: Option<String>,
}

impl Shape {
    /// Whether a column that is left out is missing. In JSON, that is a way to write NULL.
    pub fn lists_columns(&self) -> bool {
        self.first_listing.is_some()
    }

    pub fn column(&self, name: &str) -> Option<&SourceColumn> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// Notes that the columns with these cleaned names have come as text.
    pub fn untype(&mut self, is_text: impl Fn(&str) -> bool) {
        self.columns.iter_mut().for_each(|column| column.untyped |= is_text(&column.name));
    }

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
    /// Adds the columns of a shape that is of one file.
    pub fn merge(&mut self, label: &str, style: ColumnNames, other: &Self) -> Result<()> {
        self.notices
            .extend(other.notices.iter().filter(|notice| !self.notices.contains(notice)).cloned().collect::<Vec<_>>());
        let columns = other.columns.iter().map(|column| (column.spelling.clone(), column.ty));
        self.add(label, other.first_listing.is_some(), style, columns)?;
        let untyped: HashSet<_> = other.columns.iter().filter(|it| it.untyped).map(|it| &*it.name).collect();
        self.untype(|name| untyped.contains(name));
        Ok(())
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

pub fn collision(first: &str, second: &str, name: &str) -> Error {
    Error::input(format!("the columns {} and {} would both be {}", shown(first), shown(second), shown(name)))
        .with_hint("rename one in the source, or set `column_names: preserve` (--column-names) if they differ")
}

/// A column to read, and the type that it is bound for.
#[derive(Debug, Clone, PartialEq, Eq)]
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
#[derive(Debug, Clone)]
pub struct Batch {
    pub records: RecordBatch,
    pub origin: Origin,
    /// How many bytes of the source this stands for, to show progress.
    pub bytes: u64,
}

impl Batch {
    /// These of its rows, each with the place that it had.
    pub fn only(&self, kept: &BooleanArray) -> Result<Self> {
        let numbers = kept.values().set_indices().map(|row| self.origin.number(row)).collect();
        let origin = Origin::numbered(self.origin.label().clone(), self.origin.has_lines(), numbers);
        Ok(Self { records: arrow_select::filter::filter_record_batch(&self.records, kept)?, origin, bytes: self.bytes })
    }
}

/// Where the rows of a batch came from.
#[derive(Debug, Clone)]
pub enum Origin {
    /// The line that each row starts on.
    Lines(Arc<str>, Vec<u64>),
    /// How many rows came before the batch.
    Rows(Arc<str>, u64),
    /// The number of each row, where they do not follow each other.
    Picked(Arc<str>, Vec<u64>),
}

impl Origin {
    pub fn numbered(label: Arc<str>, has_lines: bool, numbers: Vec<u64>) -> Self {
        if has_lines { Self::Lines(label, numbers) } else { Self::Picked(label, numbers) }
    }

    pub fn has_lines(&self) -> bool {
        matches!(self, Self::Lines(..))
    }

    pub fn label(&self) -> &Arc<str> {
        let (Self::Lines(label, _) | Self::Rows(label, _) | Self::Picked(label, _)) = self;
        label
    }

    /// The row's line or number.
    pub fn number(&self, row: usize) -> u64 {
        match self {
            Self::Lines(_, numbers) | Self::Picked(_, numbers) => numbers.get(row).copied().unwrap_or_default(),
            Self::Rows(_, before) => before + row as u64 + 1,
        }
    }

    pub fn place(&self, row: usize) -> String {
        format!("{}, {} {}", self.label(), if self.has_lines() { "line" } else { "row" }, self.number(row))
    }
}

/// A batch of these columns, which may be none.
pub fn records(rows: usize, columns: impl IntoIterator<Item = (Field, ArrayRef)>) -> Result<RecordBatch> {
    let (fields, arrays): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)?)
}
