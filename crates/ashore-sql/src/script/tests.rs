//! The SQL of each kind of load in each dialect, in snapshot files, so that a change to it is seen in review.

use ashore_core::destination::{Basis, Defaults, Overlap, Turn};
use ashore_core::layout::{Layout, NewColumn};
use ashore_core::model::{ColumnNames, Connection, Files, Input, Model, ReplaceStrategy, Target, Watermark, Windows};
use ashore_core::resolve::{Environment, Resolved};
use ashore_core::source::{Pushdown, Shape};
use ashore_core::types::TypeName;
use ashore_core::value::time::DAY;
use ashore_core::window::{Axis, Window};

use super::*;
use crate::catalog::{ForeignKey, LiveIndex, LiveTable, Replacement};

fn script(dialect: &dyn Dialect, change: fn(&mut Model, &mut Facts)) -> String {
    let mut model = Model::new("orders", Input::Files(Files::new("x")), Target::new(Connection::new("x:")));
    (model.target.schema, model.target.keys) = (Some("sales".into()), vec!["id".into()]);
    let (limits, mut shape) = (dialect.traits().limits, Shape::default());
    let types = [("id", ColumnType::BigInt), ("day", ColumnType::Date), ("note", ColumnType::TEXT)];
    shape.add("x", true, ColumnNames::Lower, types.map(|(name, ty)| (name.to_owned(), Some(ty)))).unwrap();
    let stored = |column: NewColumn| match column.wanted {
        TypeName::Portable(ty) => column.stored_as(dialect.stored_type(ty)),
        _ => unreachable!(),
    };
    let columns: Vec<_> = NewColumn::all(&model, &shape, &limits).unwrap().into_iter().map(stored).collect();

    let indexes = vec![LiveIndex { columns: vec!["id".into()], unique: true, primary: false }];
    let table = LiveTable { indexes, may_index: true, may_key: true, ..LiveTable::default() };
    let mut facts = Facts { table: Some(table), has_rows: true, ..Facts::default() };
    change(&mut model, &mut facts);
    let environment =
        Environment { now: Default::default(), schema_suffix: None, table_suffix: None, staging_schema: None };
    let load = Load {
        id: String::new(),
        is_named: false,
        run_id: String::new(),
        table: Resolved::new(&model, &environment, &Defaults::default(), &limits).unwrap(),
        layout: Layout::new(
            &model,
            model.windows.as_ref().map(|windows| &*windows.column),
            &shape,
            columns,
            false,
            &limits,
        )
        .unwrap(),
        window: model.windows.as_ref().map(|_| Window { axis: Axis::Time, since: 20_094 * DAY, until: 20_095 * DAY }),
        overlap: model.watermark.as_ref().filter(|_| model.target.write_mode == WriteMode::Append).map(|_| Overlap {
            from: Some("2025-01-06".into()),
            through: "2025-01-06".into(),
            ty: ColumnType::Date,
            source_key: Vec::new(),
        }),
        pushdown: (model.target.method == Method::Pushdown).then(|| Pushdown {
            sql: "SELECT 1, NULL, NULL".into(),
            values: Vec::new(),
            has_bounds: true,
            zone: Some("UTC".into()),
        }),
        target: model.target,
        basis: Basis::default(),
        zone: Default::default(),
        turn: Turn::Model,
        waits: true,
        spares_later: false,
        reads_own_database: false,
        keys_may_repeat: None,
    };
    let how = Script::new(dialect, &load, &facts, &Attempt { id: "ID".into() }).unwrap().explain(dialect, &load);
    format!("-- {}: {}\n{}", how.route, how.reason, how.statements.join("\n"))
}

fn all_scripts(dialect: &dyn Dialect) -> String {
    let changes: [fn(&mut Model, &mut Facts); 13] = [
        |_, facts| facts.table = None,
        |_, _| {},
        |model, _| model.target.write_mode = WriteMode::UpsertNoDelete,
        |model, _| model.target.staging = Staging::Always(StagingOptions::default()),
        |model, _| (model.target.write_mode, model.windows) = (WriteMode::RecreatePartition, Some(Windows::new("day"))),
        |model, _| model.watermark = Some(Watermark::new(["day"])),
        |model, _| {
            (model.target.write_mode, model.watermark) = (WriteMode::UpsertNoDelete, Some(Watermark::new(["day"])))
        },
        |model, _| (model.target.method, model.windows) = (Method::Pushdown, Some(Windows::new("day"))),
        |model, _| model.target.method = Method::Insert,
        |model, _| model.target.truncate_table = true,
        |model, _| {
            (model.target.truncate_table, model.target.replace_strategy) = (true, Some(ReplaceStrategy::Truncate))
        },
        |model, facts| (model.target.recreate_table, facts.replacement) = (true, Some(Replacement::default())),
        |model, facts| {
            let (child, columns) = (Relation::new("sales", "items"), vec!["order_id".into()]);
            facts.table.as_mut().unwrap().children.push(ForeignKey {
                child,
                columns,
                parent_columns: vec!["id".into()],
                is_own: false,
            });
            model.target.truncate_table = true;
        },
    ];
    joined(changes, "\n\n", |change| script(dialect, change))
}

#[test]
fn postgres() {
    insta::assert_snapshot!(all_scripts(&crate::postgres::PostgresDialect));
}

#[test]
fn sqlite() {
    insta::assert_snapshot!(all_scripts(&crate::sqlite::SqliteDialect));
}
