//! How rows are written.

use std::num::NonZeroUsize;

use super::FolderLayout;

/// The options that only some destinations have.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct WriteOptions {
    /// The most connections that fill a new or staging table on Postgres. The default is 2.
    pub streams: Option<NonZeroUsize>,
    /// The folders of a Parquet table. The default is `Hive`.
    pub layout: Option<FolderLayout>,
    /// Keeps `_symlink_format_manifest/` in a Delta table up to date.
    pub generate_manifest: bool,
    /// Registers that manifest as a table in AWS Glue, and so implies it.
    pub register_symlink_table: bool,
    /// What comes before the schema in the name of that table's database. The default is `symlink_`.
    pub symlink_database_prefix: Option<String>,
    /// Registers a Delta table as one through Athena, which writes its results to this `s3://` URL.
    pub athena_output_location: Option<String>,
}

impl WriteOptions {
    /// The keys that are set.
    #[doc(hidden)]
    pub fn keys(&self) -> impl Iterator<Item = &'static str> {
        let keys = [
            (self.streams.is_some(), "streams"),
            (self.layout.is_some(), "layout"),
            (self.generate_manifest, "generate_manifest"),
            (self.register_symlink_table, "register_symlink_table"),
            (self.symlink_database_prefix.is_some(), "symlink_database_prefix"),
            (self.athena_output_location.is_some(), "athena_output_location"),
        ];
        keys.into_iter().filter_map(|(is_set, key)| is_set.then_some(key))
    }
}
