//! Secrets and the values of rows stay where they are, and text stays text.

use ashore_conformance::World;

use crate::Cases;

pub fn all() -> Cases {
    cases![
        a_variable_in_sql_shows_nowhere,
        a_row_s_values_stay_out_of_the_ledger_and_the_report,
        text_is_neither_a_formula_nor_a_command,
    ]
}

/// The ledger and the report.
fn kept(world: &World) -> String {
    world.run_with("PII_SALT", SALT, "report --output report.html").succeeded();
    let ledger = world.store.tables().into_iter().filter(|table| table.starts_with("z_ashore"));
    let rows = ledger.flat_map(|table| world.sql(&format!("SELECT * FROM {{{table}}}")));
    rows.collect::<String>() + &std::fs::read_to_string(world.path("report.html")).unwrap()
}

const SALT: &str = "Pepper4711";

fn a_variable_in_sql_shows_nowhere(world: &World) {
    world.models(
        "t: {source: {query: \"SELECT '${PII_SALT}' AS v\"}, target: {truncate_table: true}},
         bad: {source: {query: 'SELECT ${PII_SALT} AS v'}, target: {truncate_table: true}},
         hook: {before: 'SELECT ${PII_SALT}'}, view: {materialization: view, source: {query: 'SELECT ${PII_SALT} AS v'}},
         computed: {transform: {additional_columns: [{column: n, expression: \"cast(id || '${PII_SALT}' as bigint)\"}]}}",
    );
    world.write("in/a.csv", "id\n1\n");
    for command in ["check", "plan", "plan -v", "run", "run -v", "status"] {
        let ran = world.run_with("PII_SALT", SALT, command);
        assert!(!(ran.stdout.clone() + &ran.stderr).contains(&SALT[1..]), "{ran:#?}");
    }
    world.expect(&[SALT]);
    assert!(!kept(world).contains(&SALT[1..]));
}

fn a_row_s_values_stay_out_of_the_ledger_and_the_report(world: &World) {
    const CARD: &str = "4111111111111111";
    world.transform("drop_columns: card", "");
    world.write("in/a.csv", format!("id,card\n1,5\n2,{CARD},extra\n"));
    let ran = world.run("run").failed(&["a.csv, line 3"]);
    assert!(!(ran.stdout + &ran.stderr).contains(CARD));
    world.set_up("CREATE TABLE {t} (id bigint UNIQUE)");
    for rows in [format!("x{CARD},1"), format!("{CARD},1\n{CARD},1")] {
        world.write("in/a.csv", format!("id,card\n{rows}\n"));
        world.run("run").failed(&["a.csv"]);
    }
    world.transform("drop_columns: card", "on_bad_row: reject");
    world.run("run").changed([1, 0, 0]);
    let kept = kept(world);
    assert!(!kept.contains(CARD) && kept.contains("a.csv, line 2") && kept.contains("1 rejected row"), "{kept}");
}

fn text_is_neither_a_formula_nor_a_command(world: &World) {
    let query = |flags: &str| {
        let mut command = world.command(&format!("query URL --format csv {flags}"));
        command.arg("SELECT '=1+1' AS \"@a\", '-2' AS b, -2 AS c");
        world.spawn(command).wait().succeeded().stdout
    };
    assert_eq!([query(""), query("--exact")], ["'@a,b,c\n'=1+1,-2,-2\n", "@a,b,c\n=1+1,-2,-2\n"]);
    world.write("in/a\x1b[2J.csv", "id,v\n1,a\n2,b,c\n");
    for flags in ["", "--plan", "-v"] {
        let ran = world.spawn(world.command(&format!("load in URL --table s.t {flags}"))).wait();
        let said = ran.stdout + &ran.stderr;
        assert!(!said.contains('\x1b') && said.contains("[2J.csv"), "{said}");
    }
}
