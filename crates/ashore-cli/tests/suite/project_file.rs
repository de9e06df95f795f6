//! Reading project files.

use ashore_conformance::World;

use crate::Cases;

pub fn all() -> Cases {
    cases![
        one_pass_reports_every_mistake_at_its_line,
        a_quoted_line_shows_no_secret,
        a_connection_s_password_is_masked_in_sql_under_any_name,
        auth_type_takes_its_default_and_any_case,
        a_run_s_suffix_does_not_make_one_table_of_two,
        json_includes_anchors_and_variables_work_together,
        hostile_files_are_refused_quickly,
    ]
}

const MISTAKES: &str = "\
connections:
  main: {url: 'sqlite:x.db'}
  other: {url: '${NOT_SET}'}
defaults:
  target: {connection: main, shema: s}
models:
  orders:
    source: {path: in, min_age: soon}
    target:
      loadtype: overwrite
      write_mode: UPSERT
  items:
    target:
      connection: mian
      truncate_table: true
      recreate_table: true
      staging: {write_mode: recreate_partition}
      columns:
        - {name: id, type: 'int; drop table x'}
      indexes: [{columns: [nope]}]
  orders: {}
";

fn one_pass_reports_every_mistake_at_its_line(world: &World) {
    world.write("ashore.yaml", MISTAKES);
    insta::assert_snapshot!("mistakes", world.run("check").refused(&[]).stderr);
    let errors = &world.run("run").refused(&[]).json()["errors"];
    assert_eq!((&errors[1]["place"]["line"], &errors[1]["message"]), (&5.into(), &"unknown key `shema`".into()));
    assert!(!world.path("x.db").exists());
}

fn a_quoted_line_shows_no_secret(world: &World) {
    for connection in [
        "{url: 'postgres://ann:hunter2@127.0.0.1/app', colour: red}",
        "{url: 'postgress://ann:hunter2@127.0.0.1/app'}",
        "{type: postgres, password: hunter2, prot: 5}",
        "{type: postgres, pasword: hunter2}",
        "{type: postgres, pasword: hunter2: x}",
        "{type: postgres, password: ab,hunter2}",
        "{url: postgres://ann:ab,hunter2@127.0.0.1/app}",
        "{type: postgres, password: 'ab${hunter2}'}",
        "{type: postgres, port: '${SECRET}'}",
        "{url: \"postgres://ann:hunter2@127.0.0.1/app\" oops}",
        "{type: postgres, password: \"hunter2\" oops}",
        "postgres://ann:hunter2@127.0.0.1/app",
    ] {
        world.write("ashore.yaml", format!("connections:\n  main: {connection}\n"));
        let ran = world.run_with("SECRET", "hunter2", "check").refused(&["ashore.yaml:2:"]);
        assert!(!ran.stderr.contains("hunter2") && !ran.stdout.contains("hunter2"), "{ran:#?}");
    }
    for value in ["- hunter2", "\"hunter2\" x"] {
        world
            .write("ashore.yaml", format!("connections:\n  main:\n    type: postgres\n    password:\n      {value}\n"));
        let ran = world.run("check").refused(&["ashore.yaml:5:"]);
        assert!(!format!("{ran:?}").contains("hunter2"), "{ran:#?}");
    }
}

fn a_connection_s_password_is_masked_in_sql_under_any_name(world: &World) {
    world.write("in/a.csv", "id\n1\n");
    for (other, value) in [
        ("type: postgres, host: 127.0.0.1, database: d, password: '${PW}'", "hunter2"),
        ("url: 'postgres://u:${PW}@127.0.0.1/d'", "hunter2"),
        ("url: 'postgres://${PW_OWNER:-u}:${PW}@127.0.0.1/d'", "hunter2"),
        ("url: 'adbc:driver.so?uri=${PW}'", "hunter2"),
        ("url: '${PW}'", "postgres://u:hunter2@127.0.0.1/d"),
    ] {
        let model = "t: {source: {path: in}, target: {connection: main}, before: [\"select '${PW}'\"]}";
        world.write(
            "ashore.yaml",
            format!("connections: {{main: {{url: '${{URL}}'}}, other: {{{other}}}}}\nmodels: {{{model}}}"),
        );
        let shown = format!("{:?}", world.run_with("PW", value, "plan").succeeded());
        assert!(!shown.contains("hunter2") && shown.contains("select '***'"), "{shown}");
    }
}

fn auth_type_takes_its_default_and_any_case(world: &World) {
    let check = |keys: &str| {
        let model = "t: {source: {path: in}, target: {connection: main}}";
        world.write(
            "ashore.yaml",
            format!("connections: {{main: {{host: 127.0.0.1, database: d, {keys}}}}}\nmodels: {{{model}}}"),
        );
        world.run("check")
    };
    check("type: postgres, username: u, auth_type: Password").succeeded();
    check("type: mssql, auth_type: ACCESS_TOKEN, token: x").succeeded();
    check("type: postgres, auth_type: access_token").refused(&["only SQL Server"]);
}

fn a_run_s_suffix_does_not_make_one_table_of_two(world: &World) {
    world.write("in/a.csv", "id\n1\n");
    world.models("a: {target: {name: t, suffix: v1}}, b: {target: {name: t, suffix: v2}}");
    world.run("run a --table-suffix pr").refused(&["one table of s.t_v1", "s.t_v2"]);
    world.run("run").succeeded();
    assert_eq!(world.tables(), ["s.t_v1", "s.t_v2"]);
}

fn json_includes_anchors_and_variables_work_together(world: &World) {
    let defaults = r#""defaults": {"target": {"connection": "main", "schema": "${SCHEMA:-s}"}}"#;
    world.write("ashore.json", format!("{{\n\t\"include\": [\"models/*.yaml\"],\n\t{defaults},\n\t\"connections\": {{\"main\": {{\"url\": \"${{URL}}\"}}}}\n}}"));
    world.write(
        "models/a.yaml",
        "include: ../ashore.json\nmodels:\n  t: &base\n    source: {path: a.csv}\n  u: {<<: *base, target: {dsn_env_var: URL, name: '${NAME}'}}\n",
    );
    world.write("models/a.csv", "id\n1\n");
    // A variable's value is never parsed as YAML.
    world.run_with("NAME", "v: [1", "run").changed([1, 0, 0]);
    assert_eq!(world.tables(), ["s.t", "s.v: [1"]);
    world.expect_query("SELECT DISTINCT path FROM {z_ashore.files}", &["models/a.csv"]);

    world.write("models/b.yaml", "models:\n  t: {source: {path: a.csv}}\n");
    world.run_with("NAME", "v", "check").refused(&["already defined in models/a.yaml", "models/b.yaml:2:3"]);
}

fn hostile_files_are_refused_quickly(world: &World) {
    let laughs =
        (1..30).fold("a0: &a0 [x]\n".to_owned(), |text, n| format!("{text}a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1));
    for (text, error) in [
        (laughs, "16 MiB"),
        ("- ".repeat(200) + "x", "128 levels"),
        ("a: &a [*a]".to_owned(), "refers to itself"),
        ("models: {}\n---\nmodels: {}".to_owned(), "more than one"),
        ("models: [".to_owned(), "not valid YAML"),
        (String::new(), "expected keys"),
    ] {
        world.write("ashore.yaml", text);
        world.run("check").refused(&[error]);
    }
}
