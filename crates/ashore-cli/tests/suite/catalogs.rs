//! Iceberg's external catalogs, and the ways to sign in to them and to their stores.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use ashore_conformance::{Ran, World};
use ashore_core::fault;

use crate::Cases;
use crate::in_lakes::load;
use crate::lakes::{data_files, python, rest_catalog};

pub fn rest() -> Cases {
    cases![a_schema_with_dots_is_a_nested_namespace, a_managed_catalog_chooses_the_location_and_vends_the_keys,]
}

pub fn glue() -> Cases {
    cases![glue_has_the_table_and_its_columns, a_rival_s_commit_in_glue_is_merged_with,]
}

pub fn profiles() -> Cases {
    cases![a_profile_gives_the_keys_and_the_endpoint,]
}

pub fn one_lake() -> Cases {
    cases![one_lake_gets_no_batch_delete,]
}

fn a_schema_with_dots_is_a_nested_namespace(world: &World) {
    world.write("in/a.csv", "id\n1\n");
    python(world, "lake.catalog.create_namespace(('one.level',))");
    for (schema, levels) in [("a.b.c", "'a', 'b', 'c'"), ("one.level", "'one.level'")] {
        world.run(&format!("load in URL --schema {schema} --table t")).changed([1, 0, 0]);
        assert_eq!(python(world, &format!("print(len(lake.read(({levels}, 't'))))")), ["1"]);
    }
}

fn a_managed_catalog_chooses_the_location_and_vends_the_keys(world: &World) {
    let bucket = format!("test-{:x}", fastrand::u64(..));
    python(world, &format!("import boto3; boto3.client('s3').create_bucket(Bucket='{bucket}')"));
    let url = format!(
        "iceberg:lake?catalog={}&warehouse=s3://{bucket}&signing_name=s3tables&signing_region=eu-north-1",
        rest_catalog()
    );
    let run = |command: &str| world.run_with("URL", &url, command);
    world.target("schema: x.y-z, write_mode: upsert, keys: id, partition_columns: p, on_bad_row: reject");
    world.write("in/a.csv", "id,p\n1,a\n2,b\n,c\n");
    run("plan").succeeded();
    let mut command = world.command(&format!("load in {url} --table s.t"));
    command.env("AWS_SECRET_ACCESS_KEY", "wrong");
    world.spawn(command).wait().failed(&["signature"]);
    run("run").changed([2, 0, 0]);
    world.write("in/b.csv", "id,p\n2,c\n");
    let ran = run("run").changed([0, 1, 0]);
    assert!(!format!("{ran:?}").contains("vended-secret"));
    let code = format!(
        "
        from pyiceberg.catalog.rest import RestCatalog
        catalog = RestCatalog('managed', uri=lake.parameters['catalog'], token='open', warehouse='s3://{bucket}')
        table = catalog.load_table(('x', 'y-z', 't'))
        print('/managed/' in table.location(), table.scan().to_arrow().sort_by('id').to_pydict())
        print(len(catalog.load_table(('x', 'y-z', 't__rejects')).scan().to_arrow()))"
    );
    assert_eq!(python(world, &code), ["True {'id': [1, 2], 'p': ['a', 'c']}", "1"]);
}

