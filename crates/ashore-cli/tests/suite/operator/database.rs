//! A table of an application: in a SQLite file, or on Postgres, where a transaction can stay open across runs.

use std::fs;

use ashore_conformance::{Store, World};
use fastrand::Rng;

use super::{By, Mode, Row, Setup, Source, time};

pub struct Database<'w> {
    world: &'w World,
    setup: Setup,
    /// The folder and the name of the SQLite file. `None` on Postgres.
    file: Option<(u32, u32)>,
    has_moved: bool,
    rows: Vec<Row>,
    /// The table's rows at the last run, which it keeps when the source loses them.
    loaded: Vec<Row>,
    /// An open transaction, with the row that it has written.
    open: Option<(Box<dyn Store>, Row)>,
    /// Whether it was seeded anew since the last run. It could else pass the watermark unseen.
    is_reseeded: bool,
    count: u32,
}

fn insert(row: &Row) -> String {
    format!("INSERT INTO src VALUES ({}, '{}', '{}')", row.id, row.at, row.v)
}

impl<'w> Database<'w> {
    pub fn new(world: &'w World, setup: Setup) -> Self {
        let file = (!world.store.url().starts_with("postgres")).then_some((0, 0));
        let (rows, loaded, has_moved, is_reseeded) = Default::default();
        let this = Self { world, setup, file, has_moved, rows, loaded, open: None, is_reseeded, count: 0 };
        this.create();
        this
    }

    fn path(&self) -> String {
        self.file.map(|(folder, name)| format!("data{folder}/app{name}.db")).unwrap_or_default()
    }

    fn sql(&self, sql: &str) {
        if self.file.is_none() {
            return drop(self.world.store.sql(sql));
        }
        fs::create_dir_all(self.world.path(self.path()).parent().unwrap()).unwrap();
        let connection = rusqlite::Connection::open(self.world.path(self.path())).unwrap();
        connection.execute_batch(&format!("PRAGMA synchronous = OFF; {sql}")).unwrap();
    }

    fn create(&self) {
        self.sql("CREATE TABLE src (id integer, at timestamp, v text)");
    }

    /// After the day's run, whose clock says one in the afternoon.
    fn next(&mut self, day: u32) -> Row {
        self.count += 1;
        Row { id: self.count, at: time(day, 14 * 3600 + self.count), v: format!("v{}", self.count) }
    }

    fn add(&mut self, row: Row) -> String {
        let sql = insert(&row);
        self.sql(&sql);
        self.rows.push(row);
        sql
    }

    /// One row, which is older than all before it.
    fn seed(&mut self) -> String {
        self.count += 1;
        (self.rows, self.is_reseeded) = (Vec::new(), true);
        self.add(Row { id: 1, at: time(0, 3600 - self.count), v: format!("seed{}", self.count) })
    }
}

impl Source for Database<'_> {
    fn keys(&self) -> String {
        "connection: app, table: src".to_owned()
    }

    fn url(&self) -> String {
        if self.file.is_some() { format!("sqlite:{}", self.path()) } else { "${URL}".to_owned() }
    }

    fn live(&mut self, rng: &mut Rng, day: u32) -> String {
        let row = self.next(day);
        match (rng.u8(..6), self.open.take_if(|_| rng.bool())) {
            (_, Some((connection, row))) => {
                connection.sql("COMMIT");
                self.rows.push(row);
                "COMMIT".to_owned()
            }
            _ if self.is_reseeded => "the source is left alone".to_owned(),
            (0 | 1, _) if self.file.is_none() && self.open.is_none() && !self.rows.is_empty() => {
                let (connection, sql) = (self.world.store.connect(), format!("BEGIN; {}", insert(&row)));
                connection.sql(&sql);
                self.open = Some((connection, row));
                let later = self.next(day);
                format!("{sql}; and by another, {}", self.add(later))
            }
            (2 | 3, _) if (self.setup.is_keyed() || self.setup.mode == Mode::Truncate) && !self.rows.is_empty() => {
                let at = rng.usize(..self.rows.len());
                self.rows[at] = Row { id: self.rows[at].id, ..row };
                let Row { id, at, v } = &self.rows[at];
                let sql = format!("UPDATE src SET at = '{at}', v = '{v}' WHERE id = {id}");
                self.sql(&sql);
                sql
            }
            _ => self.add(row),
        }
    }

    fn suffer(&mut self, rng: &mut Rng, day: u32, is_renamed: bool) -> String {
        let has_watermark = matches!(self.setup.by, By::Time | By::Id) && self.setup.mode != Mode::Scd2;
        // A source that is seeded anew must stay below a watermark for that to show.
        let can_reseed = has_watermark
            && self.open.is_none()
            && self.loaded.iter().any(|row| self.rows.contains(row) && row.id > 1 && row.at.as_str() < "2205");
        match (rng.u8(..5), self.file) {
            (0, _) if self.setup.mode != Mode::Scd2 && !self.is_reseeded => {
                let row = self.next(day);
                self.add(Row { at: row.at.replace("2025", "2205"), ..row })
            }
            (1, _) if can_reseed => {
                self.sql("DELETE FROM src");
                format!("seeded anew: {}", self.seed())
            }
            (2, Some((folder, name))) if has_watermark && !is_renamed => {
                (self.file, self.has_moved) = (Some((folder, name + 1)), true);
                self.create();
                format!("the source is {}: {}", self.path(), self.seed())
            }
            (3, Some((folder, name))) => {
                let old = self.world.path(self.path());
                self.file = Some((folder + 1, name));
                fs::create_dir(self.world.path(self.path()).parent().unwrap()).unwrap();
                fs::rename(old, self.world.path(self.path())).unwrap();
                format!("the file has moved to {}", self.path())
            }
            _ => self.live(rng, day),
        }
    }

    fn has_moved(&self) -> bool {
        self.has_moved
    }

    fn loaded(&mut self, _rng: &mut Rng) {
        (self.loaded, self.has_moved, self.is_reseeded) = (self.expected(), false, false);
    }

    fn forget_history(&mut self) {
        self.loaded.clear();
    }

    fn expected(&self) -> Vec<Row> {
        let is_replaced = |old: &Row| match self.setup.mode {
            Mode::Truncate => true,
            _ => self.rows.iter().any(|row| row == old || (self.setup.is_keyed() && row.id == old.id)),
        };
        self.loaded.iter().filter(|old| !is_replaced(old)).chain(&self.rows).cloned().collect()
    }
}
