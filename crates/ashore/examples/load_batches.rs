//! Upserts Arrow batches into a table, twice, and shows that the second time changes nothing.
//!
//! `cargo run -p ashore --example load_batches [URL]`. Without a URL it uses a SQLite file that it then removes.

use std::error::Error;
use std::sync::Arc;

use ashore::arrow_array::{ArrayRef, Int64Array, RecordBatch, RecordBatchIterator, StringArray};
use ashore::{ArrowInput, Connection, Input, Model, Project, RunOptions, Target, WriteMode};

fn customers() -> Result<ArrowInput, Box<dyn Error>> {
    let batch = RecordBatch::try_from_iter([
        ("id", Arc::new(Int64Array::from(vec![1, 2, 3])) as ArrayRef),
        ("name", Arc::new(StringArray::from(vec!["Harbour Supplies", "North Pier Cafe", "Tide Books"]))),
    ])?;
    let schema = batch.schema();
    let mut input = ArrowInput::new(RecordBatchIterator::new([Ok(batch)], schema));
    // With an id, a program that is run again after a crash does not load the batches again.
    input.load_id = Some("customers-2025-01-31".into());
    Ok(input)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let url =
        std::env::args().nth(1).unwrap_or_else(|| format!("sqlite:{}", folder.path().join("example.db").display()));

    let mut target = Target::new(Connection::new(url));
    target.schema = Some("sales".into());
    target.write_mode = WriteMode::UpsertNoDelete;
    target.keys = vec!["id".into()];

    for _ in 0..2 {
        let project = Project::new([Model::new("customers", Input::Arrow(customers()?), target.clone())])?;
        for model in project.run(&RunOptions::default()).await?.into_result()?.models {
            println!("{}: {:?}, {} rows inserted", model.table, model.status, model.rows.inserted);
        }
    }
    Ok(())
}
