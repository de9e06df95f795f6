//! Where a load with a watermark starts, and where it leaves the watermark.

use std::collections::BTreeMap;
use std::time::SystemTime;

use ashore_core::destination::{Overlap, OverlapRange, Snapshot};
use ashore_core::layout::Layout;
use ashore_core::model::{Lookback, OnChangedFile, WriteMode};
use ashore_core::modes::{is_queryable, reloads_fully};
use ashore_core::names::shown;
use ashore_core::row_filter::{Extremes, Marker, RowStats};
use ashore_core::source::{Filter, Shape};
use ashore_core::state::{PendingWatermark, Progress, Transactions};
use ashore_core::system::Purpose;
use ashore_core::types::ColumnType;
use ashore_core::value::infer::of_text;
use ashore_core::value::time::DAY;
use ashore_core::watermark::{LookbackSpan, Scalar, is_after, order_type};
use ashore_core::{Cause, Error, Result};

use super::ways_out::change_hash;
use super::{Request, Work};

/// The default look-backs, for a time and for a number, if the source does not show its open transactions.
const DEFAULT_LOOKBACKS: [&str; 2] = ["1 hour", "10000"];

/// An API's pages are no snapshot: a row on a page that is read already may change before one on a later page does. So
/// its watermark stays behind the start of the run, and by this much more for the difference of the two clocks.
const API_MARGIN: i64 = 60_000_000;

/// What is known, before a load reads, about open transactions that may still commit rows behind the watermark.
#[derive(Debug, Clone, Default)]
pub enum TransactionHorizon {
    #[default]
    Clear,
    Hidden,
    Listed {
        /// Each column's greatest value, from just before the transactions were listed.
        greatest: BTreeMap<String, String>,
        /// The listed transactions that are still open.
        open: Transactions,
        /// The open transactions that the pending watermark still waits for.
        awaited: Transactions,
    },
}

/// Why a load reads its source from the start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rescan {
    /// There may be new rows behind the watermark.
    Behind,
    /// The source's greatest value has fallen below the watermark, so old values may have been reused for other rows.
    Rewound,
}

/// How one load reads by the watermark.
#[derive(Debug, Clone, Default)]
pub struct Reading {
    pub horizon: TransactionHorizon,
    pub rescan: Option<Rescan>,
    /// Whether other models load the table too.
    pub is_shared: bool,
}

/// The watermark columns of one load.
#[derive(Debug, Clone, Default)]
pub struct Watermarks {
    columns: Vec<Column>,
    reading: Reading,
    /// Whether the stored watermark decides which rows are read.
    filters: bool,
    /// The greatest value of the first column that the table may have.
    reached: Option<Scalar>,
    /// The columns that the load writes, and whose values are the same each time that a row is read.
    stable_columns: Vec<String>,
    /// The stable columns that the rows at the watermark were loaded with. Tied rows are compared by these.
    pub tied: Vec<String>,
    /// The `keep_state` hash that overrides a refusal of this load.
    hash: String,
}

#[derive(Debug, Clone)]
struct Column {
    /// The column's cleaned name.
    name: String,
    marker: Marker,
    stored: Option<Scalar>,
    begin: Option<Scalar>,
    reach: Option<LookbackSpan>,
    /// Whether the watermark starts anew from the rows that are read.
    rewinds: bool,
}

fn greater(a: Option<Scalar>, b: Option<Scalar>) -> Option<Scalar> {
    [a, b].into_iter().flatten().reduce(Scalar::max)
}

impl Column {
    /// The least value that a load reads, given the stored watermark and the look-back. `None` if there is no lower
    /// bound.
    fn start(&self, stored: Option<Scalar>, now: i64) -> Option<Scalar> {
        let Some(stored) = stored.filter(|stored| !stored.is_random()) else { return self.begin.clone() };
        let back = self.reach.and_then(|reach| reach.from(&stored, now));
        let start = greater(back.clone(), back.and(self.begin.clone()));
        Some(start.filter(|start| start.key < stored.key).unwrap_or(stored))
    }

