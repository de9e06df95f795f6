//! Variables that are not set, and secrets from vaults.

use ashore_conformance::World;

use crate::Cases;
use crate::apis::mock::{Mock, ok, reply};
use crate::lakes::python;

pub fn all() -> Cases {
    cases![an_unset_variable_stops_only_the_models_that_use_it, a_secret_comes_from_key_vault,]
}

pub fn in_aws() -> Cases {
    cases![a_secret_comes_from_secrets_manager,]
}

fn an_unset_variable_stops_only_the_models_that_use_it(world: &World) {
    world.write("in/a.csv", "id\n1\n");
    world.app("CREATE TABLE u (id integer); INSERT INTO u VALUES (2)");
    world.write(
        "ashore.yaml",
        "connections: {main: {url: '${URL}'}, app: {url: '${APP}'}, other: {type: postgres, host: h, port: '${PORT}'}}
defaults: {target: {connection: main, schema: s, truncate_table: true}}
models:
  t: {source: {path: in}}
  raw: {source: {connection: app, table: u}}
  mart: {source: {query: \"SELECT * FROM {{ ref('raw') }}\"}}
  away: {source: {path: in}, target: {connection: other}}
",
    );
    world.run("check").refused(&["APP is not set", "PORT is not set"]);
    world.run("run").failed(&["raw:", "APP is not set", "its upstream raw has failed"]);
    world.expect_ids("1");
    world.run("run raw").refused(&["APP is not set"]);
    world.run_with("APP", "sqlite:app.db", "run raw").changed([1, 0, 0]);
    world.run("run mart").changed([1, 0, 0]);
    world.run("status t mart --check").succeeded();
    for command in ["env list", "gc", "maintain away", "drop away --yes", "query other SELECT"] {
        world.run(command).refused(&["PORT is not set"]);
    }
    assert!(!world.path("unknown").exists());
}

fn expect_secret(world: &World, run: impl Fn(&str) -> ashore_conformance::Ran, [found, missing]: [&str; 2]) {
    let model = |name, secret| {
        format!("{name}: {{transform: {{additional_columns: {{column: v, expression: \"'${{{secret}}}'\"}}}}}}")
    };
    world.models(&format!("{}, {}", model("t", found), model("u", missing)));
    world.write("in/a.csv", "id\n1\n");
    for command in ["plan t -v", "run -v"] {
        let ran = run(command);
        assert!(!(ran.stdout + &ran.stderr).contains("hunter"));
    }
    world.expect(&["1|hunter22"]);
    run("run u").refused(&["cannot read the secret"]);
}

fn a_secret_comes_from_key_vault(world: &World) {
    let vault = Mock::start(|request| match (request.path(), request.header("authorization")) {
        ("/tenant/oauth2/v2.0/token", _) if request.body.contains("vault%2Eazure%2Enet") => {
            ok(r#"{"access_token": "pass"}"#)
        }
        ("/secrets/db-password", "Bearer pass") => ok(r#"{"value": "hunter22"}"#),
        _ => reply(404, r#"{"error": {"message": "it was not found"}}"#),
    });
    let run = |arguments: &str| {
        let mut command = world.command(&format!("{arguments} --json"));
        command.env("AZURE_AUTHORITY_HOST", &vault.url).env("AZURE_TENANT_ID", "tenant");
        command.env("AZURE_CLIENT_ID", "dummy").env("AZURE_CLIENT_SECRET", "dummy-secret");
        world.spawn(command).wait()
    };
    expect_secret(world, run, [&format!("azure:{}/db-password", vault.url), &format!("azure:{}/other", vault.url)]);
    // Each of the three commands has asked once for each secret, and for its token.
    assert_eq!(vault.requests().len(), 12);
}

fn a_secret_comes_from_secrets_manager(world: &World) {
    let name = format!("app/{:x}", fastrand::u64(..));
    let create = format!("create_secret(Name='{name}', SecretString='{{\"password\": \"hunter22\"}}')");
    python(world, &format!("import boto3; boto3.client('secretsmanager').{create}"));
    expect_secret(world, |command| world.run(command), [&format!("aws:{name}#password"), &format!("aws:{name}#user")]);
}
