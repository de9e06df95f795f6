//! JSON records that a program has gathered, to be read as the lines of a file are.

use ashore_core::Result;
use ashore_core::model::{Files, Format, ReadOptions};
use ashore_core::names::Naming;

use crate::content::{Content, Scratch};
use crate::{FileSource, Usage};

/// A temporary file of JSON objects, one on each line.
pub struct RecordWriter(Scratch);

impl RecordWriter {
    pub fn new(label: &str) -> Result<Self> {
        Scratch::new(label).map(Self)
    }

    pub fn write(&mut self, lines: &[u8]) -> Result<()> {
        self.0.write(lines)
    }

    pub fn finish(self) -> Result<Records> {
        self.0.finish().map(Records)
    }
}

#[derive(Clone)]
pub struct Records(Content);

impl Records {
    /// The files that records with these options are read as.
    pub fn spec(options: &ReadOptions) -> Files {
        let mut spec = Files::new("-");
        spec.format = Some(Format::JsonLines);
        spec.read_options = options.clone();
        spec
    }

    pub fn is_empty(&self) -> bool {
        self.0.len == 0
    }

    pub fn source(&self, options: &ReadOptions, naming: Naming) -> Result<FileSource> {
        FileSource::of_records(Self::spec(options), naming, Usage::default(), self.0.clone())
    }
}
