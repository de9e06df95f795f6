//! Masks over a whole schema, and over its changes.

use ashore_conformance::World;

use super::{Cases, Source};
use crate::masking::everything;

pub fn all() -> Cases {
    with_source![masks_hold_over_a_copy_and_its_changes,]
}

fn masks_hold_over_a_copy_and_its_changes(world: &World, source: &Source<'_>) {
    source.sql("CREATE TABLE t (login varchar(20) PRIMARY KEY, email varchar(20) NOT NULL UNIQUE, phone varchar(20) NOT NULL, v int)");
    source.sql("CREATE TABLE u (id int PRIMARY KEY, card varchar(20), work_email varchar(20)); CREATE TABLE w (id int PRIMARY KEY)");
    source.sql("INSERT INTO t VALUES ('SECRET1', 'SECRET2', 'SECRET3', 1), ('SECRET4', 'SECRET5', 'SECRET6', 2)");
    source.sql("INSERT INTO u VALUES (1, 'SECRET7', 'SECRET8')");
    let model = |dropped: &str| {
        source.models(&format!(
            "app: {{source: {{tables: '*', changes: true}}, transform: {{drop_columns: {dropped}, masking_rules: [
               {{method: hmac, key: k, columns: login}}, {{method: redact, columns: '*email*'}}, {{method: nullify, columns: phone}}]}}}}"
        ));
    };
    model("[card, iban]");
    world.run("run").refused(&["no column of any table matches \"iban\""]);
    model("card");
    world.run("run").succeeded();
    source.sql("UPDATE t SET v = 3, email = 'SECRET9' WHERE v = 1; DELETE FROM t WHERE v = 2");
    source.sql("ALTER TABLE w ADD COLUMN email varchar(20); INSERT INTO w VALUES (1, 'SECRET0')");
    world.run("run").succeeded();
    world.expect_query("SELECT length(login), email, phone, v FROM {t}", &["64|***|NULL|3"]);
    world.expect_query("SELECT * FROM {w}", &["1|***"]);
    world.run("verify").succeeded();

    source.sql("ALTER TABLE u RENAME COLUMN work_email TO contact; UPDATE u SET contact = 'SECRETa'");
    world.run("run").failed(&["work_email", "contact"]);
    source.sql("ALTER TABLE u RENAME COLUMN contact TO work_email; ALTER TABLE u RENAME COLUMN card TO pan");
    world.run("run").refused(&["no column of any table matches \"card\""]);
    assert!(!everything(world).contains("SECRET"));
}
