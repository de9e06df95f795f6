//! What is due, after runs against a destination in memory.

use ashore_core::ErrorKind;
use ashore_core::model::{Model, Watermark, Windows, WriteMode};

use crate::memory::{Memory, run};
use crate::{Project, Reset, RunOptions};

/// The windows of the loads that a run would do.
async fn due(model: &Model) -> Vec<String> {
    let plan = Project::new([model.clone()]).unwrap().plan(&RunOptions::default()).await.unwrap().models.remove(0);
    assert!(plan.error.is_none(), "{:?}", plan.error);
    let digits = |window: String| {
        Vec::from_iter(window.split(|c: char| !c.is_ascii_digit()).filter(|it| !it.is_empty())).join("-")
    };
    plan.loads.into_iter().filter_map(|load| load.window).map(digits).collect()
}

fn in_tens(memory: &Memory) -> Model {
    let mut windows = Windows::new("id");
    windows.every = Some("10".to_owned());
    windows.begin = Some("0".to_owned());
    let mut model = memory.model("items");
    model.target.write_mode = WriteMode::RecreatePartition;
    model.windows = Some(windows);
    model
}

#[tokio::test]
async fn only_new_forgotten_and_looked_back_windows_are_due() {
    let memory = Memory::new();
    memory.add("items", (0..=30).map(|id| (id, 0)));
    let mut model = in_tens(&memory);
    let options = RunOptions::default();
    assert_eq!(due(&model).await, ["0-10", "10-20", "20-30"]);
    run(&model, &options).await;
    assert_eq!(due(&model).await, [""; 0]);

    memory.add("items", (31..=40).map(|id| (id, 0)));
    let reset = Reset { since: Some("0".to_owned()), until: Some("10".to_owned()), ..Reset::default() };
    Project::new([model.clone()]).unwrap().reset("t", &reset, &options).await.unwrap();
    assert_eq!(due(&model).await, ["0-10", "30-40"]);
    run(&model, &options).await;

    model.windows.as_mut().unwrap().lookback = 2;
    assert_eq!(due(&model).await, ["20-30", "30-40"]);
    assert_eq!(memory.rows().len(), 40);
}

#[tokio::test]
async fn a_window_waits_until_the_source_has_a_value_beyond_it() {
    let memory = Memory::new();
    memory.add("items", (0..15).map(|id| (id, 0)));
    let model = in_tens(&memory);
    run(&model, &RunOptions::default()).await;
    assert_eq!(memory.rows().len(), 10);
    memory.add("items", (15..=20).map(|id| (id, 0)));
    assert_eq!(due(&model).await, ["10-20"]);
    run(&model, &RunOptions::default()).await;
    assert_eq!(memory.rows(), Vec::from_iter((0..20).map(|id| (id, 0))));
}

#[tokio::test]
async fn a_watermark_passes_over_older_rows() {
    let memory = Memory::new();
    memory.add("items", [(1, 10), (2, 20)]);
    let mut model = memory.model("items");
    model.target.write_mode = WriteMode::UpsertNoDelete;
    model.target.keys = vec!["id".to_owned()];
    model.watermark = Some(Watermark::new(["id"]));
    run(&model, &RunOptions::default()).await;
    memory.lock().source.insert("items".to_owned(), vec![(1, 11), (2, 21), (3, 30)]);
    run(&model, &RunOptions::default()).await;
    assert_eq!(memory.rows(), [(1, 10), (2, 21), (3, 30)]);
}

#[tokio::test]
async fn appending_a_whole_table_again_is_refused_and_so_is_another_log() {
    for (first, second) in [("items", "items"), ("log_a", "log_b")] {
        let memory = Memory::new();
        memory.add(first, [(1, 10)]);
        run(&memory.model(first), &RunOptions::default()).await;
        let report = run(&memory.model(second), &RunOptions::default()).await;
        assert_eq!(report.error.map(|error| error.kind()), Some(ErrorKind::State), "{second}");
        assert_eq!(memory.rows(), [(1, 10)]);
    }
}
