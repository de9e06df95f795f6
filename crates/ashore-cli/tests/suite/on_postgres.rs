//! What is particular to Postgres.

use ashore_conformance::World;
use ashore_core::fault;

use crate::Cases;

pub fn all() -> Cases {
    cases![
        an_empty_column_stays_text_where_it_cannot_be_changed_safely,
        every_reload_that_keeps_the_shape_keeps_all_of_it,
        a_swap_is_refused_when_it_would_lose_something,
        a_grant_made_during_a_swap_is_kept,
        triggers_views_and_partitions_get_their_rows,
        the_server_s_own_types_are_loaded_and_compared,
        a_domain_or_alias_is_as_exact_as_its_base_type,
        numerics_arrive_as_the_server_would_parse_them,
        a_nul_is_a_named_bad_row,
        what_only_the_server_refuses_is_traced_to_its_row,
        triggers_and_deferred_keys_refuse_rows_too,
        json_arrays_fill_array_columns_exactly,
        an_unchanged_row_is_not_rewritten,
        an_upsert_frees_a_unique_value_before_it_is_taken,
        staging_is_unlogged_unless_it_is_kept_or_logged,
        an_append_takes_no_exclusive_lock_and_leaves_none,
        an_interrupt_cancels_a_statement_that_waits,
        a_restored_database_keeps_its_state,
        no_cascade_is_reached_through_a_view_a_policy_or_an_heir,
        a_child_that_arrives_during_a_reload_keeps_its_row,
        a_table_with_deferred_keys_can_get_an_index,
        an_identity_column_is_inserted_and_never_updated,
        a_role_that_may_only_insert_can_append,
    ]
}

/// Everything about `s.t` that a reload might lose.
fn shape(world: &World) -> Vec<String> {
    world.sql(
        "SELECT relacl, relowner, reloptions, relreplident, obj_description(oid) FROM pg_class WHERE oid = 's.t'::regclass;
         SELECT attname, attacl, attidentity, attnotnull, col_description(attrelid, attnum), pg_get_serial_sequence('s.t', attname),
                (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = attrelid AND adnum = attnum)
         FROM pg_attribute WHERE attrelid = 's.t'::regclass AND attnum > 0 ORDER BY attnum;
         SELECT pg_get_indexdef(indexrelid), obj_description(indexrelid) FROM pg_index WHERE indrelid = 's.t'::regclass ORDER BY 1;
         SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 's.t'::regclass ORDER BY 1;
         SELECT relname FROM pg_class WHERE relnamespace = 's'::regnamespace ORDER BY 1",
    )
}

fn every_reload_that_keeps_the_shape_keeps_all_of_it(world: &World) {
    world.set_up(
        "CREATE TABLE {kinds} (v text PRIMARY KEY); INSERT INTO {kinds} VALUES ('v');
         CREATE TABLE {t} (id int UNIQUE CHECK (id > 0), v text REFERENCES {kinds}, n int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
                           m serial, d text NOT NULL DEFAULT 'x') WITH (fillfactor = 70);
         CREATE INDEX \"Odd Index\" ON {t} (lower(v)) INCLUDE (d) WHERE id > 1; COMMENT ON INDEX s.\"Odd Index\" IS 'odd';
         COMMENT ON TABLE {t} IS 'it''s kept'; COMMENT ON COLUMN {t}.v IS 'a column'; ALTER TABLE {t} REPLICA IDENTITY FULL;
         GRANT SELECT ON {t} TO PUBLIC; GRANT UPDATE (v) ON {t} TO pg_monitor WITH GRANT OPTION;
         ALTER DEFAULT PRIVILEGES IN SCHEMA s GRANT DELETE ON TABLES TO pg_signal_backend;
         INSERT INTO {t} (id) VALUES (9)",
    );
    let before = shape(world);
    world.write("in/a.csv", "id,v\n1,v\n");
    for (strategy, next) in ["from_staging", "truncate", "swap", "swap"].into_iter().zip(2..) {
        world.target(&format!("truncate_table: true, replace_strategy: {strategy}"));
        world.run("run").changed([1, 0, 1]);
        world.expect(&[&format!("1|v|{next}|{next}|x")]);
        assert_eq!(shape(world), before, "{strategy}");
    }
}