    /// Sets the value from which the load reads. If `filters` is false, the stored watermark is ignored.
    fn set_start(&mut self, request: &Request<'_>, filters: bool, rescan: Option<Rescan>) {
        // No time zone is a whole day ahead, so a watermark that far in the future came from a wrong row.
        let is_future = is_after(self.marker.now.saturating_add(DAY), self.marker.ty);
        self.rewinds = rescan == Some(Rescan::Rewound) || self.stored.as_ref().is_some_and(|it| is_future(&it.key));
        let stored = self.stored.clone().filter(|_| filters && rescan.is_none() && !self.rewinds && !request.reload);
        let reads_all =
            request.replay.is_some() || (reloads_fully(&request.model.target) && request.original.is_none());
        self.marker.from = self.start(stored, request.clock()).filter(|_| !reads_all);
    }
}

/// Holds an API's value back if it may be a Unix time, in seconds or milliseconds, that is later than `marker.now`.
fn held_back(value: Scalar, marker: &Marker) -> Scalar {
    let number = value.text.parse::<f64>().ok().filter(|_| marker.ty.is_number()).unwrap_or_default() as i64;
    let unit =
        [1_000_000, 1000].into_iter().find(|unit| (marker.now / unit..(marker.now + DAY) / unit).contains(&number));
    unit.and_then(|unit| Scalar::parse(&(marker.now / unit).to_string(), marker.ty).ok()).unwrap_or(value)
}

fn marker(request: &Request<'_>, at: usize, ty: ColumnType) -> Marker {
    let now = match request.model.source.api() {
        Some(_) => request.clock() - API_MARGIN,
        None => Request { now: request.now.max(SystemTime::now()), ..request.clone() }.clock(),
    };
    Marker { at, ty, from: None, now }
}

impl Watermarks {
    /// The filter for a source whose columns are unknown until it is asked for rows. The watermark's type is taken from
    /// the table, or else inferred from the text of its value.
    pub fn foreseen(request: &Request<'_>, snapshot: &Snapshot, rescan: Option<Rescan>) -> Result<Option<Filter>> {
        let Some((watermark, name)) = request.model.watermark.as_ref().and_then(|it| Some((it, it.columns.first()?)))
        else {
            return Ok(None);
        };
        let name = request.cleaned(name);
        let own = snapshot
            .precondition
            .columns
            .iter()
            .flatten()
            .find(|it| request.cleaned(&it.name) == name && !it.undecided);
        let texts = [snapshot.state.progress.watermark.values.get(&name), watermark.begin.first()];
        let spelt = texts.into_iter().flatten().next().map(|text| of_text(text));
        let Some(ty) = own.map(|column| column.stored.ty).or(spelt).and_then(order_type) else { return Ok(None) };
        let [stored, begin] = texts.map(|text| text.and_then(|text| Scalar::parse(text, ty).ok()));
        let reach = watermark.lookback.as_ref().map(LookbackSpan::new).transpose()?;
        let mut column = Column { name, marker: marker(request, 0, ty), stored, begin, reach, rewinds: false };
        column.set_start(request, !reloads_fully(&request.model.target), rescan);
        // A value that cannot be parsed here fails the load later, once the rows have come.
        Ok(column.marker.from.map(|from| Filter::Newer(vec![(column.name, from)])))
    }

