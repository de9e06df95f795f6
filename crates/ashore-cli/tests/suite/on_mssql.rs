//! SQL Server, as far as it can be tested without one: the bytes that are sent and read, and that each statement parses.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use ashore_conformance::World;

use crate::Cases;
use crate::subjects::variable;
use crate::tds::{Server, chunked, error, le, long, plain, result, sized, utf16};

pub fn all() -> Cases {
    cases![
        each_type_is_sent_as_the_protocol_has_it,
        a_value_too_long_for_the_bulk_path_is_inserted_whole,
        money_and_keys_are_staged_in_the_tables_collation,
        nothing_follows_an_error_but_a_rollback,
        each_type_is_read_exactly,
        a_watermark_keeps_its_seventh_digit_and_a_rowversion_waits_for_open_transactions,
        every_statement_parses,
        tokens_are_fetched_sent_and_renewed,
        a_wrong_url_is_refused_without_its_secrets,
        the_portal_s_string_reaches_a_database_that_is_resuming,
        what_the_user_cannot_see_is_not_taken_for_absent,
        a_uuid_ranks_by_its_text_and_a_key_is_not_cast,
    ]
}

/// In tenths of a microsecond.
const EIGHT_O_CLOCK: i128 = 8 * 3600 * 10_000_000;
/// 2024-02-29, in days since the year 1.
const LEAP_DAY: i128 = 738_944;
const GUID: [u8; 16] = [4, 3, 2, 1, 6, 5, 8, 7, 9, 10, 11, 12, 13, 14, 15, 16];

fn with_table(columns: &str) -> Server {
    let server = Server::start();
    server.state().answer(&format!("CREATE TABLE [dbo].[t] ({columns})"), &[]);
    server
}

fn sent(server: &Server, part: &str) -> Vec<(String, Vec<String>)> {
    server.state().statements.iter().filter(|(sql, _)| sql.contains(part)).cloned().collect()
}

/// What Microsoft's parser for SQL Server 2016 says against these statements.
fn complaints(world: &World, statements: impl IntoIterator<Item = String>) -> String {
    let _ = std::fs::remove_dir_all(world.path("sql"));
    for (at, sql) in BTreeSet::from_iter(statements).iter().enumerate() {
        // Microsoft's own drivers send this option of INSERT BULK, and its parser knows only the spelling of BULK INSERT.
        world.write(&format!("sql/{at}.sql"), sql.replace(" KEEP_NULLS,", " KEEPNULLS,"));
    }
    let mut parser = Command::new(Path::new(&variable("ASHORE_TEST_PYTHON")).with_file_name("maxdop"));
    let output = parser.args(["--write", "--parser-version", "2016"]).arg(world.path("sql")).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    let said = Vec::from_iter(said.lines().filter(|line| !line.ends_with(" formatted"))).join("\n");
    let quoted = said.lines().filter_map(|line| std::fs::read_to_string(line.split(": ").nth(1)?).ok());
    if output.status.success() {
        String::new()
    } else {
        format!("{}\n{said}\n{:#?}", output.status, Vec::from_iter(quoted))
    }
}

#[track_caller]
fn assert_parses(world: &World, server: &Server) {
    let said = complaints(world, sent(server, "").into_iter().map(|(sql, _)| sql));
    assert!(said.is_empty(), "{said}");
}

