//! The features of Delta that ashore honours. A table that uses any other is refused.

use arrow_schema::{DataType, Field};
use ashore_core::{Error, Result};
use serde_json::{Value, json};

use super::schema::{self, Mapping};
use crate::constraints::Constraint;
use crate::field::{self, ROW_ID, ROW_VERSION};
use crate::table::{Features, TableSpec};

const NTZ: &str = "timestampNtz";
const VECTORS: &str = "deletionVectors";
const MAPPING: &str = "columnMapping";
pub const ENABLES_VECTORS: &str = "delta.enableDeletionVectors";
/// The reader features. Each may also end in `-preview`.
const READ: [&str; 8] =
    [NTZ, VECTORS, MAPPING, "typeWidening", "v2Checkpoint", "vacuumProtocolCheck", "variantShredding", "variantType"];
/// The other writer features that have no legacy version.
const WRITTEN: [&str; 6] =
    ["allowColumnDefaults", "checkpointProtection", "clustering", "domainMetadata", "inCommitTimestamp", "rowTracking"];
/// The features that each writer version below 7 implies.
const LEGACY: [(u64, &str); 7] = [
    (2, "appendOnly"),
    (2, "invariants"),
    (3, "checkConstraints"),
    (4, "changeDataFeed"),
    (4, "generatedColumns"),
    (5, MAPPING),
    (6, "identityColumns"),
];
const CHAR_TYPE: &str = "__CHAR_VARCHAR_TYPE_STRING";

/// A table's `protocol` and `metaData` actions.
pub struct Rules {
    pub protocol: Value,
    pub metadata: Value,
}

fn listed<'a>(protocol: &'a Value, key: &str) -> Vec<&'a str> {
    protocol[key].as_array().into_iter().flatten().filter_map(Value::as_str).collect()
}

/// Every feature that the protocol asks of a writer, by its list or by its version.
fn writer_features(protocol: &Value) -> Vec<&str> {
    let version = protocol["minWriterVersion"].as_u64().filter(|version| *version < 7).unwrap_or(0);
    let implied = LEGACY.iter().filter(|(since, _)| *since <= version).map(|(_, feature)| *feature);
    listed(protocol, "writerFeatures").into_iter().chain(implied).collect()
}

fn released(feature: &str) -> &str {
    feature.trim_end_matches("-preview")
}

/// The constraints that a top-level column has in its own metadata: an invariant, and the length of a VARCHAR.
fn column_constraints(member: &Value) -> impl Iterator<Item = Constraint> {
    let name = member["name"].as_str().unwrap_or_default();
    let about = &member["metadata"];
    let invariant = about["delta.invariants"].as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
    let invariant = invariant.and_then(|it| Some(it["expression"]["expression"].as_str()?.to_owned()));
    let length = about[CHAR_TYPE].as_str().and_then(|ty| ty.strip_prefix("varchar(")?.strip_suffix(')'));
    let column = format!("`{}`", name.replace('`', "``"));
    let length = length.map(|length| format!("{column} IS NULL OR length({column}) <= {length}"));
    invariant.into_iter().chain(length).map(move |sql| Constraint { name: format!("on {name}"), sql })
}

