//! A cache of the last few downloaded or unpacked files. Each file is opened twice: to describe it, and to read it.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use ashore_core::Result;
use ashore_core::source::File;

use crate::content::Content;

/// The most copies that are kept, and the most bytes that they may take, not counting the newest copy.
const KEPT_FILES: usize = 64;
const KEPT_BYTES: u64 = 1 << 30;

type Key = (PathBuf, Option<SystemTime>);

#[derive(Default)]
pub struct Copies(Mutex<VecDeque<(Key, Content)>>);

impl Copies {
    /// Returns the cached copy of the file as it was listed. If there is none, calls `make` and caches the result.
    pub fn get(&self, file: &File, make: impl FnOnce() -> Result<Content>) -> Result<Content> {
        let key = (file.location.clone(), file.modified);
        let kept = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, content)) = kept().iter().find(|(own, _)| *own == key) {
            return Ok(content.clone());
        }
        let content = make()?;
        let mut kept = kept();
        while kept.len() >= KEPT_FILES || kept.iter().map(|(_, copy)| copy.len).sum::<u64>() > KEPT_BYTES {
            kept.pop_front();
        }
        kept.push_back((key, content.clone()));
        Ok(content)
    }
}
