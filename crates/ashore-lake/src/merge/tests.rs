//! Each write mode on random files and rows, against the same rule on a list.

use arrow_array::Int64Array;
use arrow_array::types::Int64Type;
use ashore_core::destination::{Defaults, Limits};
use ashore_core::layout::{Changes, Layout};
use ashore_core::model::{ColumnNames, Connection, Files, Input, Model, Target, Windows, WriteMode};
use ashore_core::resolve::{Environment, Resolved};
use ashore_core::source::Shape;
use ashore_core::types::ColumnType;
use ashore_core::window::{Axis, Window};

use super::*;
use crate::lake::Lake;
use crate::types::stored;
use crate::write::Writer;

/// The columns `id` and `value`.
type Row = (i64, i64);

const WINDOW: Window = Window { axis: Axis::Integer, since: 5, until: 12 };

fn schema() -> SchemaRef {
    Arc::new(Schema::new(["id", "value"].map(|name| Field::new(name, DataType::Int64, true)).to_vec()))
}

fn batch(rows: &[Row]) -> RecordBatch {
    let column = |part: fn(&Row) -> i64| Arc::new(Int64Array::from_iter_values(rows.iter().map(part))) as ArrayRef;
    RecordBatch::try_new(schema(), vec![column(|row| row.0), column(|row| row.1)]).unwrap()
}

fn table_write(mode: WriteMode) -> TableWrite {
    let mut model = Model::new("t", Input::Files(Files::new("x")), Target::new(Connection::new("x:")));
    model.target.write_mode = mode;
    let window_column = (mode == WriteMode::RecreatePartition).then_some("id");
    match window_column {
        Some(column) => model.windows = Some(Windows::new(column)),
        None => model.target.keys = vec!["id".to_owned()],
    }
    let limits = Limits::new("a lake", 100, 100);
    let mut shape = Shape::default();
    let types = ["id", "value"].map(|name| (name.to_owned(), Some(ColumnType::BigInt)));
    shape.add("x", true, ColumnNames::Lower.into(), types).unwrap();
    let changes = Changes { model: &model, columns: &[], forced: &Default::default(), limits: &limits };
    let columns = changes.new_columns(&shape, &shape).unwrap().into_iter();
    let columns: Vec<_> = columns.map(|column| column.stored_as(stored(ColumnType::BigInt))).collect();
    let layout = Layout::new(&model, window_column, &shape, &columns, false, &limits).unwrap();
    let environment =
        Environment { now: Default::default(), schema_suffix: None, table_suffix: None, staging_schema: None };
    let table = Resolved::new(&model, &environment, &Defaults::default(), &limits).unwrap();
    TableWrite {
        window: window_column.map(|_| WINDOW),
        memory: 1 << 20,
        ..TableWrite::new(table, &model.target, layout)
    }
}

/// The table's sorted rows after the merge, and the counts. Every 4 stored rows are a file.
fn merged(mode: WriteMode, stored: &[Row], incoming: &[Row]) -> (Vec<Row>, Rows) {
    let folder = tempfile::tempdir().unwrap();
    let lake = Lake::new(&Connection::new(format!("parquet:{}", folder.path().display()))).unwrap();
    let table = lake.open(&lake.name(None, "t")).unwrap();
    let spec =
        table.table_spec(schema().fields().iter().map(|it| Field::clone(it)).collect(), Some(Vec::new())).unwrap();
    let stop = Stop::default();
    let mut files = Vec::new();
    for rows in stored.chunks(4) {
        let mut writer = Writer::new(table.clone(), spec.clone(), stop.clone()).unwrap();
        writer.write(&batch(rows)).unwrap();
        files.extend(writer.finish().unwrap());
    }
    let mut staged = Spool::default();
    for rows in incoming.chunks(3) {
        staged.push(numbered(&batch(rows), staged.rows).unwrap()).unwrap();
    }

    let keys = Spool::default();
    let write = table_write(mode);
    let merge = Merge::run(&write, (schema(), false), (&files, &staged, &keys), &RoaringTreemap::new(), &stop).unwrap();
    assert!(merge.bad_rows.is_empty());
    let mut rows = Vec::new();
    for records in (0..files.len()).flat_map(|file| merge.kept(file, &schema())).chain(merge.rows_to_write()) {
        let records = records.unwrap();
        let column = |name| records.column_by_name(name).unwrap().as_primitive::<Int64Type>().values().to_vec();
        rows.extend(column("id").into_iter().zip(column("value")));
    }
    rows.sort_unstable();
    (rows, merge.rows())
}

fn random_rows(random: &mut fastrand::Rng, ids: std::ops::Range<i64>) -> Vec<Row> {
    (0..random.usize(1..15)).map(|_| (random.i64(ids.clone()), random.i64(0..3))).collect()
}

#[test]
fn an_upsert_keeps_the_last_row_of_each_key_and_counts_only_changes() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..40 {
        let old = BTreeMap::from_iter(random_rows(&mut random, 0..20));
        let incoming = random_rows(&mut random, 0..20);
        let mut new = old.clone();
        new.extend(incoming.iter().copied());
        let (rows, counts) = merged(WriteMode::UpsertNoDelete, &Vec::from_iter(old.clone()), &incoming);
        let changed = old.iter().filter(|(id, value)| new[id] != **value).count();
        assert_eq!(
            (counts.inserted, counts.updated, counts.deleted),
            ((new.len() - old.len()) as u64, changed as u64, 0)
        );
        assert_eq!(rows, Vec::from_iter(new));
    }
}

#[test]
fn a_replacement_drops_just_the_rows_in_its_scope() {
    let mut random = fastrand::Rng::with_seed(2);
    for mode in [WriteMode::MergeOverwrite, WriteMode::RecreatePartition].repeat(40) {
        let old = random_rows(&mut random, 0..20);
        let incoming = random_rows(&mut random, WINDOW.since..WINDOW.until);
        let is_replaced = |id: i64| match mode {
            WriteMode::MergeOverwrite => incoming.iter().any(|row| row.0 == id),
            _ => WINDOW.holds(id),
        };
        let mut new: Vec<_> = old.iter().filter(|row| !is_replaced(row.0)).chain(&incoming).copied().collect();
        new.sort_unstable();
        let (rows, counts) = merged(mode, &old, &incoming);
        assert_eq!(old.len() as u64 + counts.inserted - counts.deleted, new.len() as u64);
        assert_eq!(rows, new, "{mode}");
    }
}
