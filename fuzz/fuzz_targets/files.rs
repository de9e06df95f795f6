//! Any bytes as a file: its format, encoding, layout, records and notations. The first byte picks the options.
//!
//! Nothing may panic, every value must fit the type that was inferred for it, and a file that is read without a bad
//! row must give the same rows when bad ones are tolerated.
#![no_main]

use arrow_array::RecordBatch;
use ashore_core::model::{ColumnNames, Files};
use ashore_core::source::{Aspect, Depth, Item, Listing, Part, ReadRequest, Source, Wanted};
use ashore_core::state::Cursor;
use ashore_core::types::ColumnType;
use ashore_core::value::cast::cast;
use ashore_core::{ErrorKind, Result};
use ashore_files::FileSource;
use futures_util::TryStreamExt;

thread_local! {
    static RUNTIME: tokio::runtime::Runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
}

async fn read(files: Files, tolerates: bool) -> Result<Vec<RecordBatch>> {
    let source =
        FileSource::new(files, ColumnNames::Lower.into(), ashore_files::Usage { tolerates, ..Default::default() })?;
    let Listing::Files { files, .. } = source.list(Cursor::Start, &|_| None).await? else { unreachable!() };
    let parts = files.into_iter().map(|found| Part { file: found.file, after: None }).collect();
    let read_request = ReadRequest { parts, ..ReadRequest::default() };
    let shape = source.describe(&read_request, Depth::Full).await?;
    let mut wanted: Vec<_> =
        shape.columns.iter().map(|it| Wanted::value(&it.name, it.ty.unwrap_or(ColumnType::TEXT))).collect();
    wanted.extend([Aspect::Record, Aspect::Fault].map(|it| Wanted::text("", it)).into_iter().filter(|_| tolerates));

    let (mut items, mut batches) = (source.read(&read_request, &shape, &wanted, ""), Vec::new());
    while let Some(item) = items.try_next().await? {
        let Item::Batch(batch) = item else { continue };
        for (at, column) in shape.columns.iter().enumerate() {
            let (array, ty) = (batch.records.column(at), wanted[at].ty);
            let fit = cast(array, batch.records.schema_ref().field(at), ty, true);
            // A typed file may have any value, and JSON a key twice.
            let may_fail = !column.untyped || ty == ColumnType::Json;
            assert!(fit.is_ok() || may_fail, "{array:?} as {ty}: {fit:?}");
        }
        batches.push(batch.records.project(&Vec::from_iter(0..shape.columns.len()))?);
    }
    Ok(batches)
}

libfuzzer_sys::fuzz_target!(
    // The decoders of other libraries may panic, which ashore catches. One that it does not is an internal error.
    init: drop(std::panic::take_hook()),
    |data: &[u8]| {
        let Some((&choice, bytes)) = data.split_first() else { return };
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        let mut files = Files::new(file.path().to_str().unwrap());
        let options = &mut files.read_options;
        match choice % 16 {
            1 => options.escape = Some("\\".into()),
            2 => options.quote = Some("none".into()),
            3 => options.header = Some(false),
            4 => (options.skip_rows, options.skip_footer) = (Some(1), Some(1)),
            5 => options.encoding = Some("shift_jis".into()),
            6 => options.null_values = Some(vec!["-".into(), String::new()]),
            7 => options.decimal_comma = Some(true),
            8 => options.date_format = Some("d/M/yy".into()),
            9 => options.flatten = true,
            10 => options.delimiter = Some("::".into()),
            11 => options.header_rows = Some(2),
            12 => options.records = Some("a.b".into()),
            13 => options.sheet = Some("*".into()),
            _ => {}
        }
        let [strict, tolerant] = [false, true].map(|it| RUNTIME.with(|runtime| runtime.block_on(read(files.clone(), it))));
        for error in [&strict, &tolerant].into_iter().filter_map(|result| result.as_ref().err()) {
            assert!(!matches!(error.kind(), ErrorKind::Internal | ErrorKind::Transient), "{error}");
        }
        if let Ok(strict) = strict {
            assert_eq!(format!("{strict:?}"), format!("{:?}", tolerant.unwrap()));
        }
    }
);