    pub fn new(
        request: &Request<'_>,
        work: &Work,
        reading: Reading,
        (layout, shape): (&Layout, &Shape),
        snapshot: &Snapshot,
    ) -> Result<Self> {
        let model = request.model;
        let progress = &snapshot.state.progress;
        let has_work = !layout.written.is_empty() || model.target.replace_by_watermark;
        let Some(watermark) = model.watermark.as_ref().filter(|_| has_work) else { return Ok(Self::default()) };
        let is_full = reloads_fully(&model.target);
        let reach = watermark.lookback.as_ref().map(LookbackSpan::new).transpose()?;
        let looks_back = reach.is_some() && (work.is_changed || work.parts.is_empty());
        let filters = is_queryable(model) || watermark.cumulative || model.target.replace_by_watermark || looks_back;
        let hash = change_hash(&(&progress.watermark.values, snapshot.precondition.version));
        let mut this = Self { reading, filters, hash, ..Self::default() };
        let mut has_reach = reach.is_none();
        this.stable_columns =
            layout.written.iter().filter(|it| it.purpose == Purpose::Data).map(|it| it.column.name.clone()).collect();
        let is_tied = |name: &&String| {
            let is_old = progress.watermark.tied.is_empty()
                || progress.watermark.tied.iter().any(|it| model.transform.is_same(it, name));
            (is_old && !(filters && !this.reading.is_shared && request.accepts(&this.hash)))
                || layout.watermark.contains(name)
        };
        this.tied =
            this.stable_columns.iter().filter(is_tied).filter(|name| !layout.added.contains(name)).cloned().collect();
        for (number, (name, own)) in watermark.columns.iter().zip(&layout.watermark).enumerate() {
            // A source without columns has no rows either, but the load still needs the range in which it has none.
            has_reach |= layout.sent().any(|it| it.column.name == *own && it.column.undecided);
            let found = layout.sent().enumerate().find(|(_, written)| written.column.name == *own);
            let name = request.cleaned(name);
            let (at, ty) = match found {
                Some((at, written)) => (at, written.column.stored.ty),
                None => (0, layout.column(own).map_or(ColumnType::TEXT, |column| column.stored.ty)),
            };
            // A database filters by its own type, so the values must be ordered by that.
            let declared = shape.column(&name).filter(|_| model.source.database().is_some()).and_then(|column| {
                column.native.as_ref().map(|native| native.stored.ty).filter(|ty| ty.is_fine()).or(column.ty)
            });
            let ty = order_type(declared.unwrap_or(ty)).ok_or_else(|| {
                Error::input(format!("the watermark column {} has a type whose values have no order", shown(&name)))
                    .with_hint("use a number, a date, a time, text or a UUID")
            })?;
            let is_guessed = found.is_some_and(|(_, it)| !it.column.undecided && it.column.inferred)
                && model.transform.schema_hints.iter().all(|hint| request.cleaned(&hint.column) != name);
            if model.source.api().is_some() && matches!(ty, ColumnType::Text(_)) && is_guessed {
                return Err(Error::input(format!(
                    "the watermark column {} is text, which may not sort by time",
                    shown(&name)
                ))
                .with_hint(
                    "in `schema_hints`, give it a timestamp's type and its `format`, or text if it does sort so",
                ));
            }
            let read = |text: Option<&String>, what: &str| {
                let value = text.map(|text| Scalar::parse(text, ty)).transpose();
                value.map_err(|error| {
                    error
                        .context(format!("{what} of {}", shown(&name)))
                        .with_hint("mend `begin`, or use `ashore reset`")
                })
            };
            let stored = read(progress.watermark.values.get(&name).filter(|_| !is_full), "the stored watermark")?;
            let begin = read(watermark.begin.get(number).or(watermark.begin.first()), "`begin`")?;
            if number == 0 {
                let ahead = read(progress.watermark.ahead.as_ref().filter(|_| !is_full), "the stored watermark")?;
                this.reached = greater(stored.clone(), ahead);
            }
            let back = reach.zip(stored.as_ref()).and_then(|(reach, stored)| reach.from(stored, request.clock()));
            has_reach |= back.is_some() || (stored.is_none() && may_reach(reach, ty));
            let guesses = matches!(this.reading.horizon, TransactionHorizon::Hidden)
                && (stored.is_none() || progress.watermark.is_from_source);
            let guess =
                || LookbackSpan::new(&Lookback::Length(DEFAULT_LOOKBACKS[usize::from(ty.is_number())].to_owned())).ok();
            let reach = reach.or_else(|| guess().filter(|_| guesses));
            let mut column = Column { name, marker: marker(request, at, ty), stored, begin, reach, rewinds: false };
            column.set_start(request, filters, this.reading.rescan);
            this.columns.push(column);
        }
        if !has_reach {
            return Err(Error::input("the look-back does not fit any watermark column").with_hint(
                "a length of time or a closing day needs dates or timestamps, and an integer needs numbers",
            ));
        }
        Ok(this)
    }

