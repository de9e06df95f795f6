//! The features of Delta that ashore honours. A table that uses any other is refused.

use arrow_schema::{DataType, Schema};
use ashore_core::{Error, Result};
use serde_json::{Value, json};

const NTZ: &str = "timestampNtz";
/// The reader features that ashore accepts. Deletion vectors and column mapping are refused where they are in use.
const READ: [&str; 5] = [NTZ, "deletionVectors", "columnMapping", "v2Checkpoint", "vacuumProtocolCheck"];
/// The features that each writer version below 7 implies.
const LEGACY: [(u64, &str); 7] = [
    (2, "appendOnly"),
    (2, "invariants"),
    (3, "checkConstraints"),
    (4, "changeDataFeed"),
    (4, "generatedColumns"),
    (5, "columnMapping"),
    (6, "identityColumns"),
];

fn features<'a>(protocol: &'a Value, key: &str) -> Vec<&'a str> {
    protocol[key].as_array().into_iter().flatten().filter_map(Value::as_str).collect()
}

fn setting<'a>(metadata: &'a Value, key: &str) -> Option<&'a str> {
    metadata["configuration"][key].as_str()
}

pub fn allow_reading(protocol: &Value, metadata: &Value) -> Result<()> {
    let is_mapped =
        setting(metadata, "delta.columnMapping.mode").is_some_and(|mode| !mode.eq_ignore_ascii_case("none"));
    let unknown = features(protocol, "readerFeatures").into_iter().find(|feature| !READ.contains(feature));
    if let Some(version) = protocol["minReaderVersion"].as_u64().filter(|version| *version > 3) {
        return Err(Error::destination(format!("the table needs a reader of protocol {version}, and ashore knows 3")));
    }
    match unknown.or(is_mapped.then_some("columnMapping")) {
        Some(feature) => Err(Error::destination(format!("the table uses {feature}, which ashore does not read"))
            .with_hint("drop that feature, or copy the rows to a table without it")),
        None => Ok(()),
    }
}

pub fn allow_writing(protocol: &Value, metadata: &Value, removes: bool) -> Result<()> {
    const EXPIRY: &str = "delta.setTransactionRetentionDuration";
    if setting(metadata, EXPIRY).is_some() {
        return Err(Error::destination(format!("the table sets {EXPIRY}, so it could forget what it has been given"))
            .with_hint("unset that property"));
    }
    let is_on = |key| setting(metadata, key).is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let in_schema =
        |key: &str| metadata["schemaString"].as_str().is_some_and(|schema| schema.contains(&format!("\"{key}")));
    let settings = metadata["configuration"].as_object().into_iter().flatten();
    let is_known =
        |it: &&str| READ.contains(it) || LEGACY.iter().any(|(_, known)| known == it) || *it == "domainMetadata";
    let unknown = features(protocol, "writerFeatures").into_iter().find(|it| !is_known(it));
    let obstacles = [
        (protocol["minWriterVersion"].as_u64() > Some(7), "needs a writer of a later protocol than 7"),
        (removes && is_on("delta.appendOnly"), "is append-only, and the load would remove rows"),
        (removes && is_on("delta.enableChangeDataFeed"), "has a change data feed, for which ashore can only append"),
        (
            settings.into_iter().any(|(key, _)| key.starts_with("delta.constraints.")),
            "has CHECK constraints, which ashore does not check",
        ),
        (in_schema("delta.invariants"), "has invariants, which ashore does not check"),
        (in_schema("__CHAR_VARCHAR_TYPE_STRING"), "has CHAR or VARCHAR columns, whose lengths ashore does not check"),
        (
            in_schema("delta.generationExpression") || in_schema("delta.identity."),
            "has generated columns, which ashore does not fill",
        ),
    ];
    let obstacle = obstacles.into_iter().find_map(|(applies, what)| applies.then(|| what.to_owned()));
    match unknown.map(|feature| format!("uses {feature}, which ashore does not write")).or(obstacle) {
        Some(what) => {
            Err(Error::destination(format!("the table {what}"))
                .with_hint("remove that from the table, or load another"))
        }
        None => Ok(()),
    }
}

/// The `protocol` action that a table with these columns needs. `None` if its protocol `before` is sufficient.
pub fn needed(schema: &Schema, before: Option<&Value>) -> Option<Value> {
    let has_ntz = schema.fields().iter().any(|field| matches!(field.data_type(), DataType::Timestamp(_, None)));
    let Some(before) = before else {
        let plain = json!({"minReaderVersion": 1, "minWriterVersion": 2});
        return needed(schema, Some(&plain)).or(Some(plain));
    };
    let [mut readers, mut writers] = ["readerFeatures", "writerFeatures"].map(|key| features(before, key));
    // NOT NULL is an invariant, and Spark opens no table that has one without the feature.
    let has_required = schema.fields().iter().any(|field| !field.is_nullable());
    let lacks_invariants = has_required && before["minWriterVersion"] == 7 && !writers.contains(&"invariants");
    if lacks_invariants {
        writers.push("invariants");
    }
    if !has_ntz || readers.contains(&NTZ) {
        let mut mended = before.clone();
        mended["writerFeatures"] = writers.into();
        return lacks_invariants.then_some(mended);
    }
    let version = before["minWriterVersion"].as_u64().filter(|version| *version < 7).unwrap_or(0);
    writers.extend(LEGACY.iter().filter(|(since, _)| *since <= version).map(|(_, feature)| feature).chain([&NTZ]));
    readers.extend(
        ["columnMapping"]
            .into_iter()
            .filter(|it| writers.contains(it) && !features(before, "readerFeatures").contains(it))
            .chain([NTZ]),
    );
    Some(json!({"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": readers, "writerFeatures": writers}))
}