const TRIGGER: &str = "CREATE FUNCTION s.fill() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.v = coalesce(NEW.v, ''filled''); RETURN NEW; END';
                       CREATE TRIGGER filler BEFORE INSERT ON {t} FOR EACH ROW EXECUTE FUNCTION s.fill()";

fn a_swap_is_refused_when_it_would_lose_something(world: &World) {
    world.target("truncate_table: true, replace_strategy: swap");
    world.write("in/a.csv", "id\n1\n");
    for (addition, named) in [
        (TRIGGER, "trigger filler"),
        ("CREATE POLICY mine ON {t} USING (id > 0)", "policy mine"),
        ("CREATE TABLE {heir} () INHERITS ({t})", "s.heir"),
        (
            "CREATE TABLE {whole} (LIKE {t}) PARTITION BY LIST (id); ALTER TABLE {whole} ATTACH PARTITION {t} DEFAULT",
            "s.whole",
        ),
    ] {
        world.sql("DROP SCHEMA IF EXISTS s CASCADE");
        world.set_up(&format!("CREATE TABLE {{t}} (id int, v text); {addition}"));
        world.run("run").failed(&["cannot swap s.t", named]);
    }
}

fn a_grant_made_during_a_swap_is_kept(world: &World) {
    world.set_up("CREATE TABLE {t} (id int)");
    world.write("in/a.csv", "id\n1\n");
    let paused = world.pause_at(fault::WRITTEN, "load in URL --table s.t --truncate --replace-strategy swap");
    world.sql("GRANT SELECT ON {t} TO pg_monitor");
    paused.resume().changed([1, 0, 0]);
    world.expect_query("SELECT has_table_privilege('pg_monitor', 's.t', 'SELECT')", &["t"]);
}

fn triggers_views_and_partitions_get_their_rows(world: &World) {
    world.set_up(&format!(
        "CREATE TABLE {{t}} (id int, v text NOT NULL); {TRIGGER}; CREATE VIEW {{window}} AS SELECT * FROM {{t}}"
    ));
    world.write("in/a.csv", "id,v\n1,\n");
    for (name, reason) in [("t", "staged: the table has triggers"), ("window", "staged: the target is a view")] {
        world.target(&format!("name: {name}"));
        assert_eq!(world.route(""), reason);
        world.run("run").changed([1, 0, 0]);
    }
    world.expect(&["1|filled", "1|filled"]);

    world.sql(
        "CREATE TABLE {p} (id int, v text) PARTITION BY LIST (v);
         CREATE TABLE {p1} PARTITION OF {p} FOR VALUES IN ('a'); CREATE TABLE {p2} PARTITION OF {p} DEFAULT",
    );
    world.target("name: p, write_mode: upsert, keys: id");
    world.write("in/a.csv", "id,v\n1,x\n1,a\n");
    world.run("run").changed([1, 0, 0]);
    world.append("in/a.csv", "1,b\n");
    world.run("run").changed([0, 1, 0]);
    world.expect_query("SELECT tableoid::regclass, * FROM {p}", &["s.p2|1|b"]);
}

fn the_server_s_own_types_are_loaded_and_compared(world: &World) {
    world.set_up("CREATE TYPE s.mood AS ENUM ('ok', 'sad')");
    let plain = ["int", "s.mood", "char(3)", "bytea", "text", "uuid", "timestamptz", "real", "boolean"];
    let line = "1,ok,ab,\\x00ff,\"a\tb\\N\r\n\",01020304-0506-0708-090a-0b0c0d0e0f10,2025-01-01 01:00+01,0.1,yes";
    let stored = "1|ok|ab |\\x00ff|a\tb\\N\r\n|01020304-0506-0708-090a-0b0c0d0e0f10|2025-01-01 00:00:00+00|0.1|t";
    // With the second set of columns, the whole COPY is text.
    for (more, values, more_stored) in
        [(&[][..], "", ""), (&["inet", "int[]", "interval"], ",::1,\"{1,2}\",1 day", "|::1|{1,2}|1 day")]
    {
        let columns: Vec<_> =
            plain.iter().chain(more).enumerate().map(|(at, ty)| format!("{{name: c{at}, type: '{ty}'}}")).collect();
        let header: Vec<_> = (0..columns.len()).map(|at| format!("c{at}")).collect();
        world.target(&format!("write_mode: upsert, keys: c0, columns: [{}]", columns.join(", ")));
        world.write("in/a.csv", format!("{}\n{line}{values}\n", header.join(",")));
        world.run("run").changed([1, 0, 0]);
        world.run("run --reload").changed([0, 0, 0]);
        world.expect(&[&format!("{stored}{more_stored}")]);
        world.sql("DROP TABLE {t}");
    }
    world.target("columns: [{name: c0, type: no_such_type}]");
    world.run("run").failed(&["no type \"no_such_type\""]);
}

