//! Any text as each of the small languages of a project. Nothing may panic or hang, and a step must move forward.
#![no_main]

use ashore_core::calendar::Zone;
use ashore_core::grid::Grid;
use ashore_core::model::{ColumnNames, Files, Lookback};
use ashore_core::names::{Naming, clean, fit, table_name};
use ashore_core::types::TypeName;
use ashore_core::window::Axis;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = ashore_core::tags::Selector::parse(text).map(|tags| tags.select(&["a".to_owned()]));
    let _ = ashore_core::template::Template::parse(text).map(|sql| sql.with_names(|_| "t".into()).sql(|_| "?".into()));
    let _ = (TypeName::parse(text), table_name(text), Files::parse_age(text), ashore_core::secret::redact(text));
    let _ = ashore_core::watermark::LookbackSpan::new(&Lookback::Length(text.to_owned())).map(|it| it.before(0, 0));
    let name = clean(text, Naming { style: ColumnNames::Snake, has_paths: true });
    assert!(fit(&name, "_idx", 63).len() <= 63);

    let zone = Zone::parse("America/Sao_Paulo").unwrap();
    let _ = Axis::parse(text, &zone);
    if let Ok(step) = Grid::parse(text, &zone, None) {
        let point = 1_540_090_800_000_000;
        assert!(step.floor(point) <= point && point < step.next(point));
    }
});