fn glue_has_the_table_and_its_columns(world: &World) {
    let described = "
        import boto3
        table = boto3.client('glue').get_table(DatabaseName='s', Name='t')['Table']
        print(table['Parameters']['table_type'], *(f\"{it['Name']}:{it['Type']}\" for it in table['StorageDescriptor']['Columns']))";
    world.target("write_mode: upsert, keys: id");
    load(world, "id\n1\n").changed([1, 0, 0]);
    load(world, "id,at\n1,2025-01-01 08:00\n").changed([0, 1, 0]);
    assert_eq!(python(world, described), ["ICEBERG id:bigint at:timestamp"]);
    world.run("maintain --retain 0s --force").succeeded();
    world.expect(&["1|2025-01-01 08:00:00"]);
    world.run("load in URL --table s.Mixed").failed(&["lower-case"]);
    world.run("drop t --yes").succeeded();
    assert!(world.tables().is_empty() && data_files(world).is_empty());
}

fn a_rival_s_commit_in_glue_is_merged_with(world: &World) {
    world.set_up("CREATE TABLE {t} (id bigint, v text); INSERT INTO {t} VALUES (1, 'theirs')");
    world.target("write_mode: upsert, keys: id");
    world.write("in/a.csv", "id,v\n1,a\n2,a\n");
    let paused = world.pause_at(fault::PREPARED, "run");
    world.sql("INSERT INTO {t} VALUES (2, 'theirs'), (3, 'theirs')");
    paused.resume().changed([0, 2, 0]);
    world.expect(&["1|a", "2|a", "3|theirs"]);
}

fn a_profile_gives_the_keys_and_the_endpoint(world: &World) {
    let (_, endpoint) = world.store.variables().into_iter().find(|(name, _)| name == "AWS_ENDPOINT_URL").unwrap();
    let keys = r#"{"Version": 1, "AccessKeyId": "vended", "SecretAccessKey": "hunter2"}"#;
    world.write("keys.json", keys);
    let settings = format!("region = us-east-1\nendpoint_url = {endpoint}");
    let config = format!(
        "[default]\n{settings}\n[profile other]\n{settings}\n[profile process]\n{settings}\ncredential_process = cat keys.json\n\
         [profile empty]\n{settings}\n"
    );
    world.write("home/.aws/config", config);
    let pair = |id| format!("aws_access_key_id = {id}\naws_secret_access_key = hunter2");
    world.write("home/.aws/credentials", format!("[default]\n{}\n[other]\n{}\n", pair("vended"), pair("other")));
    world.write("in/a.csv", "id\n1\n");
    // Only the key `vended` reaches a folder of this name.
    let url = format!("{}/managed/lake", world.store.url());
    let run = |profile: Option<&str>, table: &str| -> Ran {
        let mut command = world.command(&format!("load in {url} --table {table} --json"));
        for (name, _) in world.store.variables() {
            command.env_remove(name);
        }
        // Should the profile be passed over, the search for a machine's role ends at the mock.
        command.env("HOME", world.path("home")).env("AWS_METADATA_ENDPOINT", &endpoint);
        command.env("AWS_EC2_METADATA_DISABLED", "true").envs(profile.map(|name| ("AWS_PROFILE", name)));
        let ran = world.spawn(command).wait();
        assert!(!format!("{ran:?}").contains("hunter2"));
        ran
    };
    run(None, "t").changed([1, 0, 0]);
    run(Some("process"), "u").changed([1, 0, 0]);
    run(Some("other"), "v").failed(&["403"]);
    run(Some("empty"), "v").failed(&["profile empty"]);
}

/// A proxy to `server` that ends a connection at a batch request. Gives its own address.
fn without_batches(server: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let relay = move |client: TcpStream| -> std::io::Result<()> {
        let mut upstream = TcpStream::connect(&server)?;
        let (mut replies, mut back) = (upstream.try_clone()?, client.try_clone()?);
        std::thread::spawn(move || std::io::copy(&mut replies, &mut back));
        let mut requests = BufReader::new(&client);
        while let bytes @ [_, ..] = &requests.fill_buf()?.to_vec()[..]
            && !String::from_utf8_lossy(bytes).contains("comp=batch")
        {
            upstream.write_all(bytes)?;
            requests.consume(bytes.len());
        }
        client.shutdown(std::net::Shutdown::Both)
    };
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let relay = relay.clone();
            std::thread::spawn(move || relay(client));
        }
    });
    address
}

fn one_lake_gets_no_batch_delete(world: &World) {
    let (_, endpoint) = world.store.variables().into_iter().find(|(name, _)| name == "AZURE_STORAGE_ENDPOINT").unwrap();
    let server = endpoint.split('/').nth(2).unwrap();
    let proxy = endpoint.replace(server, &without_batches(server.to_owned()));
    let run = |arguments: &str, is_fabric: &str| {
        let mut command = world.command(&format!("{arguments} --json"));
        command.env("AZURE_STORAGE_ENDPOINT", &proxy).env("AZURE_USE_FABRIC_ENDPOINT", is_fabric);
        world.spawn(command).wait()
    };
    world.target("write_mode: upsert, keys: id, partition_columns: p");
    load(world, "id,p,v\n1,a b%,1\n").changed([1, 0, 0]);
    load(world, "id,p,v\n1,a b%,2\n").changed([0, 1, 0]);
    assert_ne!(run("maintain --retain 0s --force", "false").status, Some(0));
    assert_eq!(data_files(world).len(), 2);
    run("maintain --retain 0s --force", "true").succeeded();
    assert_eq!(data_files(world).len(), 1);
    world.expect(&["1|a b%|2"]);
}