fn a_domain_or_alias_is_as_exact_as_its_base_type(world: &World) {
    world.set_up("CREATE DOMAIN s.money AS numeric(10,2); CREATE DOMAIN s.price AS s.money");
    for (ty, good, bad) in [
        ("s.price", "1.25", "1.005"),
        ("dec(5,2)", "1.25", "1.005"),
        ("money", "1.25", "1.005"),
        ("float(10)", "0.5", "16777217"),
        ("char", "a", "a "),
    ] {
        world.target(&format!(
            "write_mode: upsert, keys: [id, v], columns: [{{name: id, type: int}}, {{name: v, type: '{ty}'}}]"
        ));
        world.write("in/a.csv", format!("id,v\n1,{bad}\n"));
        world.run("run").failed(&["line 2", bad]);
        world.write("in/a.csv", format!("id,v\n1,{good}\n"));
        world.run("run").changed([1, 0, 0]);
        world.run("run --reload").changed([0, 0, 0]);
        world.append("in/a.csv", &format!("2,{bad}\n"));
        world.run("run").failed(&["line 3", bad]);
        world.sql("DROP TABLE {t}");
    }
}

fn numerics_arrive_as_the_server_would_parse_them(world: &World) {
    let mut random = fastrand::Rng::with_seed(7);
    let mut number = |whole: usize, fraction: usize| {
        let [whole, fraction] = [random.usize(1..=whole), random.usize(1..=fraction)].map(|count| {
            (0..count).map(|_| if random.u8(..3) == 0 { '0' } else { random.digit(10) }).collect::<String>()
        });
        format!("{}{whole}.{fraction}", if random.bool() { "-" } else { "" })
    };
    let lines = (0..3000)
        .map(|_| [number(60, 60), number(31, 7), number(15, 3)].map(|number| format!("{number},{number}")).join(","));
    world.write("in/a.csv", format!("a,ta,b,tb,c,tc\nNaN,NaN,0,0,1e2,1e2\n{}\n", lines.collect::<Vec<_>>().join("\n")));
    world.set_up("CREATE TABLE {t} (a numeric, ta text, b numeric(38,7), tb text, c numeric(18,3), tc text)");
    world.run("load in URL --table s.t").changed([3001, 0, 0]);
    world.expect_query(
        "SELECT * FROM {t} WHERE a::text <> ta::numeric::text OR b <> tb::numeric OR c <> tc::numeric",
        &[],
    );
}

fn a_nul_is_a_named_bad_row(world: &World) {
    for (name, text) in
        [("a.csv", "v\nfine\na\0b\n"), ("a.jsonl", "{\"v\": [\"\\\\u0000\"]}\n\n{\"v\": [\"\\u0000\"]}\n")]
    {
        world.write(name, text);
        world.run(&format!("load {name} URL --table s.t")).failed(&["line 3, column \"v\"", "NUL"]);
    }
}

fn an_upsert_frees_a_unique_value_before_it_is_taken(world: &World) {
    world.target("write_mode: upsert, keys: id");
    world.write("in/a.csv", "id,v\n1,a\n2,b\n");
    for rule in ["CREATE UNIQUE INDEX ON {t} (lower(v))", "ALTER TABLE {t} ADD EXCLUDE (v WITH =)"] {
        world.set_up(&format!(
            "DROP TABLE IF EXISTS {{t}}; CREATE TABLE {{t}} (id int PRIMARY KEY, v text); {rule}; INSERT INTO {{t}} VALUES (2, 'a')"
        ));
        world.run("run --reload").changed([1, 1, 0]);
        world.expect(&["1|a", "2|b"]);
    }
}

fn an_unchanged_row_is_not_rewritten(world: &World) {
    world.set_up("CREATE TABLE {t} (id int PRIMARY KEY, j json, n numeric)");
    world.target("write_mode: upsert, keys: id");
    world.write("in/a.csv", "id,j,n\n1,[1],1.0\n2,[2],2.0\n");
    world.run("run").changed([2, 0, 0]);
    let version = world.sql("SELECT xmin, ctid FROM {t} WHERE id = 1");
    world.write("in/a.csv", "id,j,n\n1,[1],1.0\n2,[2],2.00\n");
    world.run("run").changed([0, 1, 0]);
    assert_eq!(world.sql("SELECT xmin, ctid FROM {t} WHERE id = 1"), version);
}

