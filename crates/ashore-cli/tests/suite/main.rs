//! Tests of the real binary: the conformance suite on every destination, and what is particular to each.
//!
//! `scripts/test` starts the servers. Without them these tests fail, but for those on a live SQL Server.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

use std::path::Path;
use std::sync::Arc;

use ashore_conformance::{Subject, World};
use lakes::{Lake, Place};
use mariadb::MySql;

type Cases = Vec<(String, fn(&World))>;

/// The functions of a module as cases.
macro_rules! cases {
    ($($name:ident,)+) => {
        vec![$((format!("{}::{}", module_path!().rsplit("::").next().unwrap(), stringify!($name)), $name as fn(&World))),+]
    };
}

mod apis;
mod backfill;
mod bigquery_api;
mod catalogs;
mod commands;
mod connections;
mod copies;
mod delta_features;
mod duckdb;
mod engines;
mod environments;
mod extremes;
mod file_formats;
mod foreign_tables;
mod from_mysql;
mod from_postgres;
mod from_sqlite;
mod guesses;
mod habits;
mod iceberg_features;
mod in_buckets;
mod in_folders;
mod in_lakes;
mod joined_windows;
mod lake_changes;
mod lakes;
mod late_transactions;
mod leaks;
mod limits;
mod mariadb;
mod masking;
mod mssql;
mod objects;
mod old_ledgers;
mod on_duckdb;
mod on_mssql;
mod on_mysql;
mod on_postgres;
mod on_sqlite;
mod on_warehouses;
mod operator;
mod parquet_files;
mod paths;
mod pending_renames;
mod pooler;
mod project_file;
mod promotions;
mod proxy;
mod publications;
mod replicas;
mod restores;
mod rights;
mod round_trips;
mod selftests;
mod shared;
mod stored;
mod streams;
mod subjects;
mod tds;
mod text_folders;
mod tiers;
mod torture;
mod unattended;
mod variables;
mod verifications;
mod waits;
mod warehouses;
mod workbooks;

fn lake_on_disk(format: &'static str) -> Arc<dyn Subject> {
    Arc::new(Lake { name: format, format, place: Place::Disk })
}

/// Checkouts share their builds, so this one's folder is known only once the tests run.
fn in_checkout(path: &str) -> std::path::PathBuf {
    Path::new(&std::env::var_os("CARGO_MANIFEST_DIR").expect("run the tests with scripts/test")).join(path)
}

