//! Reads the settings that a variable can give as well as a flag.

use std::path::Path;
use std::time::SystemTime;

pub fn memory(text: Option<&str>) -> ashore::Result<Option<usize>> {
    let Some(text) = text.filter(|text| !text.is_empty()) else { return Ok(None) };
    let (number, unit) = text.split_at(text.find(|c: char| c.is_alphabetic()).unwrap_or(text.len()));
    let units = [
        ("", 1),
        ("b", 1),
        ("k", 1 << 10),
        ("kib", 1 << 10),
        ("kb", 1000),
        ("m", 1 << 20),
        ("mib", 1 << 20),
        ("mb", 1_000_000),
        ("g", 1 << 30),
        ("gib", 1 << 30),
        ("gb", 1_000_000_000),
    ];
    let unit = units.into_iter().find(|(name, _)| unit.eq_ignore_ascii_case(name)).map(|(_, bytes)| f64::from(bytes));
    let bytes =
        number.trim().parse::<f64>().ok().zip(unit).map(|(number, unit)| number * unit).filter(|bytes| *bytes >= 1e6);
    bytes.map(|bytes| Some(bytes as usize)).ok_or_else(|| {
        ashore::Error::usage("--memory-limit (ASHORE_MEMORY_LIMIT) is not a size of 1 MB or more")
            .with_hint("write it like 512MiB or 2GB")
    })
}

pub fn clock(text: Option<&str>) -> ashore::Result<Option<SystemTime>> {
    let Some(text) = text.filter(|text| !text.is_empty()) else { return Ok(None) };
    let moment = ashore_core::value::time::Moment::parse(text);
    let now = moment.and_then(|moment| jiff::Timestamp::from_microsecond(moment.micros).ok()?.try_into().ok());
    now.map(Some).ok_or_else(|| {
        ashore::Error::usage("--now (ASHORE_NOW) is not a date or a timestamp")
            .with_hint("write it like 2025-01-31 or 2025-01-31T08:00:00Z")
    })
}

/// Sets the variables from the `.env` file beside the project file, unless they are set already. Without a project, it
/// reads the `.env` in the working directory.
pub(crate) fn read_env_file(project: Option<&Path>, has_project: bool) -> ashore::Result<()> {
    let here = std::env::current_dir().unwrap_or_default();
    let has_file =
        |folder: &&Path| ["yaml", "yml", "json"].iter().any(|end| folder.join(format!("ashore.{end}")).is_file());
    let folder = match project {
        Some(path) if path.is_dir() => Some(path),
        Some(path) => path.parent(),
        None => here.ancestors().find(has_file).filter(|_| has_project),
    };
    let path = folder.unwrap_or(&here).join(".env");
    // `.env` may be the folder of a Python virtual environment.
    match path.is_file().then(|| dotenvy::from_path(&path)) {
        Some(Err(dotenvy::Error::Io(error))) => {
            Err(ashore::Error::usage(format!("cannot read {}: {error}", path.display())))
        }
        // The parser's own message has the line, which is likely to be a secret.
        Some(Err(_)) => Err(ashore::Error::usage(format!("{} has a line that is not NAME=VALUE", path.display()))
            .with_hint("put single quotes around a value that has spaces, `$` or `#`")),
        _ => Ok(()),
    }
}