    pub fn markers(&self) -> Vec<Marker> {
        self.columns.iter().map(|column| column.marker.clone()).collect()
    }

    /// Markers that start at `begin`, so that the older rows of a key pass along with its new ones.
    pub fn markers_of_groups(&self) -> Vec<Marker> {
        let marker = |column: &Column| Marker {
            from: column.marker.from.as_ref().and(column.begin.clone()),
            ..column.marker.clone()
        };
        self.columns.iter().map(marker).collect()
    }

    /// The filter to send to the source. `None` if every row may be new.
    pub fn filter(&self) -> Option<Filter> {
        let bound = |Column { name, marker, .. }: &Column| Some((name.clone(), marker.from.clone()?));
        self.columns
            .iter()
            .map(bound)
            .collect::<Option<Vec<_>>>()
            .filter(|bounds| !bounds.is_empty())
            .map(Filter::Newer)
    }

    /// The value from which the first watermark column is read.
    pub fn from(&self) -> Option<Scalar> {
        self.columns.first()?.marker.from.clone()
    }

    /// Whether the load reads from the watermark on, and so reads the rows at it again.
    pub fn goes_on(&self, request: &Request<'_>) -> bool {
        let is_usual = !request.reload && request.replay.is_none() && self.reading.rescan.is_none();
        self.filters && is_usual && self.columns.iter().all(|column| !column.rewinds)
    }

    pub fn filters(&self) -> bool {
        self.filters
    }

    pub fn reached(&self) -> Option<&Scalar> {
        self.reached.as_ref()
    }

    /// The range that an append reads although the table may already have rows in it. `None` if no rows need comparing.
    pub fn overlap(&self, request: &Request<'_>, work: &Work, layout: &Layout, progress: &Progress) -> Option<Overlap> {
        let Marker { from, ty, .. } =
            &self.columns.first().filter(|_| request.appends() && !request.reload && request.replay.is_none())?.marker;
        let through = self.reached.clone()?.text;
        let range = OverlapRange::Watermark { from: from.as_ref().map(|from| from.text.clone()), through, ty: *ty };
        let is_rewound = progress.watermark.is_rewound || self.reading.rescan == Some(Rescan::Rewound);
        let trusts_keys = self.filters && !is_rewound;
        let mut overlap =
            Overlap { range, compared: self.tied.clone(), trusts_keys, if_repeated: None, if_edited: None };
        let edited = |other_way: String| request.edited(&other_way);
        if self.filters {
            // In a shared table, the number of rows at a watermark value proves nothing.
            overlap.if_edited = match self.reading.is_shared {
                true => (!request.allows_duplicates()).then(|| request.edited_in_shared()),
                false => Some(edited(format!("to keep the table's row: {}", request.keep_state(&self.hash)))),
            };
            return Some(overlap);
        }
        // The table cannot have lines that were added to a file since it was loaded.
        let are_added_lines = !work.parts.is_empty() && work.parts.iter().all(|part| part.after.is_some());
        if are_added_lines
            || !request.marks_rows()
            || (request.allows_duplicates() && !work.is_changed && !progress.files.has_unmarked_rows)
        {
            return None;
        } else if work.is_changed {
            let is_meant = request.allows_duplicates()
                || request.model.source.files().is_some_and(|it| it.on_changed_file == Some(OnChangedFile::Load));
            let setting = request.setting("--on-changed-file load", "source.on_changed_file: load");
            overlap.if_edited = (!is_meant).then(|| edited(format!("to add the rows that the table lacks: {setting}")));
        } else if layout.keys.is_empty() && !progress.files.has_unmarked_rows {
            overlap.if_repeated = Some(request.repeated("the source repeats a row that the table has, at the value"));
        }
        Some(overlap)
    }

