//! A folder of one file a day.

use std::collections::BTreeMap;
use std::fs;

use ashore_conformance::World;
use fastrand::Rng;

use super::{By, Mode, Row, Setup, Source, time};

#[derive(Default)]
struct File {
    rows: Vec<Row>,
    /// The folder that it is in, below the source's.
    place: &'static str,
    is_archived: bool,
    /// Both since the last run. A file that has another place and other rows is another file.
    has_moved: bool,
    is_resaved: bool,
}

pub struct Folder<'w> {
    world: &'w World,
    setup: Setup,
    name: String,
    has_moved: bool,
    /// By their days.
    files: BTreeMap<u32, File>,
    /// The days of the files that were ever there.
    taken: Vec<u32>,
    copies: Vec<String>,
    /// Makes each time and each value one of its own.
    count: u32,
}

impl<'w> Folder<'w> {
    pub fn new(world: &'w World, setup: Setup) -> Self {
        let (files, taken, copies) = Default::default();
        fs::create_dir(world.path("archive")).unwrap();
        Self { world, setup, name: "in".to_owned(), has_moved: false, files, taken, copies, count: 0 }
    }

    /// From day 8 on, so that the order of names is not that of days.
    fn path(&self, day: u32) -> String {
        let file = &self.files[&day];
        let folder = if file.is_archived { "archive/".to_owned() } else { format!("{}/{}", self.name, file.place) };
        format!("{folder}day{}.csv", day + 8)
    }

    fn save(&self, day: u32) {
        let lines = self.files[&day].rows.iter().map(|row| format!("{},{},{}\n", row.id, row.at, row.v));
        self.world.write(&self.path(day), format!("id,at,v\n{}", String::from_iter(lines)));
    }

    fn relocate(&mut self, day: u32, change: impl FnOnce(&mut File)) {
        let old = self.world.path(self.path(day));
        change(self.files.get_mut(&day).unwrap());
        let new = self.world.path(self.path(day));
        fs::create_dir_all(new.parent().unwrap()).unwrap();
        fs::rename(old, new).unwrap();
    }

    /// Adds rows of `of_day` to the file of `day`.
    fn grow(&mut self, rng: &mut Rng, day: u32, of_day: u32) -> String {
        for _ in 0..rng.u8(1..3) {
            self.count += 1;
            let row = Row { id: rng.u32(1..5), at: time(of_day, self.count), v: format!("v{}", self.count) };
            self.files.entry(day).or_default().rows.push(row);
        }
        self.taken.push(day);
        self.save(day);
        format!("{} has {:?}", self.path(day), self.files[&day].rows)
    }

    fn pick(&self, rng: &mut Rng, is_fit: impl Fn(&File) -> bool) -> Option<u32> {
        rng.choice(Vec::from_iter(
            self.files.iter().filter(|(_, it)| !it.is_archived && is_fit(it)).map(|(day, _)| *day),
        ))
    }

    fn tidy(&mut self, rng: &mut Rng) -> String {
        let Some(day) = self.pick(rng, |file| !file.is_resaved) else { return "there is no file to move".to_owned() };
        self.relocate(day, |file| (file.place, file.has_moved) = ("done/", true));
        format!("moved to {}", self.path(day))
    }
}

impl Source for Folder<'_> {
    fn keys(&self) -> String {
        format!("path: {}", self.name)
    }

    fn live(&mut self, rng: &mut Rng, day: u32) -> String {
        if !self.files.is_empty() && rng.u8(..4) == 0 { self.tidy(rng) } else { self.grow(rng, day, day) }
    }

    fn suffer(&mut self, rng: &mut Rng, today: u32, is_renamed: bool) -> String {
        let (missed, any) =
            (rng.choice(Vec::from_iter((0..today).filter(|day| !self.taken.contains(day)))), self.pick(rng, |_| true));
        match (rng.u8(..7), missed, any) {
            (0 | 1, Some(day), _) => self.grow(rng, day, day),
            (2, _, Some(day)) => self.grow(rng, day, day - u32::from(self.setup.by == By::Windows && day > 0)),
            (3, _, Some(day)) if !self.files[&day].has_moved => {
                self.count += 1;
                let file = self.files.get_mut(&day).unwrap();
                (file.rows[0].v, file.is_resaved) = (format!("mended{}", self.count), true);
                self.save(day);
                format!("{} is saved again", self.path(day))
            }
            (4, _, Some(day)) if !self.setup.is_keyed() && self.copies.is_empty() => {
                self.copies.push(format!("copy of day {day}.csv"));
                self.files.get_mut(&day).unwrap().has_moved = true;
                format!("{} is to be copied", self.path(day))
            }
            (5, ..) if !is_renamed && self.files.values().all(|file| !file.is_resaved) => {
                let old = self.world.path(&self.name);
                (self.name, self.has_moved) = (format!("{}x", self.name), true);
                fs::rename(old, self.world.path(&self.name)).unwrap();
                self.files.values_mut().for_each(|file| file.has_moved = true);
                format!("the folder is {}", self.name)
            }
            _ => self.tidy(rng),
        }
    }

    fn has_moved(&self) -> bool {
        self.has_moved
    }

    fn before_run(&mut self) {
        // A copy is made last, since one of a file's former content is no repeat of anything.
        for name in &self.copies {
            let day = name.trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap();
            self.world.write(&format!("{}/{name}", self.name), fs::read(self.world.path(self.path(day))).unwrap());
        }
    }

    fn loaded(&mut self, rng: &mut Rng) {
        self.has_moved = false;
        self.files.values_mut().for_each(|file| (file.has_moved, file.is_resaved) = (false, false));
        if self.setup.mode != Mode::Truncate && rng.u8(..4) == 0 {
            Vec::from_iter(self.files.keys().copied())
                .into_iter()
                .for_each(|day| self.relocate(day, |it| it.is_archived = true));
        }
    }

    fn forget_history(&mut self) {
        self.files.retain(|_, file| !file.is_archived);
    }

    fn is_empty(&self) -> bool {
        self.files.values().all(|file| file.is_archived)
    }

    fn obey(&mut self, rng: &mut Rng, hint: &str) -> bool {
        if hint.contains("remove it") {
            self.copies
                .drain(..)
                .for_each(|name| fs::remove_file(self.world.path(format!("{}/{name}", self.name))).unwrap());
        } else if hint.contains("put them back") || (hint.contains("put those back") && rng.bool()) {
            Vec::from_iter(self.files.keys().copied())
                .into_iter()
                .for_each(|day| self.relocate(day, |it| it.is_archived = false));
        } else {
            return false;
        }
        true
    }

    fn expected(&self) -> Vec<Row> {
        let mut rows: Vec<Row> = Vec::new();
        for file in self.files.values() {
            if self.setup.mode == Mode::Overwrite {
                rows.retain(|old| file.rows.iter().all(|row| row.id != old.id));
            }
            for row in &file.rows {
                rows.retain(|old| self.setup.mode != Mode::Upsert || old.id != row.id);
                rows.push(row.clone());
            }
        }
        rows
    }
}