fn staging_is_unlogged_unless_it_is_kept_or_logged(world: &World) {
    world.write("in/a.csv", "id\n1\n");
    for (staging, persistence) in [("always", "u"), ("{logged: true}", "p"), ("{keep_after_apply: true}", "p")] {
        world.target(&format!("staging: {staging}, indexes: [{{columns: id}}]"));
        let paused = world.pause_at(fault::WRITTEN, "run --reload");
        world.expect_query(
            "SELECT relpersistence, relhasindex FROM pg_class WHERE relname ~ '^t_stg_'",
            &[&format!("{persistence}|f")],
        );
        paused.resume().succeeded();
    }
}

const LOCKS: &str = "FROM pg_locks WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())";

fn an_append_takes_no_exclusive_lock_and_leaves_none(world: &World) {
    world.write("in/a.csv", "id\n1\n");
    world.run("load in URL --table s.t --staging always").changed([1, 0, 0]);
    world.expect_query(&format!("SELECT mode {LOCKS} AND locktype = 'advisory'"), &[]);
    let paused = world.pause_at(fault::PREPARED, "load in URL --table s.t --reload");
    world.expect_query(
        &format!("SELECT DISTINCT mode {LOCKS} AND locktype = 'relation'"),
        &["AccessShareLock", "RowExclusiveLock"],
    );
    paused.resume().changed([1, 0, 0]);
}

fn an_interrupt_cancels_a_statement_that_waits(world: &World) {
    world.target("write_mode: upsert, keys: id");
    world.write("in/a.csv", "id,v\n1,a\n");
    world.run("run").changed([1, 0, 0]);
    world.append("in/a.csv", "1,b\n");
    let blocker = world.store.connect();
    blocker.sql("BEGIN; LOCK s.t IN SHARE MODE");
    let running = world.start("run");
    let waits = |_| world.sql(&format!("SELECT pg_sleep(0.01); SELECT 1 {LOCKS} AND NOT granted")).len() > 1;
    assert!((0..6000).any(waits));
    running.signal("INT");
    running.wait().failed(&["interrupted"]);
    assert_eq!(world.tables(), ["s.t"]);
    world.expect(&["1|a"]);
}