fn each_type_is_sent_as_the_protocol_has_it(world: &World) {
    let date = || le(LEAP_DAY, 3);
    let cases = [
        ("date", "2024-02-29", sized(&[date()]), vec![0]),
        ("time(7)", "08:00:00.0000007", sized(&[le(EIGHT_O_CLOCK + 7, 5)]), vec![0]),
        ("int", "-2", sized(&[le(-2, 4)]), vec![0]),
        ("smallint", "258", vec![2, 2, 1], vec![0]),
        ("bigint", "9223372036854775807", sized(&[le(i64::MAX.into(), 8)]), vec![0]),
        ("bit", "true", vec![1, 1], vec![0]),
        ("real", "1.5", vec![4, 0, 0, 0xC0, 0x3F], vec![0]),
        ("float", "0.1", sized(&[le(0x3FB9_9999_9999_999A, 8)]), vec![0]),
        ("decimal(19,4)", "-8123456.7891", sized(&[vec![0], le(81_234_567_891, 8)]), vec![0]),
        (
            "decimal(38,1)",
            "9999999999999999999999999999999999999.9",
            sized(&[vec![1], le(10i128.pow(38) - 1, 16)]),
            vec![0],
        ),
        ("datetime2(0)", "2024-02-29 08:00:01", sized(&[le(8 * 3600 + 1, 3), date()]), vec![0]),
        ("datetime2(3)", "0001-01-01 00:00:00.001", sized(&[le(1, 4), le(0, 3)]), vec![0]),
        ("datetime2(7)", "2024-02-29 08:00:00.0000007", sized(&[le(EIGHT_O_CLOCK + 7, 5), date()]), vec![0]),
        (
            "datetimeoffset(7)",
            "2024-02-29 10:00:00.0000007+02:00",
            sized(&[le(EIGHT_O_CLOCK + 7, 5), date(), le(0, 2)]),
            vec![0],
        ),
        ("uniqueidentifier", "01020304-0506-0708-090a-0b0c0d0e0f10", sized(&[GUID.into()]), vec![0]),
        ("varbinary(4)", r"\\x00ff", vec![2, 0, 0, 0xFF], le(-1, 2)),
        ("varbinary(max)", r"\\x01", chunked(&[1]), le(-1, 8)),
        ("nvarchar(2)", "東京", vec![4, 0, 0x71, 0x67, 0xAC, 0x4E], le(-1, 2)),
        ("nvarchar(9)", "", vec![0, 0], le(-1, 2)),
        ("nvarchar(max)", r#"say \"hi\" 🙂"#, chunked(&utf16("say \"hi\" 🙂")), le(-1, 8)),
        ("nvarchar(max)", "", chunked(&[]), le(-1, 8)),
        ("datetime", "1899-12-31 00:00:01.007", sized(&[le(-1, 4), le(302, 4)]), vec![0]),
    ];
    let list = |item: &dyn Fn(usize) -> String| (0..cases.len()).map(item).collect::<Vec<_>>().join(", ");
    let server = with_table(&list(&|at| format!("[c{at}] {}", cases[at].0)));
    let (values, nulls) =
        (list(&|at| format!("\"c{at}\": \"{}\"", cases[at].1)), list(&|at| format!("\"c{at}\": null")));
    world.write("in/a.jsonl", format!("{{{values}}}\n{{{nulls}}}\n"));
    let load = format!("load in {} --table t", server.url());
    assert!(world.run(&format!("{load} --plan")).stdout.contains("has not yet been run against a live SQL Server"));
    world.run(&load).changed([2, 0, 0]);
    for (at, (ty, _, value, null)) in cases.iter().enumerate() {
        assert_eq!(Vec::from_iter(server.state().rows.iter().map(|row| &row[at])), [value, null], "{ty}");
    }
    let declared =
        list(&|at| format!("[c{at}] {}", cases[at].0.replace("time(7)", "time").replace("offset(7)", "offset")));
    // The driver declares an nvarchar by its bytes.
    let declared = declared.replace("nvarchar(2)", "nvarchar(4)").replace("nvarchar(9)", "nvarchar(18)");
    let bulk = format!("INSERT BULK [dbo].[t] ({declared}) WITH (CHECK_CONSTRAINTS, KEEP_NULLS, FIRE_TRIGGERS)");
    assert_eq!(sent(&server, "INSERT BULK")[0].0, bulk);

    // Rows and receipt are in one transaction, under the claim.
    let all = sent(&server, "");
    let last = |part: &str| all.iter().rposition(|(sql, _)| sql.contains(part)).unwrap();
    let (rows, commit) = (last("INSERT BULK"), last("COMMIT TRANSACTION"));
    assert!((rows..commit).contains(&last("INSERT INTO [z_ashore].[receipts]")));
    assert!(all[rows..commit].iter().all(|(sql, _)| !sql.contains("TRANSACTION")));
    let begin = all[..rows].iter().rposition(|(sql, _)| sql.contains("TRANSACTION")).unwrap();
    assert!(all[begin].0.contains("SET XACT_ABORT ON") && all[begin + 1].0.contains("sp_getapplock"));
    assert_parses(world, &server);

    world.write("in/a.jsonl", "{\"c17\": \"🙂🙂\"}");
    world.run(&load).failed(&["column \"c17\": a value is too long for its type nvarchar(2)"]);
    world.write("in/a.jsonl", "{\"c21\": \"2024-02-29 08:00:00.001\"}");
    world.run(&load).failed(&["too fine or too large for its type datetime"]);
    world.write("in/a.jsonl", "{\"c10\": \"2024-02-29 08:00:00.5\"}");
    world.run(&load).failed(&["c10", "08:00:00.5"]);
}

fn a_value_too_long_for_the_bulk_path_is_inserted_whole(world: &World) {
    let (server, text) = (with_table("[id] int IDENTITY, [v] nvarchar(max), [n] decimal(5,2)"), "東".repeat(100_000));
    world.write("in/a.csv", format!("id,v,n\n1,{text},-0.5\n2,\"\",\n3,,1\n"));
    world.run(&format!("load in {} --table t", server.url())).changed([3, 0, 0]);
    let (sql, values) = sent(&server, "INSERT INTO [dbo].[t]").remove(0);
    let rows = "(@P1, @P2, CAST(@P3 AS decimal(5,2))), (@P4, @P5, CAST(NULL AS decimal(5,2))), \
                (@P6, CAST(NULL AS nvarchar(max)), CAST(@P7 AS decimal(5,2)))";
    assert!(sql.starts_with("SET IDENTITY_INSERT [dbo].[t] ON; ") && sql.contains(rows), "{sql}");
    assert_eq!(values, ["01000000", &text, "-0.50", "02000000", "", "03000000", "1.00"]);
    assert_parses(world, &server);
}

fn money_and_keys_are_staged_in_the_tables_collation(world: &World) {
    let server = with_table("[k] varchar(9) COLLATE Latin1_General_BIN, [m] money, [at] datetime");
    world.write("in/a.csv", "k,m,at\nk,8123456.7891,\nK,,\n");
    world.run(&format!("load in {} --table t --mode upsert --key k", server.url())).succeeded();
    let staging = sent(&server, "CREATE TABLE [z_ashore].[t_stg_").remove(0).0;
    let columns =
        "([k] nvarchar(9) COLLATE Latin1_General_BIN, [m] decimal(19,4), [at] datetime, [__ashore_row] bigint)";
    assert!(staging.ends_with(columns), "{staging}");
    let rows = server.state().rows.clone();
    assert_eq!(rows[0][..2], [long(b"k\0"), sized(&[vec![1], le(81_234_567_891, 8)])]);
    assert_eq!(rows[1][..2], [long(b"K\0"), vec![0]]);
    assert_eq!(sent(&server, "min(DATALENGTH([k])) < max").len(), 1);
    assert_eq!(sent(&server, "MERGE INTO [dbo].[t] WITH (HOLDLOCK)").len(), 1);
    assert_parses(world, &server);

    server
        .state()
        .answers
        .extend([("TRY_CAST(s.[k] AS varchar(9))", plain(&["1|東"])), ("DELETE FROM", plain(&["1"]))]);
    world.run(&format!("load in {} --table t", server.url())).failed(&["its type varchar(9) would change a value"]);
}

fn nothing_follows_an_error_but_a_rollback(world: &World) {
    let server = with_table("[id] int");
    server.state().answers.push(("INSERT BULK", error(229, "The INSERT permission was denied")));
    world.write("in/a.csv", "id\n1\n");
    world.run(&format!("load in {} --table t", server.url())).failed(&["permission was denied"]);
    let all = sent(&server, "");
    let failed = all.iter().position(|(sql, _)| sql.starts_with("INSERT BULK")).unwrap();
    assert!(all[failed + 1].0.starts_with("IF @@TRANCOUNT > 0 ROLLBACK"), "{:?}", all[failed + 1]);
    assert!(sent(&server, "INSERT INTO [z_ashore].[receipts]").is_empty());
}

/// Each column has its name, its type, the type that it is sent as, and its one value.
fn source(columns: &[(&str, &str, &str, Vec<u8>)]) -> Server {
    let (server, sent) = (Server::start(), Vec::from_iter(columns.iter().map(|it| (it.0, it.2))));
    let described = plain(&Vec::from_iter(columns.iter().map(|it| format!("{}|{}|", it.0, it.1))));
    let rows = result(&sent, &[columns.iter().map(|it| it.3.clone()).collect()]);
    server.state().answers = vec![("describe_first_result_set", described), ("SELECT q.[id]", rows)];
    server
}

fn each_type_is_read_exactly(world: &World) {
    let (date, text) = (|| le(LEAP_DAY, 3), "東".repeat(100_000));
    let server = source(&[
        ("id", "int", "int", sized(&[le(1, 4)])),
        ("g", "uniqueidentifier", "uniqueidentifier", sized(&[GUID.into()])),
        ("m", "money", "decimal(19,4)", sized(&[vec![1], le(81_234_567_891, 8)])),
        ("n", "numeric(3,3)", "decimal(3,3)", sized(&[vec![0], le(5, 4)])),
        ("d", "date", "date", sized(&[date()])),
        ("t", "time(7)", "time(7)", sized(&[le(EIGHT_O_CLOCK + 10, 5)])),
        ("s", "datetime2(0)", "datetime2(0)", sized(&[le(1, 3), date()])),
        ("z", "datetimeoffset(7)", "datetimeoffset(7)", sized(&[le(EIGHT_O_CLOCK, 5), date(), le(120, 2)])),
        ("b", "bit", "bit", vec![1, 1]),
        ("e", "varchar(5)", "nvarchar(2000)", long(&[])),
        ("x", "varchar(5)", "nvarchar(2000)", le(-1, 2)),
        ("l", "nvarchar(max)", "nvarchar(max)", chunked(&utf16(&text))),
    ]);
    world
        .run(&format!("load {} URL --source-table dbo.src --table s.t", server.url()))
        .changed([1, 0, 0])
        .said(&["ALLOW_SNAPSHOT"]);
    let values =
        "1|01020304-0506-0708-090a-0b0c0d0e0f10|8123456.7891|-0.005|2024-02-29|08:00:00.000001|2024-02-29 00:00:01";
    world.expect(&[&format!("{values}|2024-02-29 08:00:00+00|t||NULL|{text}")]);
    assert!(sent(&server, "SELECT q.[id]")[0].0.contains("CAST(q.[m] AS decimal(19,4))"));
    assert_parses(world, &server);

    // Postgres has no seventh digit.
    let server = source(&[("id", "time(7)", "time(7)", sized(&[le(EIGHT_O_CLOCK + 7, 5)]))]);
    world.run(&format!("load {} URL --source-table src", server.url())).failed(&["08:00:00.0000007"]);
}

fn a_watermark_keeps_its_seventh_digit_and_a_rowversion_waits_for_open_transactions(world: &World) {
    let id = ("id", "int", "int", sized(&[le(1, 4)]));
    let at = ("at", "datetime2(7)", "datetime2(7)", sized(&[le(EIGHT_O_CLOCK + 7, 5), le(LEAP_DAY, 3)]));
    let version = ("at", "timestamp", "bigint", sized(&[le(2001, 8)]));
    world.set_up("CREATE TABLE {t} (id integer, at text)");
    for (table, column, bound) in [("s.t", at, "2024-02-29 08:00:00.0000007"), ("s.u", version, "d107000000000000")] {
        let server = source(&[id.clone(), column]);
        let load = format!("load {} URL --source-table src --table {table} --watermark at", server.url());
        world.run(&load).changed([1, 0, 0]);
        world.run(&load).changed([0, 0, 0]);
        // By default it looks back, since this server shows no open transactions.
        assert_eq!(sent(&server, "SELECT q.[id]").pop().unwrap().1 == ["2024-02-29 07:00:00"], table == "s.t");
        // It does not from a value that the user has set.
        let (name, url) = (&table[2..], server.url());
        world.models(&format!("{name}: {{source: {{dsn_env_var: APP, table: src, watermark: {{columns: at}}}}}}"));
        let stored = world.run_with("APP", &url, "status").json()["models"][0]["watermark"]["at"]
            .as_str()
            .unwrap()
            .replace(' ', "T");
        world.run_with("APP", &url, &format!("reset {name} --watermark {stored}")).succeeded();
        assert_eq!(world.run(&load).succeeded().json()["models"][0]["rows"]["inserted"], 0);
        let (sql, values) = sent(&server, "SELECT q.[id]").pop().unwrap();
        assert_eq!(
            (values, sql.contains("q.[at] < CAST(CAST(SESSION_CONTEXT")),
            (vec![bound.to_owned()], table == "s.u")
        );
        assert_eq!(sql.contains("< 0 THEN CAST(0 AS bigint)"), table == "s.u");
        assert_parses(world, &server);
    }
}

fn every_statement_parses(world: &World) {
    assert!(complaints(world, ["SELECT 1 FROM t LIMIT 1".to_owned()]).contains("LIMIT 1"));
    let scripts = include_str!("../../../ashore-sql/src/script/snapshots/ashore_sql__script__tests__mssql.snap");
    let scripts = scripts.rsplit("---\n").next().unwrap();
    let said = complaints(world, scripts.lines().map(str::to_owned));
    assert!(said.is_empty() && scripts.matches("MERGE INTO").count() > 5, "{said}");

    // Those of the ledger, of the catalog and of the other commands, as the listener gets them.
    let server = Server::start();
    let indexes = plain(&[
        "pk|id|1|1|1||0|CLUSTERED|0|0",
        "i|v|0|1|0|([id]>(1))|0|NONCLUSTERED|0|0",
        "i|id|1|1|0|([id]>(1))|0|NONCLUSTERED|0|1",
    ]);
    server.state().answers = vec![("k.is_descending_key", indexes)];
    world.write("in/a.csv", "id,v,x,z,f\n1,a,2025-01-01,2025-01-01T00:00:00Z,1e300\n");
    let declared = [
        "id, type: bigint, primary_key: true",
        "v, type: text, unique: true",
        "x, type: date",
        "z, type: timestamptz",
        "f, type: double",
    ];
    let declared = declared.map(|it| format!("{{name: {it}}}")).join(", ");
    let models = format!(
        "t: {{target: {{columns: [{declared}], on_bad_row: reject, write_mode: upsert, staging: always}}}}, \
         h: {{target: {{write_mode: scd2, keys: id, scd2_track: all, scd2_effective_column: x, staging: always}}}}, \
         w: {{target: {{truncate_table: true, replace_strategy: swap}}}}, \
         v: {{materialization: view, source: {{query: 'SELECT 1 AS one'}}}}"
    );
    world.models(&models);
    for command in ["run", "run", "run v", "status", "schema t", "reset t", "gc", "drop w --yes", "run w"] {
        if command == "run v" {
            server.state().answer("CREATE TABLE [s].[v] ([one] int)", &[]);
            server.state().answers.push(("'IsView'", plain(&["1|0|0|0|1|0|0|1"])));
        }
        let ran = world.run_with("URL", &server.url(), command);
        // The listener keeps no rows.
        drop(if command == "schema t" { ran.failed(&["no stored schema"]) } else { ran.succeeded() });
        server.state().answers.truncate(1);
        world.write("in/a.csv", "id,v,x,z,f\n2,a,2025-01-01,2025-01-01T00:00:00Z,1e300\n");
    }
    server.state().answers = vec![("is_ms_shipped", plain(&["w|1"])), ("describe_first", plain(&["id|bigint|"]))];
    world
        .run(&format!("load {} URL --source-table s.* --chunk-rows 5 --mode upsert --key id", server.url()))
        .succeeded();
    for part in ["ALTER VIEW", "SAVE TRANSACTION", "TOP (0) * INTO", "ADD CONSTRAINT", "APPLOCK_TEST", "OFFSET 4 ROWS"]
    {
        assert!(!sent(&server, part).is_empty(), "{part}");
    }
    assert_parses(world, &server);
}

/// Gives each request a new token that lasts this long. It keeps the requests.
fn identity_service(seconds: u32) -> (String, Arc<Mutex<Vec<String>>>) {
    let (listener, requests) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<String>>>::default());
    let (url, kept) = (format!("http://{}", listener.local_addr().unwrap()), requests.clone());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let (mut request, mut bytes) = (String::new(), [0; 4096]);
            while !request.ends_with(if request.starts_with("POST") { "default" } else { "\r\n\r\n" }) {
                let count = stream.read(&mut bytes).unwrap();
                request += str::from_utf8(&bytes[..count]).unwrap();
            }
            let (is_wrong, mut requests) = (request.contains("wrong"), kept.lock().unwrap());
            requests.push(request);
            let (status, body) = match is_wrong {
                true => (401, r#"{"error_description": "wrong-one is not right"}"#.to_owned()),
                false => (200, format!(r#"{{"access_token": "pass-{}", "expires_in": "{seconds}"}}"#, requests.len())),
            };
            write!(stream, "HTTP/1.1 {status} X\r\ncontent-length: {}\r\nconnection: close\r\n\r\n{body}", body.len())
                .unwrap();
        }
    });
    (url, requests)
}