impl Rules {
    pub fn setting(&self, key: &str) -> Option<&str> {
        self.metadata["configuration"][key].as_str()
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.setting(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub fn supports(&self, feature: &str) -> bool {
        writer_features(&self.protocol).into_iter().any(|own| released(own) == feature)
    }

    /// The property counts only if the protocol supports the feature.
    pub fn mapping(&self) -> Mapping {
        let is_supported =
            self.protocol["minReaderVersion"] == 2 || listed(&self.protocol, "readerFeatures").contains(&MAPPING);
        match self.setting("delta.columnMapping.mode").map(str::to_lowercase).as_deref() {
            Some("name") if is_supported => Mapping::Name,
            Some("id") if is_supported => Mapping::Id,
            _ => Mapping::None,
        }
    }

    pub fn assigns_row_ids(&self) -> bool {
        self.supports("rowTracking") && !self.is_on("delta.rowTrackingSuspended")
    }

    /// The features of the table once it has these columns.
    pub fn features(&self, columns: &[Field]) -> Features {
        let hidden = |(kind, marker)| {
            let name = self.setting(&format!("delta.rowTracking.materialized{kind}ColumnName"))?;
            Some(field::with(Field::new(name, DataType::Int64, true), marker, "").into())
        };
        let mut lineage = Vec::new();
        if self.assigns_row_ids() && self.is_on("delta.enableRowTracking") {
            lineage.extend([("RowId", ROW_ID), ("RowCommitVersion", ROW_VERSION)].into_iter().filter_map(hidden));
        }
        let mut constraints = Vec::new();
        for (key, sql) in self.metadata["configuration"].as_object().into_iter().flatten() {
            let both = key.strip_prefix("delta.constraints.").zip(sql.as_str());
            constraints.extend(both.map(|(name, sql)| Constraint { name: name.to_owned(), sql: sql.to_owned() }));
        }
        for member in schema::members(&self.metadata) {
            if columns.iter().any(|column| member["name"] == **column.name()) {
                constraints.extend(column_constraints(&member));
            }
        }
        Features {
            marks_deletes: self.supports(VECTORS) && self.is_on(ENABLES_VECTORS),
            has_change_feed: self.is_on("delta.enableChangeDataFeed"),
            lineage,
            constraints,
            file_bytes: self.setting("delta.targetFileSize").and_then(bytes),
        }
    }

    pub fn allow_reading(&self) -> Result<()> {
        if let Some(version) = self.protocol["minReaderVersion"].as_u64().filter(|version| *version > 3) {
            let message = format!("the table needs a reader of protocol {version}, and ashore knows 3");
            return Err(Error::destination(message));
        }
        match listed(&self.protocol, "readerFeatures").into_iter().find(|it| !READ.contains(&released(it))) {
            Some(feature) => Err(Error::destination(format!("the table uses {feature}, which ashore does not read"))
                .with_hint("drop that feature, or copy the rows to a table without it")),
            None => Ok(()),
        }
    }

    pub fn allow_writing(&self, removes: bool) -> Result<()> {
        const EXPIRY: &str = "delta.setTransactionRetentionDuration";
        if self.setting(EXPIRY).is_some() {
            let message = format!("the table sets {EXPIRY}, so it could forget what it has been given");
            return Err(Error::destination(message).with_hint("unset that property"));
        }
        let schema = self.metadata["schemaString"].as_str().unwrap_or_default();
        let count = |key: &str| schema.matches(&format!("\"{key}")).count();
        let checked: usize = schema::members(&self.metadata).iter().map(|it| column_constraints(it).count()).sum();
        let is_known =
            |it: &str| READ.iter().chain(&WRITTEN).chain(LEGACY.iter().map(|(_, name)| name)).any(|own| *own == it);
        let unknown = writer_features(&self.protocol).into_iter().find(|it| !is_known(released(it)));
        let obstacles = [
            (self.protocol["minWriterVersion"].as_u64() > Some(7), "needs a writer of a later protocol than 7"),
            (removes && self.is_on("delta.appendOnly"), "is append-only, and the load would remove rows"),
            (
                count("delta.invariants") + count(CHAR_TYPE) > checked,
                "has a CHAR column, or a nested VARCHAR or invariant, which ashore does not check",
            ),
            (
                count("delta.generationExpression") + count("delta.identity.") > 0,
                "has generated columns, which ashore does not fill",
            ),
            (schema.contains("\"type\":\"void\""), "has a column of the type void"),
        ];
        let obstacle = obstacles.into_iter().find_map(|(applies, what)| applies.then(|| what.to_owned()));
        match unknown.map(|feature| format!("uses {feature}, which ashore does not write")).or(obstacle) {
            Some(what) => Err(Error::destination(format!("the table {what}"))
                .with_hint("remove that from the table, or load another")),
            None => Ok(()),
        }
    }
}

/// A size such as `104857600` or `100mb`.
fn bytes(text: &str) -> Option<u64> {
    let text = text.trim().to_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let power = ["", "k", "m", "g"].iter().position(|unit| *unit == text[number.len()..].trim_end_matches('b'))?;
    number.parse::<u64>().ok()?.checked_mul(1 << (10 * power))
}

/// The `protocol` action that a table with this spec needs. `None` if its protocol `before` is sufficient.
pub fn needed(table_spec: &TableSpec, before: Option<&Value>) -> Option<Value> {
    let Some(before) = before else {
        let plain = json!({"minReaderVersion": 1, "minWriterVersion": 2});
        return needed(table_spec, Some(&plain)).or(Some(plain));
    };
    let fields = table_spec.schema.fields();
    let has_ntz =
        fields.iter().any(|own| field::any(own, &|it| matches!(it.data_type(), DataType::Timestamp(_, None))));
    let mut readers = listed(before, "readerFeatures");
    let mut writers = writer_features(before);
    let wanted = [(has_ntz, NTZ), (table_spec.features.marks_deletes, VECTORS)];
    let lacking = Vec::from_iter(wanted.into_iter().filter(|(is_wanted, it)| *is_wanted && !readers.contains(it)));
    // NOT NULL is an invariant, and Spark opens no table that has one without the feature.
    let lacks_invariants = before["minWriterVersion"] == 7
        && !writers.contains(&"invariants")
        && fields.iter().any(|field| !field.is_nullable());
    if lacks_invariants {
        writers.push("invariants");
    }
    if lacking.is_empty() {
        let mut mended = before.clone();
        mended["writerFeatures"] = writers.into();
        return lacks_invariants.then_some(mended);
    }
    if writers.contains(&MAPPING) && !readers.contains(&MAPPING) {
        readers.push(MAPPING);
    }
    for (_, feature) in lacking {
        readers.push(feature);
        writers.push(feature);
    }
    Some(json!({"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": readers, "writerFeatures": writers}))
}