fn a_restored_database_keeps_its_state(world: &World) {
    world.write("in/a.csv", "id\n1\n");
    world.run("load in URL --table s.t").changed([1, 0, 0]);

    let url = direct_url(world);
    let restore = "pg_dump --clean \"$0\" >dump.sql && psql -Xq -v ON_ERROR_STOP=1 \"$0\" -f dump.sql >/dev/null";
    assert!(
        std::process::Command::new("sh")
            .args(["-c", restore, &url])
            .current_dir(world.path(""))
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(world.run("load in URL --table s.t").skipped().stderr, "");
    world.sql("DROP TABLE {t}; CREATE TABLE {t} (id int)");
    world.run("load in URL --table s.t").changed([1, 0, 0]);
}

/// The URL of a role that is no superuser, and may use the schemas `s` and `z_ashore`.
fn plain_role(world: &World) -> (String, String) {
    let (role, url) = (format!("role_{:x}", fastrand::u64(..)), direct_url(world));
    world.set_up(&format!(
        "CREATE ROLE {role} LOGIN PASSWORD 'x'; CREATE SCHEMA z_ashore; GRANT ALL ON SCHEMA z_ashore TO {role}; \
         GRANT USAGE ON SCHEMA s TO {role}"
    ));
    (format!("postgres://{role}:x@{}", url.rsplit_once('@').unwrap().1), role)
}

fn direct_url(world: &World) -> String {
    let database = world.sql("SELECT current_database()").remove(0);
    format!("{}/{database}", crate::subjects::variable("ASHORE_TEST_POSTGRES_URL").rsplit_once('/').unwrap().0)
}

const FAMILY: &str =
    "CREATE TABLE {t} (id int PRIMARY KEY); CREATE TABLE {child} (id int REFERENCES {t} ON DELETE CASCADE)";

fn no_cascade_is_reached_through_a_view_a_policy_or_an_heir(world: &World) {
    let (url, role) = plain_role(world);
    world.sql(&format!(
        "{FAMILY}; INSERT INTO {{t}} VALUES (9); INSERT INTO {{child}} VALUES (9);
         CREATE VIEW {{near}} AS TABLE {{t}}; CREATE VIEW {{far}} AS TABLE {{near}};
         CREATE TABLE {{elder}} (id int); ALTER TABLE {{t}} INHERIT {{elder}};
         ALTER TABLE {{child}} ENABLE ROW LEVEL SECURITY; GRANT ALL ON {{t}}, {{child}} TO {role}"
    ));
    world.write("in/a.csv", "id\n1\n");
    world.run(&format!("load in {url} --table s.t --truncate")).failed(&["could cascade", "child"]);
    world.run("load in URL --table s.far --truncate").failed(&["could cascade", "child"]);
    world.run("load in URL --table s.elder --truncate").failed(&["points at"]);
    world.expect_query("SELECT * FROM {child}", &["9"]);
}

fn a_child_that_arrives_during_a_reload_keeps_its_row(world: &World) {
    world.set_up(FAMILY);
    world.write("in/a.csv", "id\n1\n");
    let paused = world.pause_at(fault::WRITTEN, "load in URL --table s.t --truncate");
    world.sql("INSERT INTO {t} VALUES (1); INSERT INTO {child} VALUES (1)");
    paused.resume().succeeded();
    world.expect_query("SELECT * FROM {child}", &["1"]);
}

fn a_table_with_deferred_keys_can_get_an_index(world: &World) {
    world.set_up(
        "CREATE TABLE {kinds} (id int PRIMARY KEY); INSERT INTO {kinds} VALUES (1);
         CREATE TABLE {t} (id int REFERENCES {kinds} DEFERRABLE INITIALLY DEFERRED, n int)",
    );
    world.write("in/a.csv", "id,n\n1,1\n");
    world.run("load in URL --table s.t --mode upsert --key id").changed([1, 0, 0]).said(&["unique index t_uq"]);
    world
        .run("load in URL --table s.t --mode recreate_partition --window-column n --since 0 --until 9")
        .changed([1, 0, 1]);
    assert_eq!(world.store.indexes("s", "t"), ["t_n_idx", "t_uq"]);
}

fn an_identity_column_is_inserted_and_never_updated(world: &World) {
    world.set_up("CREATE TABLE {t} (n int GENERATED ALWAYS AS IDENTITY, id text UNIQUE, v text)");
    world.target("write_mode: upsert, keys: id");
    world.write("in/a.csv", "n,id,v\n5,a,x\n");
    world.run("run").changed([1, 0, 0]);
    world.append("in/a.csv", "5,a,y\n6,b,x\n");
    world.run("run").changed([1, 1, 0]);
    world.append("in/a.csv", "7,b,z\n");
    world.run("run").failed(&["n cannot be updated", "\"b\""]);
    world.expect(&["5|a|y", "6|b|x"]);
}

fn a_role_that_may_only_insert_can_append(world: &World) {
    let (url, role) = plain_role(world);
    world.sql(&format!("CREATE TABLE {{t}} (id int); GRANT INSERT ON {{t}} TO {role}"));
    for id in [1, 2] {
        world.write(&format!("in/{id}.csv"), format!("id\n{id}\n"));
        world.run(&format!("load in {url} --table s.t")).changed([1, 0, 0]);
    }
    world.run(&format!("load in {url} --table s.t --truncate")).failed(&["permission denied"]);
}

fn an_empty_column_stays_text_where_it_cannot_be_changed_safely(world: &World) {
    world.target("");
    for obstacle in [
        "CREATE INDEX ON {t} (lower(a))",
        "ALTER TABLE {t} ENABLE ROW LEVEL SECURITY",
        "CREATE VIEW v AS SELECT * FROM {t}",
    ] {
        world.run("drop t --yes").succeeded();
        world.write("in/a.csv", "id,a\n1,\n");
        world.run("run").changed([1, 0, 0]);
        world.sql(obstacle);
        world.append("in/a.csv", "2,5\n");
        world.run("run").changed([1, 0, 0]).said(&["stays text"]);
        assert_eq!(world.columns(), ["id bigint", "a text"]);
    }
}

fn what_only_the_server_refuses_is_traced_to_its_row(world: &World) {
    world.set_up(
        "CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN small AS int CHECK (VALUE < 9);
         CREATE TABLE {t} (id int PRIMARY KEY, m mood, n small, a inet, v text, j jsonb)",
    );
    let bad = [
        ("2,sad,,,,", "enum mood"),
        ("3,,9,,,", "domain small"),
        ("4,,,host,,", "inet"),
        ("5,,,,\0,", "NUL"),
        ("6,,,,,\"\"\"\\ud800\"\"\"", "json"),
    ];
    let file = |rows: &str| world.write("in/a.csv", format!("id,m,n,a,v,j\n1,ok,1,::1,a,1\n{rows}7,ok,,,,\n"));
    for keys in ["", "write_mode: upsert, keys: [id], staging: always"] {
        world.sql("DELETE FROM {t}; DROP TABLE IF EXISTS {t__rejects}");
        world.models(&format!("t: {{state: false, target: {{{keys}}}}}"));
        for (row, cause) in bad {
            file(&format!("{row}\n"));
            world.run("run").failed(&["in/a.csv, line 3", cause]);
        }
        world.models(&format!("t: {{state: false, target: {{on_bad_row: reject, {keys}}}}}"));
        file(&bad.map(|(row, _)| format!("{row}\n")).concat());
        world.run("run").changed([2, 0, 0]);
        world.expect_ids("1 7");
        let expected: Vec<_> =
            bad.iter().zip(3..).map(|((row, _), line)| format!("{line}|{}", row.replace('\0', "␀"))).collect();
        assert_eq!(world.sql("SELECT line, raw FROM {t__rejects} ORDER BY 1"), expected);
    }
}

fn json_arrays_fill_array_columns_exactly(world: &World) {
    world.set_up("CREATE TABLE {t} (u uuid[], t text[], n numeric(5,2)[], at timestamp[], i interval)");
    let (a, b) = ("01020304-0506-0708-090a-0b0c0d0e0f10", "00000000-0000-0000-0000-000000000000");
    let load = |line: &str| {
        world.write("a.jsonl", line);
        world.run("load - URL --table s.t <a.jsonl")
    };
    load(&format!(r#"{{"u": ["{a}", "{b}"], "t": ["a,\"b", null, "NULL"], "n": [[1.5], [2]], "i": "PT-1.5S"}}"#))
        .changed([1, 0, 0]);
    world.expect_query(
        "SELECT u[2], t[1], t[2] IS NULL, t[3] = 'NULL', n, i FROM {t}",
        &[&format!("{b}|a,\"b|t|t|{{{{1.50}},{{2.00}}}}|-00:00:01.5")],
    );
    for (line, cause) in [
        (r#"{"n": [1.005]}"#, "rounded"),
        (r#"{"n": "{1.005}"}"#, "rounded"),
        (r#"{"at": ["2025-01-01T00:00:00+02:00"]}"#, "time zone"),
        (r#"{"i": "PT0.0000001S"}"#, "rounded"),
        (r#"{"n": [[1], [2, 3]]}"#, "array"),
    ] {
        load(line).failed(&["line 1", cause]);
    }
}

fn triggers_and_deferred_keys_refuse_rows_too(world: &World) {
    world.set_up(
        "CREATE TABLE {p} (id int PRIMARY KEY); INSERT INTO {p} VALUES (1);
         CREATE TABLE {t} (id int, p int REFERENCES {p} DEFERRABLE INITIALLY DEFERRED);
         CREATE FUNCTION no() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE EXCEPTION 'not now'; END $$;
         CREATE TRIGGER odd BEFORE INSERT ON {t} FOR EACH ROW WHEN (NEW.id = 13) EXECUTE FUNCTION no()",
    );
    world.write("in/a.csv", "id,p\n1,1\n2,99\n3,1\n");
    world.run("load in URL --table s.t").failed(&["in/a.csv, line 3", "foreign key"]);
    world.append("in/a.csv", "13,1\n");
    world.run("load in URL --table s.t --on-bad-row reject").changed([2, 0, 0]);
    world.expect_query("SELECT line FROM {t__rejects}", &["3", "5"]);
    // A refusal of every statement is no row's fault.
    world.sql("CREATE TRIGGER closed BEFORE INSERT ON {t} FOR EACH STATEMENT EXECUTE FUNCTION no()");
    world.run("load in URL --table s.t --on-bad-row reject --reload").failed(&["not now"]);
}