fn tokens_are_fetched_sent_and_renewed(world: &World) {
    world.write("in/a.csv", "id\n1\n");
    // A hook's connection is not used again, so a run makes two.
    let run = |keys: &str, seconds: u32, is_app: bool| {
        let (server, (service, requests)) = (with_table("[id] int"), identity_service(seconds));
        let connection = format!("{{url: 'mssql://127.0.0.1:{}/shop?Encrypt=disable', {keys}}}", server.port);
        let model = "{source: {path: in}, before: 'SELECT 1', target: {connection: main}}";
        world.write("ashore.yaml", format!("connections: {{main: {connection}}}\nmodels: {{t: {model}}}"));
        let mut command = world.command("run --json");
        command.envs([("AZURE_AUTHORITY_HOST", &service), ("AZURE_POD_IDENTITY_AUTHORITY_HOST", &service)]);
        command.envs([
            ("IDENTITY_ENDPOINT", &*format!("{service}/msi")),
            ("IDENTITY_HEADER", if is_app { "h1" } else { "" }),
        ]);
        let ran = world.spawn(command).wait();
        let token = |login: &Vec<u8>| {
            let has = |token: &&str| login.windows(utf16(token).len()).any(|bytes| bytes == utf16(token));
            ["pass-1", "pass-2", "given"].into_iter().find(has).unwrap()
        };
        assert!(
            ["pass-", "given", "s&1", "wrong-one"]
                .iter()
                .all(|it| !ran.stdout.contains(it) && !ran.stderr.contains(it))
        );
        (Vec::from_iter(server.state().logins.iter().map(token)), requests.lock().unwrap().concat(), ran)
    };
    let (tokens, requests, _) = run("auth_type: access_token, token: given", 0, false);
    assert_eq!((tokens, &*requests), (vec!["given", "given"], ""));
    let principal = "auth_type: service_principal, tenant_id: t-1, client_id: c1, client_secret";
    let (tokens, requests, ran) = run(&format!("{principal}: 's&1'"), 3600, false);
    ran.changed([1, 0, 0]);
    assert_eq!(tokens, ["pass-1", "pass-1"]);
    let form = "client_id=c1&client_secret=s%261&scope=https%3A%2F%2Fdatabase%2Ewindows%2Enet%2F%2Edefault";
    assert!(requests.starts_with("POST /t-1/oauth2/v2.0/token ") && requests.ends_with(form), "{requests}");
    run(&format!("{principal}: wrong-one"), 3600, false).2.failed(&["the identity service answered 401"]);

    let (tokens, requests, _) = run("auth_type: managed_identity, client_id: c1", 200, false);
    assert_eq!(tokens, ["pass-1", "pass-2"]);
    assert!(
        ["GET /metadata/identity/oauth2/token?", "&client_id=c1 ", "metadata: true"]
            .iter()
            .all(|it| requests.contains(it))
    );
    let (tokens, requests, _) = run("auth_type: managed_identity", 3600, true);
    assert!(
        tokens == ["pass-1", "pass-1"]
            && requests.starts_with("GET /msi?")
            && requests.contains("x-identity-header: h1")
    );
}

