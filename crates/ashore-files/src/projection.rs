//! Puts one file's columns in the order that a load wants.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use arrow_array::{ArrayRef, NullArray, RecordBatch, RecordBatchOptions, StringArray};
use arrow_schema::{DataType, Field, FieldRef, Schema};
use ashore_core::Result;
use ashore_core::names::{Naming, clean};
use ashore_core::source::{Aspect, Shape, Wanted};
use ashore_core::system::null_token;
use ashore_core::types::ColumnType;

use crate::partitions::Partition;

#[derive(Debug, Clone)]
pub struct Projection {
    naming: Naming,
    aliases: BTreeMap<String, String>,
    /// The values that partition folders give to columns that the file lacks, by the column's index in a batch.
    pub constants: BTreeMap<usize, String>,
    /// For each column of the source, its indexes in a batch.
    places: HashMap<String, Vec<usize>>,
    pub wanted: Vec<Wanted>,
    /// Whether an unreadable record becomes a row with a fault, instead of an error.
    pub tolerates: bool,
    /// The columns whose types are a guess from some of their values.
    pub guessed: HashSet<String>,
    /// Under `Shape::has_sampled_keys`, the keys that every JSON record must have, each with the type of its values.
    pub sampled_keys: Option<HashMap<String, ColumnType>>,
    /// Whether this only serves format detection, so that unknown columns are ignored.
    is_for_detection: bool,
}

impl Projection {
    pub fn new(naming: Naming, shape: &Shape, wanted: &[Wanted]) -> Self {
        let known = shape.columns.iter().filter(|column| !column.is_spare);
        let mut places: HashMap<_, _> = known.map(|column| (column.name.clone(), Vec::new())).collect();
        for (at, wanted) in wanted.iter().enumerate().filter(|(_, it)| it.aspect.is_of_values()) {
            places.entry(wanted.name.clone()).or_default().push(at);
        }
        let tolerates = wanted.iter().any(|wanted| wanted.aspect == Aspect::Fault);
        let guessed =
            shape.columns.iter().filter(|it| shape.sampled && it.ty.is_some()).map(|it| it.name.clone()).collect();
        let typed = shape.columns.iter().filter_map(|column| Some((column.spelling.clone(), column.ty?)));
        let sampled_keys = shape.has_sampled_keys.then(|| typed.collect());
        let aliases = shape.aliases.clone();
        let constants = BTreeMap::new();
        Self {
            naming,
            aliases,
            constants,
            places,
            wanted: wanted.to_vec(),
            tolerates,
            guessed,
            sampled_keys,
            is_for_detection: false,
        }
    }

    /// The projection for a file in these partition folders.
    pub fn with_partitions(self: &Arc<Self>, partitions: &[Partition]) -> Arc<Self> {
        let mut own = self.clone();
        for partition in partitions {
            for &place in self.places.get(&clean(&partition.name, self.naming)).into_iter().flatten() {
                if let Some(value) = partition.value(self.wanted[place].ty) {
                    Arc::make_mut(&mut own).constants.insert(place, value.to_owned());
                }
            }
        }
        own
    }

    /// The cleaned name of this column of the file.
    pub fn name(&self, spelling: &str) -> String {
        clean(self.aliases.get(spelling).map_or(spelling, String::as_str), self.naming)
    }

    /// A lenient copy for format detection, which tolerates bad records and unknown columns.
    pub fn for_detection(&self) -> Self {
        Self { tolerates: true, sampled_keys: None, is_for_detection: true, ..self.clone() }
    }

    /// The indexes in a batch of this column of the file. `None` if the column had no value when the file was
    /// described, so that a value in it means that the file has changed.
    pub fn places(&self, spelling: &str) -> Option<&[usize]> {
        self.places.get(&self.name(spelling)).map(Vec::as_slice).or(self.is_for_detection.then_some(&[]))
    }

    /// A batch of these columns, with constants or NULLs for the ones that the file lacks.
    pub fn batch(
        &self,
        rows: usize,
        columns: impl IntoIterator<Item = (usize, FieldRef, ArrayRef)>,
    ) -> Result<RecordBatch> {
        let lacking = Arc::new(Field::new("", DataType::Null, true));
        let mut fields = vec![lacking.clone(); self.wanted.len()];
        let mut arrays = vec![Arc::new(NullArray::new(rows)) as ArrayRef; self.wanted.len()];
        for (&place, value) in &self.constants {
            fields[place] = Arc::new(Field::new("", DataType::Utf8, true));
            arrays[place] = Arc::new(StringArray::new_repeated(value, rows));
        }
        for (place, field, array) in columns {
            fields[place] = field;
            arrays[place] = array;
        }
        // A file that lacks a column omits it, as a JSON record may, and sets all others.
        let has = |place: usize| !Arc::ptr_eq(&fields[place], &lacking);
        let values = || self.wanted.iter().enumerate().filter(|(_, wanted)| wanted.aspect.is_of_values());
        let null_keys = self.wanted.iter().position(|wanted| wanted.aspect == Aspect::NullKeys);
        if let Some(place) = null_keys.filter(|place| !has(*place) && values().any(|(place, _)| !has(place))) {
            let tokens = String::from_iter(values().filter(|(at, _)| has(*at)).map(|(_, it)| null_token(&it.name)));
            fields[place] = Arc::new(Field::new("", DataType::Utf8, true));
            arrays[place] = Arc::new(StringArray::new_repeated(tokens, rows));
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)?)
    }

    /// A batch of text columns.
    pub fn text_batch(&self, rows: usize, columns: impl IntoIterator<Item = (usize, ArrayRef)>) -> Result<RecordBatch> {
        let field = Arc::new(Field::new("", DataType::Utf8, true));
        self.batch(rows, columns.into_iter().map(|(place, array)| (place, field.clone(), array)))
    }
}
