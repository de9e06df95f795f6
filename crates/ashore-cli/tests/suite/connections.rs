//! Reaching Postgres: passwords, TLS, and servers that are not there.

use std::net::TcpListener;

use ashore_conformance::{Ran, World};

use crate::Cases;
use crate::subjects::variable;

pub fn all() -> Cases {
    cases![
        a_wrong_password_is_named_and_never_shown,
        a_dead_or_silent_server_is_named,
        each_sslmode_checks_what_it_should,
        a_client_certificate_logs_in,
        a_connection_may_be_given_in_parts,
        libpq_s_files_and_variables_are_read,
        tls_is_dropped_where_it_is_preferred_and_rejected,
        the_password_is_nowhere_in_the_output_or_the_ledger,
    ]
}

/// The password, and `HOST:PORT/DATABASE`.
fn parts(world: &World) -> (String, String) {
    let url = world.store.url();
    let (start, address) = url.rsplit_once('@').unwrap();
    (start.rsplit_once(':').unwrap().1.to_owned(), address.to_owned())
}

fn hides(ran: &Ran, secret: &str) {
    assert!(!ran.stdout.contains(secret) && !ran.stderr.contains(secret), "{ran:#?}");
}

fn load(world: &World, url: &str) -> Ran {
    world.write("a.csv", "id\n1\n");
    world.run(&format!("load a.csv {url} --table s.t --reload"))
}

fn a_wrong_password_is_named_and_never_shown(world: &World) {
    let address = parts(world).1;
    let ran = load(world, &format!("postgres://ashore:hunter2@{address}"))
        .failed(&["password authentication failed", &address]);
    hides(&ran, "hunter2");
    assert!(world.store.tables().is_empty());
}

fn a_dead_or_silent_server_is_named(world: &World) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let url = format!("postgres://ashore:hunter2@{address}/db?connect_timeout=1");
    hides(&load(world, &url).failed(&[&address, "no answer"]), "hunter2");
    drop(listener);
    hides(&load(world, &url).failed(&["cannot connect to Postgres", &address]), "hunter2");
}

fn each_sslmode_checks_what_it_should(world: &World) {
    let (by_address, folder) = (world.store.url(), variable("ASHORE_TEST_CERTIFICATES"));
    let by_name = by_address.replace("127.0.0.1", "localhost");
    for (url, options, encrypted) in [
        (&by_address, "sslmode=disable".to_owned(), Some(false)),
        (&by_address, String::new(), Some(true)),
        (&by_address, "sslmode=require".to_owned(), Some(true)),
        (&by_address, format!("sslmode=require&sslrootcert={folder}/other-ca.crt"), None),
        (&by_address, format!("sslmode=verify-ca&sslrootcert={folder}/ca.crt"), Some(true)),
        (&by_address, format!("sslmode=verify-full&sslrootcert={folder}/ca.crt"), None),
        (&by_name, format!("sslmode=verify-full&sslrootcert={folder}/ca.crt"), Some(true)),
        (&by_name, format!("sslmode=verify-full&sslrootcert={folder}/other-ca.crt"), None),
        (&by_name, "sslmode=verify-full".to_owned(), None),
    ] {
        let mut command = world.command(&format!("query {url}?{options} --format csv"));
        command.arg("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()");
        match (world.spawn(command).wait(), encrypted) {
            (ran, Some(encrypted)) => assert_eq!(ran.succeeded().stdout, format!("ssl\n{encrypted}\n"), "{options}"),
            (ran, None) => drop(ran.failed(&["certificate"])),
        }
    }
}

fn a_client_certificate_logs_in(world: &World) {
    world.sql("DO 'BEGIN CREATE ROLE by_certificate LOGIN SUPERUSER; EXCEPTION WHEN duplicate_object THEN END'");
    let (url, folder) = (format!("postgres://by_certificate@{}", parts(world).1), variable("ASHORE_TEST_CERTIFICATES"));
    load(world, &url).failed(&["certificate"]);
    load(world, &format!("{url}?sslcert={folder}/client.crt&sslkey={folder}/client.key")).changed([1, 0, 0]);
}

fn libpq_s_files_and_variables_are_read(world: &World) {
    let ((password, address), folder) = (parts(world), variable("ASHORE_TEST_CERTIFICATES"));
    let query = |options: &str| {
        let mut command = world.command(&format!("query postgres://ashore@{address}?{options} --format csv"));
        command.arg("SHOW work_mem").env("HOME", world.path("")).env("PGOPTIONS", "-c work_mem=7MB");
        world.spawn(command).wait()
    };
    world.write(".pgpass", format!("other:*:*:*:wrong\n127.0.0.1:*:*:ashore:{password}\n"));
    std::fs::set_permissions(world.path(".pgpass"), std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
    assert_eq!(query("pgbouncer=true&sslmode=require").succeeded().stdout, "work_mem\n7MB\n");
    world.write(".postgresql/root.crt", std::fs::read(format!("{folder}/other-ca.crt")).unwrap());
    query("sslmode=require").failed(&["certificate"]);
    world.write(".postgresql/root.crt", std::fs::read(format!("{folder}/ca.crt")).unwrap());
    query("sslmode=verify-ca").succeeded();
}

fn tls_is_dropped_where_it_is_preferred_and_rejected(world: &World) {
    world.sql("CREATE ROLE without_tls LOGIN SUPERUSER PASSWORD 'plain'");
    let url = format!("postgres://without_tls:plain@{}", parts(world).1);
    let runs = [load(world, &format!("{url}?sslmode=require")), world.run(&format!("query {url} TABLE/**/pg_am"))];
    world.sql("DROP ROLE without_tls");
    assert_eq!(runs.map(|ran| ran.status), [Some(1), Some(0)]);
}

fn a_connection_may_be_given_in_parts(world: &World) {
    let (password, address) = parts(world);
    let (port, database) = address.split_once(':').unwrap().1.split_once('/').unwrap();
    world.write("secret", password + "\n");
    world.write("a.csv", "id\n1\n");
    let connection = format!(
        "type: Postgres, host: 127.0.0.1, port: {port}, database: {database}, username: ashore, password: '${{file:secret}}'"
    );
    let models = "t: {source: {path: a.csv}, target: {connection: main}}, u: {source: {path: a.csv}, target: {dsn_env_var: URL}}";
    world.write("ashore.yaml", format!("connections: {{main: {{{connection}}}}}\nmodels: {{{models}}}"));
    assert_eq!(world.run("run").changed([1, 0, 0]).json()["models"][0]["table"], "public.t");
    assert_eq!(world.tables(), ["public.t", "public.u"]);
}

fn the_password_is_nowhere_in_the_output_or_the_ledger(world: &World) {
    let password = parts(world).0;
    world.target("staging: {keep_after_apply: true}");
    world.write("in/a.csv", "id\n1\n");
    for arguments in [
        "plan",
        "run",
        "check",
        "gc",
        "run URL",
        "load URL URL --table t",
        "load in URL URL",
        "load in URL --table t --mode URL",
        "URL",
    ] {
        hides(&world.run(arguments), &password);
    }
    for table in world.store.tables() {
        assert!(!world.sql(&format!("SELECT * FROM {{{table}}}")).concat().contains(&password));
    }
}