    /// Checks a load that recognised old rows only by the state's hashes, and met a row at the watermark whose hash is
    /// not among them. `misses_rows` says whether some stored hash matched no row.
    pub fn check_unknown_row(&self, request: &Request<'_>, has_hashes: bool, misses_rows: bool) -> Result<()> {
        if request.allows_duplicates() || (has_hashes && !misses_rows) || (!has_hashes && request.accepts(&self.hash)) {
            return Ok(());
        } else if has_hashes {
            return Err(request.edited_in_shared());
        }
        Err(Error::state(
            "the state does not know which rows at the watermark the table had before it was drained",
            format!(
                "to leave them out: {}; to append them: {}",
                request.keep_state(&self.hash),
                request.allow_duplicates()
            ),
        ))
    }

    /// Fails if the rows just read show that the load must read more, or that it may overwrite newer rows with older
    /// ones.
    pub fn check(
        &self,
        request: &Request<'_>,
        layout: &Layout,
        row_stats: &RowStats,
        progress: &Progress,
    ) -> Result<()> {
        let target = &request.model.target;
        let extremes = |at: usize| row_stats.extremes.get(at).cloned().unwrap_or_default();
        let stored =
            || self.columns.iter().enumerate().filter_map(|(at, it)| Some((extremes(at), it.stored.as_ref()?)));
        let has_older = stored().any(|(seen, stored)| seen.least.is_some_and(|least| least.key < stored.key));
        let refuse = |message: &str, keeps: &str| {
            let hint =
                format!("to load the table anew: {}; {keeps}: {}", request.refresh(), request.keep_state(&self.hash));
            if request.accepts(&self.hash) { Ok(()) } else { Err(Error::state(message, hint)) }
        };
        if self.reading.rescan.is_some() && target.external_deletes && has_older && !request.reload {
            let message =
                "the source has rows behind the watermark, and the table may have had them before it was drained";
            return refuse(message, "to leave them out");
        }
        let is_carried = layout.watermark.iter().any(|name| layout.position(name).is_none());
        if is_carried && has_older && !self.filters && request.merges() && layout.latest.is_empty() && !request.reload {
            let message =
                "the source has rows from before the watermark, and the table lacks its column to tell which are newer";
            return refuse(message, "to let them win");
        }
        let is_accepted = target.external_deletes && request.accepts(&self.hash);
        if !self.goes_on(request) || target.replace_by_watermark || is_accepted {
            return Ok(());
        }
        let falls_short = stored().any(|(seen, stored)| seen.greatest.is_none_or(|greatest| greatest.key < stored.key));
        if falls_short && progress.watermark.is_from_source && request.model.source.database().is_some() {
            return Err(Error::internal("the source no longer reaches the watermark").because(Cause::SourceRewound));
        } else if row_stats.has_longer_text {
            let message = "the watermark is text, and longer values sort before it";
            return Err(Error::internal(message).because(Cause::RowsBehindWatermark));
        }
        Ok(())
    }

    /// Returns two values: the greatest that no open transaction can commit rows behind, and the pending one that
    /// becomes safe once the open transactions have ended.
    fn safe(&self, column: &Column, latest: Option<Scalar>, before: &Progress) -> [Option<Scalar>; 2] {
        let TransactionHorizon::Listed { greatest, open, awaited } = &self.reading.horizon else {
            return [latest, None];
        };
        let value = |values: &BTreeMap<String, String>| Scalar::parse(values.get(&column.name)?, column.marker.ty).ok();
        let noted = latest.zip(value(greatest)).map(|(latest, greatest)| latest.min(greatest));
        let pending = before.watermark.pending.as_ref().and_then(|it| value(&it.values)).filter(|_| !column.rewinds);
        match (open.is_empty(), awaited.is_empty()) {
            (true, _) => [greater(noted, pending), None],
            (false, true) => [pending, noted],
            (false, false) => [None, pending],
        }
    }

