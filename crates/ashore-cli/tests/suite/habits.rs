//! Logs, variables, completions and the references that are made from the code.

use ashore_conformance::World;
use serde_json::Value;

use crate::Cases;

pub fn all() -> Cases {
    cases![
        the_log_can_be_json_verbose_or_quiet,
        an_env_file_sets_what_is_not_set,
        a_check_can_connect_and_writes_nothing,
        colour_needs_a_terminal_and_no_no_color,
    ]
}

pub fn once() -> Cases {
    cases![
        the_manual_s_references_are_those_of_the_code,
        each_example_is_a_command_that_parses,
        a_shell_gets_its_completions,
    ]
}

fn text(world: &World, arguments: &str) -> String {
    world.spawn(world.command(arguments)).wait().succeeded().stdout
}

fn the_log_can_be_json_verbose_or_quiet(world: &World) {
    world.models("t: {state: false}, bad: {source: {path: none.csv}}");
    world.write("in/a.csv", "id;v\n1;\"a\nb\"\n");
    let levels = |flags: &str| {
        let ran = world.run(&format!("run --log-format json {flags}"));
        let lines = ran.stderr.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let lines = lines.inspect(|line| assert!(line["time"].is_string() && line["message"].is_string()));
        Vec::from_iter(lines.map(|line| line["level"].as_str().unwrap().to_owned())).join(" ")
    };
    assert_eq!(levels("t"), "note info");
    assert_eq!(levels("t -v").replace("debug ", "").replace(" debug", ""), "note info");
    world.run("run t -v").said(&["INSERT INTO", "COMMIT"]);
    assert_eq!([levels("-q"), levels("--bogus"), levels("none")], ["error"; 3]);
    let quiet = world.spawn(world.command("run t -q")).wait().succeeded();
    assert_eq!(quiet.stdout + &quiet.stderr, "");
}

fn an_env_file_sets_what_is_not_set(world: &World) {
    world.write("etl/ashore.yaml", "models: {t: {source: {path: '${FILES}'}, target: {dsn_env_var: URL, schema: s}}}");
    world.write("etl/.env", "# Local settings\nURL=sqlite:other.db\nexport FILES='../in'\nTABLE_SUFFIX=mine\n");
    world.write("in/a.csv", "id\n1\n");
    world.run("run -p etl").succeeded();
    world.expect_query("SELECT id FROM {t_mine}", &["1"]);
    world.write("etl/.env", "PASSWORD hunter2\n");
    let ran = world.run("run -p etl/ashore.yaml").refused(&[".env has a line"]);
    assert!(!format!("{ran:?}").contains("hunter2"));
}

fn a_check_can_connect_and_writes_nothing(world: &World) {
    let query = "select id from {{ ref(''t'') }}";
    world.models(&format!("t: {{source: {{connection: app, table: src}}}}, u: {{source: {{query: '{query}'}}}}"));
    world.app("CREATE TABLE other (id integer)");
    world.set_up("CREATE TABLE {mine} (id integer)");
    world.run("check").succeeded();
    world.run("check --connect").failed(&["t: the source", "src"]);
    world.app("CREATE TABLE src (id integer)");
    world.run("check --connect").succeeded();
    assert_eq!(world.store.tables(), ["s.mine"]);
    world.run_with("URL", "postgres://nobody@127.0.0.1:1/none", "check --connect").failed(&["t: the destination"]);
}

fn colour_needs_a_terminal_and_no_no_color(world: &World) {
    let on_terminal = |no_color: &str| {
        let mut command = std::process::Command::new(crate::subjects::variable("ASHORE_TEST_PYTHON"));
        command
            .args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])"])
            .arg(world.command("").get_program())
            .arg("run");
        command.current_dir(world.path("")).env("NO_COLOR", no_color).stdin(std::process::Stdio::null());
        world.spawn(command).wait().stdout
    };
    assert!(on_terminal("").starts_with("\x1b[31merror") && on_terminal("1").starts_with("error: "));
    assert!(world.run("run").stderr.starts_with("error: "));
}

fn the_manual_s_references_are_those_of_the_code(world: &World) {
    for (topic, page) in [("commands", "docs/reference/commands.md"), ("project", "docs/reference/keys.md")] {
        let (made, page) = (text(world, &format!("reference {topic}")), crate::in_checkout(page));
        if std::env::var("INSTA_UPDATE").is_ok_and(|when| when == "always") {
            std::fs::write(&page, &made).unwrap();
        }
        assert!(
            std::fs::read_to_string(&page).unwrap() == made,
            "{page:?} is out of date: test with INSTA_UPDATE=always"
        );
    }
}

fn each_example_is_a_command_that_parses(world: &World) {
    let reference = text(world, "reference commands");
    for section in reference.split("\n## ashore ").skip(1).filter(|section| !section.starts_with("env ")) {
        assert!(section.contains("```sh\nashore "), "{section}");
    }
    for example in reference.lines().filter_map(|line| line.strip_prefix("ashore ")) {
        let mut command = world.command("");
        for (at, part) in example.split('\'').enumerate() {
            command.args(if at % 2 == 1 { vec![part] } else { part.split_whitespace().collect() });
        }
        let ran = world.spawn(command).wait();
        assert!(!ran.stderr.contains("try '--help'"), "{example}: {ran:?}");
    }
    assert!(world.run("run --bogus").stderr.contains("try '--help'"));
}

fn a_shell_gets_its_completions(world: &World) {
    world.write("ashore.bash", text(world, "completions bash"));
    let mut bash = std::process::Command::new("bash");
    let script =
        ". ./ashore.bash; COMP_WORDS=(ashore promote --ro); COMP_CWORD=2; _ashore ashore --ro promote; echo $COMPREPLY";
    bash.current_dir(world.path("")).args(["-c", script]);
    assert_eq!(world.spawn(bash).wait().stdout, "--rollback\n");
}
