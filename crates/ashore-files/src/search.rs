//! Says which marks `compare` could match with a new file, so that a run need not fetch all of a large ledger.

use ashore_core::Result;
use ashore_core::source::File;
use ashore_core::state::MarkSearch;

use crate::compression::Compression;
use crate::first_lines::fingerprints;
use crate::open::Opener;
use crate::rotation::{Rotated, plain_name};

/// Each file adds patterns, which the server tries on every mark.
const MOST_FILES: usize = 8;
/// A larger file takes longer to hash than the marks take to fetch.
const MOST_BYTES: u64 = 32 << 20;

pub fn search_for(opener: &Opener, files: &[File]) -> Result<Option<MarkSearch>> {
    if files.len() > MOST_FILES || files.iter().any(|file| file.bytes > MOST_BYTES) {
        return Ok(None);
    }
    let mut search = MarkSearch::default();
    for file in files {
        let content = opener.content(file)?;
        let Ok(first_lines) = fingerprints(&content) else { return Ok(None) };
        search.first_lines.extend(first_lines);
        let stored = content.scan(content.len)?.text();
        let text = Compression::of(&content)?.hash(&content)?.map_or_else(|| stored.clone(), |hash| hash.text());
        search.hashes.extend([stored, text.clone()]);
        search.contents.push(text);
        search.names.push(plain_name(&file.path).to_owned());
        let location = file.location.to_string_lossy();
        search.locations.extend(Rotated::of(&location).map(|it| it.live));
        search.locations.push(location.into_owned());
    }
    Ok(Some(search))
}