    /// Advances the watermark in `progress`. Returns the value from which the next run reads the first column.
    pub fn advance(&self, request: &Request<'_>, row_stats: &RowStats, progress: &mut Progress) -> Option<Scalar> {
        let saves = request.replay.as_ref().is_none_or(|replay| replay.saves_watermark);
        let before = progress.clone();
        let mut values = BTreeMap::new();
        let mut starts = Vec::new();
        let mut is_from_source = true;
        for (at, column) in self.columns.iter().enumerate() {
            let Extremes { latest, greatest, .. } = row_stats.extremes.get(at).cloned().unwrap_or_default();
            let is_drained = greatest.is_none() && request.model.target.external_deletes;
            let stored = column.stored.clone().filter(|_| !column.rewinds || is_drained);
            let latest =
                latest.map(|it| if request.model.source.api().is_some() { held_back(it, &column.marker) } else { it });
            let [safe, pending] = self.safe(column, latest.filter(|_| saves), &before);
            is_from_source &= stored.as_ref().is_none_or(|stored| {
                safe.as_ref().is_some_and(|safe| safe.key >= stored.key)
                    || (before.watermark.is_from_source && (greatest.is_some() || !request.accepts(&self.hash)))
            });
            let saved = greater(stored, safe);
            let is_beyond = |value: &Scalar| saved.as_ref().is_none_or(|saved| value.key > saved.key);
            if let Some(pending) = pending.filter(is_beyond) {
                values.insert(column.name.clone(), pending.text);
            }
            starts.push(column.start(saved.clone(), request.clock()).filter(|_| self.filters));
            if request.model.target.write_mode == WriteMode::Append && at == 0 {
                let has_left = |reached: &Scalar| starts[0].as_ref().is_some_and(|start| start.key > reached.key);
                progress.watermark.tied.clone_from(if self.reached.as_ref().is_none_or(has_left) {
                    &self.stable_columns
                } else {
                    &self.tied
                });
                progress.watermark.ahead =
                    greater(self.reached.clone(), greatest).filter(is_beyond).map(|ahead| ahead.text);
                progress.watermark.is_rewound |= self.reading.rescan == Some(Rescan::Rewound);
                progress.watermark.is_rewound &= progress.watermark.ahead.is_some();
            }
            match saved {
                Some(saved) => progress.watermark.values.insert(column.name.clone(), saved.text),
                None => progress.watermark.values.remove(&column.name),
            };
        }
        if request.replay.is_none() && !self.columns.is_empty() {
            progress.watermark.is_from_source = is_from_source;
            progress.watermark.pending = match &self.reading.horizon {
                TransactionHorizon::Listed { open, awaited, .. } if !values.is_empty() => Some(PendingWatermark {
                    values,
                    transactions: if awaited.is_empty() { open } else { awaited }.clone(),
                }),
                _ => None,
            };
        }
        starts.into_iter().next().flatten()
    }
}

impl Request<'_> {
    fn edited(&self, other_way: &str) -> Error {
        let message =
            "a row that was appended has changed in the source, or another has taken its place, at the watermark";
        Error::state(message, format!("to load the table anew: {}; {other_way}", self.refresh()))
    }

    fn edited_in_shared(&self) -> Error {
        self.edited(&format!("to append the row as it is now: {}", self.allow_duplicates()))
    }

    /// The refusal for rows that may be repeats, or may be identical by chance.
    pub fn repeated(&self, message: &str) -> Error {
        let hint = format!(
            "if each file repeats the earlier rows: {}; if they are rows of their own: {}",
            self.setting("--cumulative", "source.cumulative: true"),
            self.allow_duplicates()
        );
        Error::state(message, hint)
    }
}

fn may_reach(reach: Option<LookbackSpan>, ty: ColumnType) -> bool {
    if matches!(reach, Some(LookbackSpan::Integer(_))) {
        ty.is_number()
    } else {
        ty.is_moment() || ty == ColumnType::TEXT
    }
}
