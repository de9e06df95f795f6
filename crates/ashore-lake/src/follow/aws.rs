//! Registers a Delta table in AWS Glue, and through Athena.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use arrow_schema::Field;
use ashore_core::names::shown;
use ashore_core::{Error, Result, new_id};
use serde_json::{Value, json};

use super::manifest;
use crate::aws::{Service, column};
use crate::partition::{self, MISSING};
use crate::table::{Name, Table};

const SYMLINKS: &str = "org.apache.hadoop.hive.ql.io.SymlinkTextInputFormat";
/// How long a statement may take in Athena.
const MAX_WAIT: Duration = Duration::from_secs(300);

/// Makes or updates an external table over the manifest, with the partitions that the table has now.
pub fn register_symlink(table: &dyn Table, database: &str, name: &str) -> Result<()> {
    let glue = Service::glue()?;
    let Some(found) = table.found() else { return Ok(()) };
    let database = database.to_lowercase();
    let name = name.to_lowercase();
    let keys = found.table_spec.partition_fields()?;
    let columns: Vec<_> =
        found.table_spec.schema.fields().iter().filter(|it| !keys.contains(&&***it)).map(|it| column(it)).collect();
    let storage = |folder: &str| {
        json!({
            "Columns": columns, "Location": format!("{}/{folder}", table.folder().join(manifest::FOLDER)), "InputFormat": SYMLINKS,
            "OutputFormat": "org.apache.hadoop.hive.ql.io.HiveIgnoreKeyTextOutputFormat",
            "SerdeInfo": {"SerializationLibrary": "org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe"},
        })
    };
    let partition_keys: Value = keys.iter().map(|field| column(field)).collect();
    let input = json!({"Name": name, "TableType": "EXTERNAL_TABLE", "Parameters": {"EXTERNAL": "TRUE"}, "StorageDescriptor": storage(""), "PartitionKeys": partition_keys});
    let definition = json!({"DatabaseName": database, "TableInput": input});
    let named = json!({"DatabaseName": database, "Name": name});
    let old = glue.ask("GetTable", &named, "EntityNotFoundException")?.map(|mut reply| reply["Table"].take());
    let same = |own: &Value, theirs: &Value| {
        let pairs = |all: &Value| {
            all.as_array().into_iter().flatten().map(|it| [it["Name"].clone(), it["Type"].clone()]).collect::<Vec<_>>()
        };
        pairs(own) == pairs(theirs)
    };
    match old {
        Some(old)
            if old["StorageDescriptor"]["Location"].as_str().map(|it| it.trim_end_matches('/'))
                != storage("")["Location"].as_str().map(|it| it.trim_end_matches('/')) =>
        {
            return Err(Error::destination(format!(
                "Glue has a table {database}.{name}, which is of another location"
            ))
            .with_hint("drop it, or set another `symlink_database_prefix`"));
        }
        Some(old) if !same(&partition_keys, &old["PartitionKeys"]) => {
            glue.call("DeleteTable", &named).and_then(|_| glue.call("CreateTable", &definition))?;
        }
        Some(old) if same(&storage("")["Columns"], &old["StorageDescriptor"]["Columns"]) => {}
        Some(_) => drop(glue.call("UpdateTable", &definition)?),
        None => {
            glue.ensure_database(&database)?;
            glue.ask("CreateTable", &definition, "AlreadyExistsException")?;
        }
    }

    let mut wanted = BTreeMap::new();
    for place in manifest::contents(table)?.into_keys().filter(|_| !keys.is_empty()) {
        let text = |(value, field): (&Option<_>, &&Field)| {
            let text = value.as_ref().map_or(MISSING.to_owned(), |value| partition::text(value, field.data_type()));
            if field.data_type().is_temporal() && value.is_some() {
                text.replace('T', " ").replace('Z', "")
            } else {
                text
            }
        };
        wanted.insert(place.values.iter().zip(&keys).map(text).collect::<Vec<_>>(), storage(&place.folder));
    }
    let mut question = json!({"DatabaseName": database, "TableName": name});
    let mut stale = Vec::new();
    let about = question.clone();
    while !keys.is_empty() {
        let reply = glue.call("GetPartitions", &question)?;
        for old in reply["Partitions"].as_array().into_iter().flatten() {
            let values: Vec<String> = serde_json::from_value(old["Values"].clone()).unwrap_or_default();
            if wanted.get(&values).is_some_and(|own| same(&own["Columns"], &old["StorageDescriptor"]["Columns"])) {
                wanted.remove(&values);
            } else {
                stale.push(json!({"Values": values}));
            }
        }
        let Some(token) = reply["NextToken"].as_str().filter(|token| !token.is_empty()) else { break };
        question["NextToken"] = token.into();
    }
    let missing: Vec<_> =
        wanted.into_iter().map(|(values, storage)| json!({"Values": values, "StorageDescriptor": storage})).collect();
    let deletes = stale.chunks(25).map(|some| ("BatchDeletePartition", "PartitionsToDelete", some));
    for (operation, key, some) in
        deletes.chain(missing.chunks(100).map(|some| ("BatchCreatePartition", "PartitionInputList", some)))
    {
        let mut body = about.clone();
        body[key] = some.into();
        let reply = glue.call(operation, &body)?;
        let mut errors = reply["Errors"].as_array().into_iter().flatten().map(|error| &error["ErrorDetail"]);
        // A concurrent run may have created or deleted the partition first.
        if let Some(error) = errors
            .find(|it| it["ErrorCode"] != "AlreadyExistsException" && it["ErrorCode"] != "EntityNotFoundException")
        {
            return Err(Error::destination(format!("{operation}: AWS glue answered {}", error["ErrorMessage"])));
        }
    }
    Ok(())
}

/// Athena reads the columns and the partitions from the log, so this is needed once.
pub fn register_delta(table: &dyn Table, name: &Name, output: &str) -> Result<()> {
    let location = table.folder().to_string().replacen("s3a:", "s3:", 1);
    let is_plain = |text: &&String| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if let Some(odd) = [&name.schema, &name.table]
        .into_iter()
        .find(|it| !is_plain(it))
        .or(location.contains(['\'', '\\']).then_some(&location))
    {
        return Err(
            Error::destination(format!("Athena cannot take {}", shown(odd))).with_hint("use letters, digits and `_`")
        );
    }
    let athena = Service::new("athena", "AmazonAthena")?;
    let Name { schema, table: own, .. } = name;
    let create = format!(
        "CREATE EXTERNAL TABLE IF NOT EXISTS `{schema}`.`{own}` LOCATION '{location}/' TBLPROPERTIES ('table_type' = 'DELTA')"
    );
    for sql in [format!("CREATE DATABASE IF NOT EXISTS `{schema}`"), create] {
        let start = json!({"QueryString": sql, "ClientRequestToken": new_id(), "ResultConfiguration": {"OutputLocation": output}});
        let id = json!({"QueryExecutionId": athena.call("StartQueryExecution", &start)?["QueryExecutionId"]});
        let started = Instant::now();
        loop {
            let status = athena.call("GetQueryExecution", &id)?["QueryExecution"]["Status"].take();
            match status["State"].as_str() {
                Some("SUCCEEDED") => break,
                Some("QUEUED" | "RUNNING") if started.elapsed() < MAX_WAIT => {
                    std::thread::sleep(Duration::from_millis(250))
                }
                state => {
                    let reason = status["StateChangeReason"].as_str().or(state).unwrap_or_default();
                    return Err(Error::destination(format!("Athena did not finish `{sql}`: {reason}")));
                }
            }
        }
    }
    Ok(())
}