fn main() {
    if let [_, flag, url] = &Vec::from_iter(std::env::args())[..]
        && flag == shared::AS_WRITER
    {
        return shared::upsert_into(url);
    }
    let ashore = Path::new(env!("CARGO_BIN_EXE_ashore"));
    let sqlite: Arc<dyn Subject> = Arc::new(subjects::Sqlite);
    let postgres: Arc<dyn Subject> =
        Arc::new(subjects::Postgres { name: "postgres", variable: "ASHORE_TEST_POSTGRES_URL" });
    let pgbouncer: Arc<dyn Subject> =
        Arc::new(subjects::Postgres { name: "pgbouncer", variable: "ASHORE_TEST_PGBOUNCER_URL" });

    // The torture kills its Postgres, so no other case has that one.
    let spare = subjects::Postgres { name: "postgres", variable: "ASHORE_TEST_SPARE_POSTGRES_URL" };
    let mut tortured: Vec<Arc<dyn Subject>> =
        vec![Arc::new(spare), pgbouncer.clone(), Arc::new(MySql::MariaDb), Arc::new(duckdb::DuckDb), sqlite.clone()];
    let mut trials = Vec::new();
    let mut storing: Vec<Arc<dyn Subject>> =
        vec![sqlite.clone(), postgres.clone(), Arc::new(MySql::MariaDb), Arc::new(duckdb::DuckDb)];
    for (format, place) in [("delta", Place::Disk), ("iceberg", Place::Fixed), ("parquet", Place::Disk)] {
        storing.push(Arc::new(Lake { name: format, format, place }));
    }
    for (subject, (name, body)) in storing.iter().flat_map(|it| stored::all().into_iter().map(move |case| (it, case))) {
        trials.push(ashore_conformance::trial(subject.clone(), ashore, &name, body));
    }
    for subject in storing.iter().take(4).cloned().chain(["delta", "iceberg"].map(lake_on_disk)) {
        trials.extend(replicas::trials(&subject, ashore));
        if ["postgres", "sqlite", "duckdb", "delta"].contains(&subject.name()) {
            trials.extend(torture::replicas::trials(&subject, ashore));
        }
    }
    let others: [Arc<dyn Subject>; 2] = [pgbouncer.clone(), Arc::new(MySql::Oracle)];
    let in_buckets = [("delta_s3", "delta", Place::S3), ("iceberg_rest", "iceberg", Place::Rest)];
    let in_buckets = in_buckets.map(|(name, format, place)| Arc::new(Lake { name, format, place }) as Arc<dyn Subject>);
    let live = std::env::var("ASHORE_TEST_MSSQL_URL").map(|url| Arc::new(mssql::MsSql(url)) as Arc<dyn Subject>);
    let lakes = ["delta", "iceberg", "parquet"].map(lake_on_disk);
    for subject in storing.iter().take(4).cloned().chain(others).chain(lakes).chain(in_buckets).chain(live) {
        let trial = |(name, body): (String, _)| ashore_conformance::trial(subject.clone(), ashore, &name, body);
        trials.extend(selftests::anywhere().into_iter().map(trial));
    }
    for (subject, sequences) in [(&sqlite, 76), (&postgres, 38)] {
        let cases = operator::all(sequences).into_iter().chain(operator::ordinary());
        trials.extend(cases.map(|(name, body)| ashore_conformance::trial(subject.clone(), ashore, &name, body)));
    }
    for (subject, own) in [
        (
            sqlite,
            vec![
                commands::all(),
                bigquery_api::all(),
                selftests::once(),
                apis::all(),
                restores::in_databases(),
                old_ledgers::all(),
                joined_windows::all(),
                torture::control(),
                objects::anywhere(),
                objects::on_sqlite(),
                leaks::all(),
                masking::anywhere(),
                masking::once(),
                unattended::anywhere(),
                unattended::once(),
                variables::all(),
                text_folders::all(),
                extremes::into_sqlite(),
                promotions::anywhere(),
                environments::thorough(),
                verifications::thorough(),
                habits::all(),
                habits::once(),
                project_file::all(),
                on_sqlite::all(),
                limits::all(),
                guesses::all(),
                workbooks::once(),
                paths::all(),
                file_formats::all(),
                round_trips::all(),
                workbooks::all(),
                parquet_files::all(),
                from_mysql::all(),
                from_sqlite::all(),
                backfill::anywhere(),
                shared::on_databases(),
                copies::anywhere(),
            ],
        ),
        (
            postgres,
            vec![
                connections::all(),
                apis::on_postgres(),
                objects::anywhere(),
                objects::on_postgres(),
                rights::on_postgres(),
                waits::on_postgres(),
                leaks::all(),
                masking::anywhere(),
                masking::on_postgres(),
                unattended::anywhere(),
                unattended::on_postgres(),
                extremes::into_postgres(),
                restores::in_databases(),
                old_ledgers::all(),
                joined_windows::all(),
                late_transactions::on_servers(),
                promotions::on_postgres(),
                environments::thorough(),
                verifications::thorough(),
                verifications::large(),
                habits::all(),
                copies::anywhere(),
                copies::from_postgres(),
                on_mssql::all(),
                round_trips::all(),
                workbooks::all(),
                on_postgres::all(),
                parquet_files::all(),
                proxy::all(),
                from_postgres::all(),
                from_mysql::all(),
                from_sqlite::all(),
                backfill::on_postgres(),
                streams::all(),
                shared::on_servers(),
            ],
        ),
        (
            Arc::new(MySql::MariaDb),
            vec![
                round_trips::all(),
                on_mysql::all(),
                pending_renames::all(),
                masking::anywhere(),
                unattended::anywhere(),
                objects::anywhere(),
                rights::on_mysql(),
                waits::on_mysql(),
                extremes::into_mysql(),
                restores::in_databases(),
                old_ledgers::all(),
                joined_windows::all(),
                restores::on_mysql(),
                late_transactions::on_servers(),
                promotions::refused(),
                environments::all(),
                verifications::all(),
                copies::anywhere(),
                shared::on_servers(),
            ],
        ),
        (
            Arc::new(MySql::Oracle),
            vec![
                round_trips::all(),
                on_mysql::all(),
                pending_renames::all(),
                objects::anywhere(),
                rights::on_mysql(),
                waits::on_mysql(),
                extremes::into_mysql(),
                restores::on_mysql(),
                late_transactions::on_servers(),
            ],
        ),
        (
            Arc::new(duckdb::DuckDb),
            vec![
                objects::anywhere(),
                extremes::into_duckdb(),
                unattended::anywhere(),
                round_trips::all(),
                on_duckdb::all(),
                restores::in_databases(),
                old_ledgers::all(),
                joined_windows::all(),
                promotions::refused(),
                environments::all(),
                verifications::all(),
                copies::anywhere(),
                shared::on_databases(),
            ],
        ),
        (
            pgbouncer,
            vec![
                pooler::all(),
                on_postgres::all(),
                proxy::all(),
                from_postgres::all(),
                backfill::on_postgres(),
                shared::on_servers(),
                streams::all(),
            ],
        ),
    ] {
        // A pooler changes how a connection is held, and nothing of how files are read or expressions computed.
        let repeats_postgres = |name: &str| {
            ["formats", "notations", "transforms"]
                .iter()
                .any(|group| name.starts_with(&format!("pgbouncer::{group}::")))
        };
        let conformance = ashore_conformance::trials(subject.clone(), ashore);
        trials.extend(conformance.into_iter().filter(|trial| !repeats_postgres(trial.name())));
        trials.extend(
            own.concat()
                .into_iter()
                .map(|(name, body)| ashore_conformance::trial(subject.clone(), ashore, &name, body)),
        );
    }
    let restricted = subjects::Postgres { name: "postgres_role", variable: "ASHORE_TEST_POSTGRES_URL" };
    for subject in [Arc::new(restricted) as Arc<dyn Subject>, Arc::new(MySql::Hosted)] {
        let is_of_writing = |name: &str| {
            ["crashes", "races", "modes", "merges", "reloads", "watermarks"]
                .iter()
                .any(|group| name.contains(&format!("::{group}::")))
        };
        trials.extend(
            ashore_conformance::trials(subject, ashore).into_iter().filter(|trial| is_of_writing(trial.name())),
        );
    }
    // From a source without columns a table is made again with all of its own, which is refused for a generated key.
    trials.retain(|trial| trial.name() != "mysql_role::reloads::an_empty_source_empties_the_table");
    let publisher = Arc::new(subjects::Postgres { name: "postgres", variable: "ASHORE_TEST_PUBLISHER_URL" });
    trials.extend(
        publications::all()
            .into_iter()
            .map(|(name, body)| ashore_conformance::trial(publisher.clone(), ashore, &name, body)),
    );
    trials.extend(warehouses::trials(ashore));
    if let Ok(url) = std::env::var("ASHORE_TEST_MSSQL_URL") {
        trials.extend(ashore_conformance::trials(Arc::new(mssql::MsSql(url)), ashore));
    }
    for (name, format, place, own) in [
        (
            "delta",
            "delta",
            Place::Disk,
            vec![
                in_lakes::all(),
                in_lakes::delta(),
                foreign_tables::delta(),
                delta_features::all(),
                masking::anywhere(),
                unattended::anywhere(),
                engines::all(),
                lake_changes::all(),
                restores::in_lakes(),
                promotions::refused(),
                environments::all(),
                verifications::all(),
                round_trips::all(),
                shared::in_lakes(),
            ],
        ),
        (
            "iceberg",
            "iceberg",
            Place::Disk,
            vec![
                in_lakes::all(),
                in_lakes::iceberg(),
                foreign_tables::iceberg(),
                iceberg_features::all(),
                engines::all(),
                engines::iceberg(),
                lake_changes::all(),
                restores::in_lakes(),
                environments::all(),
                round_trips::all(),
                shared::in_lakes(),
            ],
        ),
        (
            "iceberg_rest",
            "iceberg",
            Place::Rest,
            vec![in_lakes::all(), in_lakes::rest(), in_buckets::behind_a_gateway(), catalogs::rest()],
        ),
        ("iceberg_glue", "iceberg", Place::Glue, vec![catalogs::glue()]),
        ("delta_vectors", "delta", Place::Marking, vec![]),
        ("iceberg_deletes", "iceberg", Place::Marking, vec![]),
        (
            "delta_s3",
            "delta",
            Place::S3,
            vec![
                in_buckets::all(),
                in_buckets::delta(),
                shared::in_buckets(),
                in_buckets::behind_a_gateway(),
                catalogs::profiles(),
                variables::in_aws(),
            ],
        ),
        (
            "iceberg_s3",
            "iceberg",
            Place::S3,
            vec![
                in_buckets::all(),
                in_buckets::iceberg(),
                in_buckets::behind_a_gateway(),
                foreign_tables::in_buckets(),
            ],
        ),
        ("delta_minio", "delta", Place::Minio, vec![in_buckets::all()]),
        ("iceberg_minio", "iceberg", Place::Minio, vec![in_buckets::all()]),
        ("delta_azurite", "delta", Place::Azurite, vec![in_buckets::all(), catalogs::one_lake()]),
        ("iceberg_azurite", "iceberg", Place::Azurite, vec![in_buckets::all()]),
        ("parquet", "parquet", Place::Disk, vec![in_folders::all(), round_trips::all(), shared::anywhere()]),
        ("parquet_s3", "parquet", Place::S3, vec![in_folders::all()]),
    ] {
        let subject = Arc::new(Lake { name, format, place });
        if !matches!(place, Place::Minio | Place::Azurite) {
            tortured.push(subject.clone());
        }
        // Another place changes how a commit is made and how files are read back, and a folder has no merges.
        let is_of_commits = |name: &str| {
            ["crashes::first_", "crashes::upsert", "races::racing", "races::a_stalled"]
                .iter()
                .any(|it| name.contains(it))
        };
        let is_of_merges = |name: &str| {
            let groups = ["modes", "merges", "mirrors", "dimensions", "histories", "properties", "windows", "checks"];
            groups.contains(&name.split("::").nth(1).unwrap())
        };
        trials.extend(ashore_conformance::trials(subject.clone(), ashore).into_iter().filter(|trial| {
            match (format, place) {
                ("parquet", _) => false,
                (_, Place::Disk) => true,
                (_, Place::Marking) => is_of_commits(trial.name()) || is_of_merges(trial.name()),
                _ => is_of_commits(trial.name()),
            }
        }));
        trials.extend(
            own.concat()
                .into_iter()
                .map(|(name, body)| ashore_conformance::trial(subject.clone(), ashore, &name, body)),
        );
    }
    for (subject, (name, body)) in tortured.into_iter().zip(torture::all().into_iter().cycle()) {
        trials.insert(0, ashore_conformance::trial(subject, ashore, &name, body));
    }
    let mut arguments = libtest_mimic::Arguments::from_args();
    // Most of a case's time is spent waiting for a process, so there are more threads than cores.
    arguments.test_threads.get_or_insert(if warehouses::is_live("bigquery") { 1 } else { 4 });
    libtest_mimic::run(&arguments, tiers::chosen(trials)).exit();
}
