//! A place in the binary log: in this server's files, and as GTIDs, which hold on its replicas too.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::changes::Position;
use crate::statement::joined;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Point {
    pub file: String,
    pub offset: u64,
    /// When that file was made. It tells the file from a later one of its name.
    pub created: u32,
    /// As the server writes them. `None` if the server gives its transactions no GTID.
    pub gtids: Option<String>,
}

impl Point {
    pub fn of(position: &Position) -> Self {
        Self::deserialize(&position.point).unwrap_or_default()
    }

    /// It sorts as the log does.
    pub fn place(&self) -> (u64, u64) {
        (file_number(&self.file), self.offset)
    }
}

pub fn file_number(name: &str) -> u64 {
    name.rsplit('.').next().and_then(|number| number.parse().ok()).unwrap_or_default()
}

/// A transaction's id.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Gtid {
    /// The UUID of the server where it began, and its number there.
    MySql(String, u64),
    MariaDb {
        domain: u32,
        server: u32,
        number: u64,
    },
}

/// A set of transactions. Only one of the fields is used.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Gtids {
    /// For MySQL: by UUID, the first and the last number of each range, in order.
    pub ranges: BTreeMap<String, Vec<[u64; 2]>>,
    /// For MariaDB: by domain, the server and the number of the last transaction.
    last: BTreeMap<u32, (u32, u64)>,
}

impl Gtids {
    /// `None` for MySQL's tagged GTIDs.
    pub fn parse(text: &str) -> Option<Self> {
        let mut this = Self::default();
        for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            if let Some((uuid, ranges)) = part.split_once(':') {
                let range = |text: &str| {
                    let (first, last) = text.split_once('-').unwrap_or((text, text));
                    Some([first.parse().ok()?, last.parse().ok()?])
                };
                this.ranges.insert(uuid.to_owned(), ranges.split(':').map(range).collect::<Option<_>>()?);
            } else {
                let mut numbers = part.split('-');
                this.last.insert(
                    numbers.next()?.parse().ok()?,
                    (numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?),
                );
            }
        }
        Some(this)
    }

    pub fn has(&self, gtid: &Gtid) -> bool {
        match gtid {
            Gtid::MySql(uuid, number) => self.has_range(uuid, [*number, *number]),
            Gtid::MariaDb { domain, number, .. } => self.last.get(domain).is_some_and(|(_, last)| number <= last),
        }
    }

    fn has_range(&self, uuid: &str, [first, last]: [u64; 2]) -> bool {
        self.ranges.get(uuid).is_some_and(|ranges| ranges.iter().any(|own| own[0] <= first && last <= own[1]))
    }

    pub fn includes(&self, other: &Self) -> bool {
        other.ranges.iter().all(|(uuid, ranges)| ranges.iter().all(|range| self.has_range(uuid, *range)))
            && other.last.iter().all(|(domain, last)| self.last.get(domain).is_some_and(|own| own.1 >= last.1))
    }

    pub fn add(&mut self, gtid: &Gtid) {
        match gtid {
            Gtid::MariaDb { domain, server, number } => drop(self.last.insert(*domain, (*server, *number))),
            Gtid::MySql(uuid, number) if !self.has(gtid) => {
                let ranges = self.ranges.entry(uuid.clone()).or_default();
                ranges.insert(ranges.partition_point(|range| range[0] < *number), [*number, *number]);
                ranges.dedup_by(|next, range| {
                    let joins = range[1] + 1 == next[0];
                    if joins {
                        range[1] = next[1];
                    }
                    joins
                });
            }
            Gtid::MySql(..) => {}
        }
    }
}

impl fmt::Display for Gtids {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ranges = self
            .ranges
            .iter()
            .map(|(uuid, all)| uuid.clone() + &joined(all, "", |[first, last]| format!(":{first}-{last}")));
        let last = self.last.iter().map(|(domain, (server, number))| format!("{domain}-{server}-{number}"));
        f.write_str(&joined(ranges.chain(last), ",", |part| part))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_closes_its_gaps() {
        let mut set = Gtids::parse("a:1-3:7,\nb:5").unwrap();
        for number in [5, 4, 2, 6, 9] {
            set.add(&Gtid::MySql("a".to_owned(), number));
        }
        assert_eq!(set.to_string(), "a:1-7:9-9,b:5-5");
        assert!(set.includes(&Gtids::parse("a:2-7").unwrap()) && !set.includes(&Gtids::parse("a:8-9").unwrap()));
        assert_eq!(Gtids::parse("a:1-3:tag:1"), None);
    }
}
