//! The runner against a destination in memory that can be made to fail.

use ashore_core::ErrorKind;
use ashore_core::model::{OnBadRow, Windows, WriteMode};

use crate::memory::{Fault, Memory, run};
use crate::{RunOptions, Status};

#[tokio::test]
async fn a_commit_whose_reply_is_lost_is_not_made_again() {
    let memory = Memory::new();
    memory.add("log", [(1, 10), (2, 20)]);
    memory.lock().faults = vec![Fault::LostReply];
    let report = run(&memory.model("log"), &RunOptions::default()).await;
    assert_eq!((report.status, report.rows.inserted, memory.lock().commits), (Status::Succeeded, 2, 1));
    assert_eq!(memory.rows(), [(1, 10), (2, 20)]);
    assert_eq!(memory.lock().acknowledged, ["2"]);
}

#[tokio::test]
async fn failed_attempts_have_one_id_and_are_not_acknowledged() {
    let memory = Memory::new();
    memory.add("log", [(1, 10)]);
    memory.lock().faults = vec![Fault::LostCommit, Fault::Deadlock];
    let mut model = memory.model("log");
    model.retries = 1;
    let report = run(&model, &RunOptions::default()).await;
    assert_eq!(report.error.map(|error| error.kind()), Some(ErrorKind::Transient));
    assert!(memory.rows().is_empty());
    let contents = memory.lock();
    assert!(contents.acknowledged.is_empty());
    let [first, second] = &contents.tables["t"].failures[..] else { panic!("each attempt leaves one failure") };
    assert_eq!((&first.load_id, first.attempt, second.attempt), (&second.load_id, 1, 2));
}

#[tokio::test]
async fn a_log_goes_on_from_the_committed_position_whoever_races() {
    let memory = Memory::new();
    let model = memory.model("log");
    let options = RunOptions::default();
    for id in 1..=3 {
        memory.add("log", [(id, id)]);
        let (first, second) = tokio::join!(run(&model, &options), run(&model, &options));
        assert_eq!((first.status, second.status), (Status::Succeeded, Status::Succeeded));
        assert_eq!(first.rows.inserted + second.rows.inserted, 1);
    }
    assert_eq!(memory.rows(), [(1, 1), (2, 2), (3, 3)]);
}

#[tokio::test]
async fn racing_runs_load_each_window_once() {
    let memory = Memory::new();
    memory.add("items", (0..=40).map(|id| (id, 0)));
    let mut model = memory.model("items");
    let mut windows = Windows::new("id");
    windows.every = Some("10".to_owned());
    windows.begin = Some("0".to_owned());
    model.windows = Some(windows);
    let options = RunOptions::default();
    let (first, second) = tokio::join!(run(&model, &options), run(&model, &options));
    assert_eq!((first.error.is_none(), second.error.is_none()), (true, true));
    assert_eq!(first.loads.applied + second.loads.applied, 4);
    assert_eq!(memory.rows(), Vec::from_iter((0..40).map(|id| (id, 0))));
}

#[tokio::test]
async fn a_row_that_the_destination_refuses_is_named_or_rejected() {
    let memory = Memory::new();
    memory.add("items", [(1, 10), (2, -1), (3, 30), (4, -1)]);
    memory.lock().refused_value = Some(-1);
    let mut model = memory.model("items");
    model.target.write_mode = WriteMode::UpsertNoDelete;
    model.target.keys = vec!["id".to_owned()];
    let options = RunOptions::default();
    assert_eq!(run(&model, &options).await.error.unwrap().message(), "items, row 2: the value is not allowed");

    model.target.on_bad_row = OnBadRow::Reject;
    model.target.max_rejects = Some(1);
    assert!(run(&model, &options).await.error.unwrap().message().contains("`max_rejects: 1`"));
    assert!(memory.rows().is_empty());

    model.target.max_rejects = None;
    let rows = run(&model, &options).await.rows;
    assert_eq!((rows.read, rows.inserted, rows.rejected), (4, 2, 2));
    assert_eq!(Vec::from_iter(memory.lock().tables["t"].rejects.iter().map(|reject| reject.line)), [2, 4]);
}

#[tokio::test]
async fn a_reload_of_only_bad_rows_leaves_the_table() {
    let memory = Memory::new();
    memory.add("items", [(1, 10)]);
    let mut model = memory.model("items");
    model.target.truncate_table = true;
    model.target.on_bad_row = OnBadRow::Reject;
    run(&model, &RunOptions::default()).await;
    memory.lock().refused_value = Some(10);
    assert!(run(&model, &RunOptions::default()).await.error.unwrap().message().starts_with("every row is bad"));
    assert_eq!(memory.rows(), [(1, 10)]);
}

#[tokio::test]
async fn a_log_is_not_told_of_a_test_environment_and_not_refreshed_unasked() {
    let memory = Memory::new();
    memory.add("log", [(1, 10)]);
    let model = memory.model("log");
    let mut suffixed = RunOptions::default();
    suffixed.table_suffix = Some("v2".to_owned());
    assert_eq!(run(&model, &suffixed).await.rows.inserted, 1);
    assert!(memory.lock().acknowledged.is_empty());

    run(&model, &RunOptions::default()).await;
    memory.lock().source.clear();
    let mut refresh = RunOptions::default();
    refresh.full_refresh = true;
    assert_eq!(run(&model, &refresh).await.error.map(|error| error.kind()), Some(ErrorKind::State));
    assert_eq!(memory.rows(), [(1, 10)]);
}

#[tokio::test]
async fn rows_after_the_last_position_do_not_commit() {
    let memory = Memory::new();
    memory.add("log_without_end", [(1, 10)]);
    let report = run(&memory.model("log_without_end"), &RunOptions::default()).await;
    assert_eq!(report.error.map(|error| error.kind()), Some(ErrorKind::Source));
    assert!(memory.rows().is_empty());
}