fn a_wrong_url_is_refused_without_its_secrets(world: &World) {
    let server = Server::start();
    let start = format!("query mssql://ann:hunter2@127.0.0.1:{}/shop", server.port);
    for (options, why) in [
        ("?encrypt=maybe", "`encrypt` of true"),
        ("?token=hunter2", "has `token`, which the `auth_type` password does not use"),
        ("?auth_type=access_token", "needs `token`"),
        ("?TrustServerCertificate=true&certificate=ca.pem", "without `certificate`"),
        ("?colour=hunter2", "unknown or repeated option `colour`"),
    ] {
        assert!(!world.run(&format!("{start}{options} x")).refused(&[why]).stderr.contains("hunter2"));
    }
    // Encryption is the default, and the password is not sent to a server that has none.
    world.run(&format!("{start} x")).failed(&["cannot connect to SQL Server", "encryption"]);
    assert!(server.state().logins.is_empty());
}

fn the_portal_s_string_reaches_a_database_that_is_resuming(world: &World) {
    let server = with_table("[id] int");
    server.state().login_errors = vec![40613];
    world.write("in/a.csv", "id\n1\n");
    let mut command = world.command("load in --table t --json");
    command.arg(format!(
        "Server=tcp:127.0.0.1,{};Initial Catalog=shop;Persist Security Info=False;User ID=ann;Password=hunter2;\
         MultipleActiveResultSets=False;Encrypt=disable;TrustServerCertificate=False;Connection Timeout=120;",
        server.port
    ));
    let ran = world.spawn(command).wait().changed([1, 0, 0]).said(&["may be resuming"]);
    assert!(!(ran.stdout + &ran.stderr).contains("hunter2"));
}

