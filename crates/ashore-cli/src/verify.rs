//! A verification as text.

use ashore::{Difference, Result, Verification, Verified};
use ashore_core::counted;
use indicatif::HumanCount;

use crate::output::Output;

/// How many differing windows are listed. `--json` has them all.
const SHOWN: usize = 20;

fn line(own: &Difference) -> String {
    let counts = [(own.missing, "missing"), (own.extra, "extra"), (own.changed, "changed")];
    let counts = Vec::from_iter(
        counts.iter().filter(|it| it.0 > 0).map(|(count, what)| format!("{} {what}", HumanCount(*count))),
    );
    let source = HumanCount(own.source.rows);
    let target = HumanCount(own.target.rows);
    let window = own.window.as_deref().unwrap_or("all rows");
    let keys = own.keys.join("; ").replace(char::is_control, " ");
    format!("{window}: {source} in the source, {target} in the table; {}, such as {keys}", counts.join(", "))
}

/// Shows the verifications of the models that were `named`. Returns whether any has failed or differs.
pub fn show(all: &[Verified], named: &[String], output: Output) -> Result<bool> {
    for Verified { verification, .. } in all {
        verification.notices.iter().for_each(|text| output.notice(&verification.model, text));
    }
    match (all, named) {
        ([one], [name]) if one.verification.model == *name => {
            one.error.clone().map_or(Ok(()), Err)?;
            output.either(&one.verification, lines(&one.verification));
        }
        _ => {
            let done = all.iter().filter(|it| it.error.is_none()).flat_map(|it| lines(&it.verification));
            output.either(&serde_json::json!({"models": all}), done);
            all.iter().filter_map(|it| it.error.as_ref()).for_each(|error| output.log.error(None, error));
        }
    }
    Ok(all.iter().any(|it| it.error.is_some() || !it.verification.differences.is_empty()))
}

fn lines(found: &Verification) -> Vec<String> {
    let title = crate::output::title(&found.model, &found.table);
    let windows = counted(found.windows, "window");
    let mut lines = vec![match found.differences.len() {
        0 => format!("{title}: equal to its source, with {} in {windows}", counted(found.target.rows, "row")),
        count => format!("{title}: differs from its source in {count} of {windows}"),
    }];
    for (what, all) in [("loaded again", &found.repaired), ("differs", &found.differences)] {
        lines.extend(all.iter().take(SHOWN).map(|own| format!("  {what}: {}", line(own))));
        if all.len() > SHOWN {
            lines.push(format!("  and {} more", all.len() - SHOWN));
        }
    }
    let others = [
        (found.pending, "beyond the watermark, for the next run"),
        (found.kept, "kept, with keys that the source lacks"),
    ];
    lines
        .extend(others.iter().filter(|it| it.0 > 0).map(|(rows, what)| format!("  {what}: {}", counted(*rows, "row"))));
    lines
}
