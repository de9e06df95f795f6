//! A Postgres that has logical replication, and an old kind of certificate.

use std::time::{Duration, Instant};

use ashore_conformance::World;

use crate::Cases;
use crate::subjects::variable;

pub fn all() -> Cases {
    cases![a_subscriber_goes_on_whatever_is_loaded, a_certificate_of_version_1_is_checked_as_psql_does,]
}

fn a_subscriber_goes_on_whatever_is_loaded(world: &World) {
    let has_schemas = world.sql("SELECT current_setting('server_version_num')::int >= 150000") == ["t"];
    for scope in ["ALL TABLES", "TABLES IN SCHEMA s"].into_iter().take(1 + usize::from(has_schemas)) {
        let (world, subscriber) = (world.another(), world.another());
        let (url, slot) = (world.store.url(), format!("slot_{:x}", fastrand::u64(..)));
        world.write("in/a.csv", "id,v\n1,a\n");
        let load = |url: &str, flags: &str| world.run(&format!("load in {url} {flags} --keep-state"));
        // Without a subscriber, only what the publisher itself would refuse is in the way.
        world.set_up(&format!("CREATE TABLE {{mark}} (n int); CREATE PUBLICATION every FOR {scope}"));
        load(&url, "--table s.t --mode upsert --key id").changed([1, 0, 0]);
        world.write("in/b.csv", "id,v\n1,b\n");
        load(&url, "--table s.t --mode upsert --key id").changed([0, 1, 0]);

        let dump =
            std::process::Command::new("pg_dump").args(["--schema-only", "--no-publications", &url]).output().unwrap();
        let dump = String::from_utf8(dump.stdout).unwrap();
        subscriber.store.sql(&Vec::from_iter(dump.lines().filter(|line| !line.starts_with('\\'))).join("\n"));
        subscriber.sql("CREATE TABLE {u} (id bigint, v text)");
        world.sql(&format!("SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')"));
        subscriber.sql(&format!(
            "CREATE SUBSCRIPTION {slot} CONNECTION '{url}' PUBLICATION every WITH (create_slot = false)"
        ));

        world.write("in/c.csv", "id,v\n1,c\n2,c\n");
        load(&url, "--table s.t --mode upsert --key id").changed([1, 1, 0]);
        load(&url, "--table s.u").failed(&["publication every", "allow_published"]);
        for way in ["--truncate --replace-strategy swap", "--recreate"] {
            load(&url, &format!("--table s.t --mode upsert --key id {way}")).failed(&["publication"]);
        }
        load(&url, "--table s.t --mode upsert --key id --truncate").succeeded();
        world.sql("INSERT INTO {mark} VALUES (1)");
        let started = Instant::now();
        while subscriber.sql("SELECT * FROM {mark}").is_empty()
            || subscriber.sql("SELECT * FROM {t} ORDER BY id") != ["1|c", "2|c"]
        {
            assert!(started.elapsed() < Duration::from_secs(60), "the subscriber has halted");
            std::thread::sleep(Duration::from_millis(50));
        }
        load(&format!("{url}?allow_published=true"), "--table s.u").succeeded();
        world.models("u: {}");
        world.run("drop u --yes").succeeded();
        subscriber.sql(&format!("DROP SUBSCRIPTION {slot}"));
    }
}

fn a_certificate_of_version_1_is_checked_as_psql_does(world: &World) {
    let (url, folder) = (world.store.url().replace("127.0.0.1", "localhost"), variable("ASHORE_TEST_CERTIFICATES"));
    let query = |url: &str, options: &str| world.run(&format!("query {url}?{options} TABLE/**/pg_am"));
    query(&url, "sslmode=require").succeeded();
    query(&url, &format!("sslmode=verify-full&sslrootcert={folder}/ca.crt")).succeeded();
    query(&url, &format!("sslmode=verify-ca&sslrootcert={folder}/other-ca.crt")).failed(&["certificate"]);
    query(&world.store.url(), &format!("sslmode=verify-full&sslrootcert={folder}/ca.crt")).failed(&["certificate"]);
}
