//! What only a program can do: load Arrow batches, listen to events, and cancel.
#![cfg(test)]

use std::sync::{Arc, Mutex};

use ashore::arrow_array::{ArrayRef, Int64Array, RecordBatch, RecordBatchIterator};
use ashore::arrow_schema::ArrowError;
use ashore::*;

struct Database {
    connection: Connection,
    _folder: tempfile::TempDir,
}

#[derive(Default)]
struct Collected(Vec<Vec<Cell>>);

impl RowSink for Collected {
    fn columns(&mut self, _names: Vec<String>) -> Result<()> {
        Ok(())
    }

    fn row(&mut self, cells: Vec<Cell>) -> Result<()> {
        self.0.push(cells);
        Ok(())
    }
}

/// Rows whose `v` is their place in the batch.
fn batch(ids: impl IntoIterator<Item = i64>) -> RecordBatch {
    let ids = Int64Array::from_iter_values(ids);
    let places = Int64Array::from_iter_values(0..ids.len() as i64);
    RecordBatch::try_from_iter([("ID", Arc::new(ids) as ArrayRef), ("v", Arc::new(places))]).unwrap()
}

impl Database {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { connection: Connection::new(format!("sqlite:{}/test.db", folder.path().display())), _folder: folder }
    }

    fn project(
        &self,
        batches: Vec<Result<RecordBatch, ArrowError>>,
        load_id: Option<&str>,
        mode: WriteMode,
    ) -> Project {
        let mut input = ArrowInput::new(RecordBatchIterator::new(batches, batch([]).schema()));
        input.load_id = load_id.map(str::to_owned);
        let mut target = Target::new(self.connection.clone());
        target.write_mode = mode;
        target.keys.extend((mode == WriteMode::UpsertNoDelete).then(|| "id".to_owned()));
        Project::new([Model::new("t", Input::Arrow(input), target)]).unwrap()
    }

    async fn number(&self, sql: &str) -> String {
        let mut rows = Collected::default();
        query(&self.connection, sql, &mut rows).await.unwrap();
        let Cell::Number(number) = &rows.0[0][0] else { panic!("{:?}", rows.0) };
        number.clone()
    }
}

async fn run(project: &Project) -> ModelReport {
    project.run(&RunOptions::default()).await.unwrap().models.remove(0)
}

#[tokio::test]
async fn a_load_id_makes_a_second_load_a_no_op() {
    let database = Database::new();
    for (load_id, status) in [("a", Status::Succeeded), ("a", Status::Skipped), ("b", Status::Succeeded)] {
        assert_eq!(
            run(&database.project(vec![Ok(batch(0..3))], Some(load_id), WriteMode::Append)).await.status,
            status
        );
    }
    assert_eq!(database.number("SELECT count(*) FROM t").await, "6");
}

#[tokio::test]
async fn a_stream_with_repeated_keys_is_upserted_in_one_pass() {
    let database = Database::new();
    let report =
        run(&database.project(vec![Ok(batch((0..100_000).chain([7])))], None, WriteMode::UpsertNoDelete)).await;
    assert_eq!((report.rows.read, report.rows.inserted), (100_001, 100_000));
    assert_eq!(database.number("SELECT v FROM t WHERE id = 7").await, "100000");
}

#[tokio::test]
async fn a_stream_that_fails_or_is_used_up_lands_nothing() {
    let database = Database::new();
    let project = database.project(
        vec![Ok(batch(0..3)), Err(ArrowError::ComputeError("no more".into()))],
        None,
        WriteMode::Append,
    );
    for expected in ["no more", "already been read"] {
        let error = run(&project).await.error.unwrap();
        assert!(error.kind() == ErrorKind::Source && error.message().contains(expected), "{error}");
    }
    assert_eq!(database.number("SELECT count(*) FROM sqlite_schema WHERE name NOT GLOB '*z_ashore__*'").await, "0");
}

#[tokio::test]
async fn a_run_can_be_spawned_heard_and_cancelled() {
    let database = Database::new();
    let project = database.project(vec![Ok(batch(0..3)), Ok(batch(0..3))], None, WriteMode::Append);
    let (mut options, heard) = (RunOptions::default(), Arc::new(Mutex::new(Vec::new())));
    let (cancel, log) = (options.cancel.clone(), heard.clone());
    options.on_event(move |event| {
        if let Event::Progress { rows, .. } = event {
            log.lock().unwrap().push(rows);
            cancel.cancel();
        }
    });
    let report = tokio::spawn(async move { project.run(&options).await }).await.unwrap().unwrap();
    assert_eq!(report.into_result().unwrap_err().kind(), ErrorKind::Interrupted);
    assert_eq!(heard.lock().unwrap()[0], 3);
    assert_eq!(database.number("SELECT count(*) FROM sqlite_schema").await, "0");
}

/// It fails by not compiling.
#[expect(dead_code)]
fn every_call_can_be_spawned(project: &Project, shared: &ashore::SharedLoad, environment: &ashore::Environment) {
    fn send(_: impl Send) {}
    let (options, replay) = (RunOptions::default(), ashore::Replay::new("1", "2"));
    let (reset, maintenance) = (ashore::Reset::default(), ashore::Maintenance::default());
    send((project.check(&options), project.check_connections(&options), project.plan(&options)));
    send((project.status(&options), project.gc(&options), project.maintain(&maintenance, &options)));
    send((project.replay("t", &replay, &options), project.reset("t", &reset, &options)));
    send((project.schema("t", None, &options), project.drop_table("t", &options)));
    send((project.verify("t", &options), project.repair("t", &options)));
    send((project.promote("v2", &options), project.roll_back(&options)));
    send((project.environments(None, &options), project.drop_environment(environment, &options)));
    send((project.location("t", &options), project.open_table("t", &options)));
    send((shared.commit([]), shared.abandon(), ashore::SharedLoad::begin(project.models()[0].clone(), &options)));
}
