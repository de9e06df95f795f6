//! Child tables from sources other than JSON files, and through a promotion.

use ashore_conformance::World;
use serde_json::json;

use super::mock::{Mock, ok};
use crate::Cases;

pub fn all() -> Cases {
    cases![an_order_comes_again_with_fewer_items, parquet_has_lists_too, a_promotion_takes_the_children,]
}

pub fn on_postgres() -> Cases {
    cases![a_promotion_takes_the_children,]
}

const ITEMS: &str = "SELECT t.id, c.sku FROM {t__items} c LEFT JOIN {t} t ON t.__id = c.__parent_id";

fn an_order_comes_again_with_fewer_items(world: &World) {
    let mock = Mock::start(|request| {
        let items = Vec::from_iter(["a", "b"].iter().skip(request.number).map(|sku| json!({"sku": sku})));
        ok(json!([{"id": 1, "at": request.number, "items": items}]))
    });
    let source = "endpoint: t, params: {after: '{{ since }}'}, watermark: {columns: at}";
    super::models(
        world,
        &mock.url,
        "",
        &format!("t: {{source: {{{source}}}, target: {{write_mode: upsert, keys: id, child_tables: true}}}}"),
    );
    for items in [&["1|a", "1|b"][..], &["1|b"], &[]] {
        world.run("run").succeeded();
        world.expect_query(ITEMS, items);
    }
}

fn parquet_has_lists_too(world: &World) {
    let script = "
import datetime, decimal, pyarrow as pa, pyarrow.parquet as pq
item = {'sku': '007', 'price': decimal.Decimal('12345678901234567890.25'), 'on': datetime.date(2025, 1, 2)}
pq.write_table(pa.Table.from_pylist([{'id': 1, 'to': {'city': 'Lund'}, 'items': [item]}, {'id': 2, 'items': []}]), 'in/a.parquet')";
    crate::subjects::python(world, script);
    world.run("load in URL --table s.t --child-tables").changed([2, 0, 0]);
    world.expect_query("SELECT id, to__city FROM {t}", &["1|Lund", "2|NULL"]);
    world.expect_query("SELECT sku, price, \"on\" FROM {t__items}", &["007|12345678901234567890.25|2025-01-02"]);
}

fn a_promotion_takes_the_children(world: &World) {
    world.target("write_mode: upsert, keys: id, child_tables: true");
    world.write("in/a.jsonl", r#"{"id": 1, "items": [{"sku": "a"}]}"#);
    world.run("run").succeeded();
    world.write("in/a.jsonl", r#"{"id": 1, "items": [{"sku": "b"}], "tags": ["new"]}"#);
    world.run("run --table-suffix next").succeeded();
    world.expect_query(ITEMS, &["1|a"]);
    world.run("promote t --from next").succeeded();
    world.expect_query(ITEMS, &["1|b"]);
    world.expect_query("SELECT value FROM {t__tags}", &["new"]);
    world.run("run").skipped();
    world.run("promote t --rollback").succeeded();
    assert!(!world.tables().iter().any(|table| table.ends_with("tags")));
    world.expect_query(ITEMS, &["1|a"]);
    world.run("run").succeeded();
    world.expect_query(ITEMS, &["1|b"]);
    world.expect_query("SELECT value FROM {t__tags}", &["new"]);
}
