//! Draws the models' dependency graph, from left to right. Each connected group of models gets rows of its own.

use std::collections::{BTreeMap, HashMap};

use ashore::Overview;
use ashore_core::counted;
use ashore_core::names::prefix;

use super::{State, escaped};

const BOX: usize = 176;
const COLUMN: usize = 226;
const ROW: usize = 28;

struct Node<'a> {
    name: &'a str,
    /// The model's position on the page, and its state. `None` for an upstream that is not on the page.
    model: Option<(usize, State)>,
    upstreams: Vec<usize>,
}

/// The graph's nodes, each after its upstreams.
fn nodes(models: &[Overview]) -> Vec<Node<'_>> {
    let mut all = Vec::new();
    let mut places = HashMap::new();
    for (at, model) in models.iter().enumerate() {
        let mut upstreams = Vec::new();
        for name in &model.upstreams {
            let place = *places.entry(&**name).or_insert(all.len());
            if place == all.len() {
                all.push(Node { name, model: None, upstreams: Vec::new() });
            }
            upstreams.push(place);
        }
        places.insert(&*model.status.model, all.len());
        all.push(Node { name: &model.status.model, model: Some((at, State::of_model(model))), upstreams });
    }
    all
}

/// The column and the row of each node that has an edge, keyed by the node's position.
fn lay_out(nodes: &[Node<'_>]) -> BTreeMap<usize, (usize, usize)> {
    let mut columns = Vec::<usize>::new();
    let mut groups = Vec::from_iter(0..nodes.len());
    for (at, node) in nodes.iter().enumerate() {
        columns.push(node.upstreams.iter().map(|own| columns[*own] + 1).max().unwrap_or(0));
        let joined = Vec::from_iter(node.upstreams.iter().chain([&at]).map(|own| groups[*own]));
        let first = joined.iter().copied().min().unwrap_or(at);
        groups.iter_mut().filter(|group| joined.contains(group)).for_each(|group| *group = first);
    }
    let mut order = Vec::from_iter(0..nodes.len());
    order.sort_by_key(|at| (groups[*at], columns[*at]));
    let mut places = BTreeMap::<usize, (usize, usize)>::new();
    let mut top = 0;
    for group in order.chunk_by(|a, b| groups[*a] == groups[*b]).filter(|group| group.len() > 1) {
        for column in group.chunk_by(|a, b| columns[*a] == columns[*b]) {
            // Place each node as near to its upstreams' mean row as the nodes above it allow.
            let preferred_row = |at: &usize| {
                let rows = nodes[*at].upstreams.iter().filter_map(|own| places.get(own)).map(|(_, row)| row);
                rows.sum::<usize>().checked_div(nodes[*at].upstreams.len()).unwrap_or(top)
            };
            let mut preferred_rows = Vec::from_iter(column.iter().map(|at| (preferred_row(at), *at)));
            let mut next = top;
            preferred_rows.sort_unstable();
            for (preferred_row, at) in preferred_rows {
                places.insert(at, (columns[at], preferred_row.max(next)));
                next = preferred_row.max(next) + 1;
            }
        }
        top = places.values().map(|(_, row)| row + 1).max().unwrap_or(0);
    }
    places
}

pub fn graph(models: &[Overview]) -> String {
    let nodes = nodes(models);
    let places = lay_out(&nodes);
    let mut edges = String::new();
    let mut boxes = String::new();
    let corner = |at: &usize| places.get(at).map(|(column, row)| (column * COLUMN + 1, row * ROW + 1));
    for (node, (x, y)) in places.keys().filter_map(|at| Some((&nodes[*at], corner(at)?))) {
        for (from, start) in node.upstreams.iter().filter_map(corner).map(|(x, y)| (x + BOX, y + 11)) {
            edges += &format!("M{from} {start}C{} {start} {} {2} {x} {2}", from + 25, x - 25, y + 11);
        }
        let link = node.model.map(|(at, _)| format!(r##" href="#m{at}""##)).unwrap_or_default();
        let state = node.model.map_or(State::Missing, |(_, state)| state).name();
        let end = if node.name.len() > 22 { "…" } else { "" };
        boxes += &format!(
            r#"<a{link}><title>{}</title><rect class="box" x="{x}" y="{y}" width="{BOX}" height="22" rx="4"/><rect class="{state}" x="{x}" y="{y}" width="6" height="22"/><text x="{}" y="{}">{}{end}</text></a>"#,
            escaped(node.name),
            x + 12,
            y + 15,
            escaped(prefix(node.name, 22))
        );
    }
    let Some((columns, rows)) = places.values().copied().reduce(|a, b| (a.0.max(b.0), a.1.max(b.1))) else {
        return r#"<h2>Lineage</h2><p class="soft">No model depends on another.</p>"#.to_owned();
    };
    let alone = Some(nodes.len() - places.len()).filter(|count| *count > 0);
    let alone = alone
        .map(|count| format!(r#"<p class="soft">Not shown, with no tie to another: {}</p>"#, counted(count, "model")));
    let width = columns * COLUMN + BOX + 2;
    let height = (rows + 1) * ROW;
    let alone = alone.unwrap_or_default();
    format!(
        r#"<h2>Lineage</h2><div class="card tall"><svg id="lineage" width="{width}" height="{height}"><path class="edge" d="{edges}"/>{boxes}</svg>{alone}</div>"#
    )
}