fn what_the_user_cannot_see_is_not_taken_for_absent(world: &World) {
    let server = with_table("[id] int");
    world.write("in/a.csv", "id\n1\n");
    let load = format!("load in {} --table t --truncate", server.url());
    server.state().answers = vec![("'IsView'", plain(&["0|0|0|0|1|0|0|0"]))];
    world.run(&format!("{load} --replace-strategy swap")).failed(&["VIEW DEFINITION"]);
    world.run(&load).failed(&["row security may hide rows", "VIEW DEFINITION"]);
    server.state().answers = vec![("predicate_type = 0", plain(&["1"]))];
    world.run(&load).failed(&["row security may hide rows"]);
    for (found, why) in [("1|0|0", "may filter"), ("0|1|0", "GRANT UNMASK"), ("0|0|1", "GRANT VIEW DEFINITION")] {
        server.state().answers = vec![("AS is_blind", plain(&[found]))];
        world.run(&format!("load {} URL --source-table dbo.t", server.url())).failed(&[why, "row_security: apply"]);
    }
    assert_parses(world, &server);
}

fn a_uuid_ranks_by_its_text_and_a_key_is_not_cast(world: &World) {
    let server = with_table("[k] varchar(9) COLLATE Latin1_General_BIN, [v] uniqueidentifier");
    world.write("in/a.csv", "k,v\na,01020304-0506-0708-090a-0b0c0d0e0f10\n");
    world.transform("latest_data_columns: v", "schema: dbo, write_mode: upsert, keys: k");
    world.run_with("URL", &server.url(), "run").succeeded();
    let merge = sent(&server, "MERGE INTO [dbo].[t]").remove(0).0;
    assert!(
        merge.contains("CAST(t.[v] AS nchar(36))") && merge.contains("t.[k] = CAST(s.[k] AS varchar(9))"),
        "{merge}"
    );
}
