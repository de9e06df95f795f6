//! How rows are written.

use std::num::NonZeroUsize;

use super::{Compression, FolderLayout};
use crate::options::{flag, options};

options! {
    /// The options that only some destinations have.
    #[derive(Debug, Clone, Default, PartialEq)]
    #[non_exhaustive]
    pub struct WriteOptions as "Write options" {
        /// The most connections that fill a new table or a staging table on Postgres.
        pub streams: Option<NonZeroUsize> => key default "2"
            .expects("a number of connections, from 1")
            .see("postgres.md#several-streams"),
        /// How the subfolders of a Parquet, CSV or JSON Lines table are named.
        pub layout: Option<FolderLayout> => key default "`hive`" .see("lakes.md#plain-folders"),
        /// The codec of the new files of a Parquet, Delta or Iceberg table.
        pub compression: Option<Compression> => key default "`snappy`" .flag(flag("CODEC")),
        /// Has a Delta or Iceberg table mark the rows that change as deleted, instead of rewriting their files.
        pub deletion_vectors: bool => key default "false" .see("lakes.md#small-changes") .flag(flag("")),
        /// Keeps `_symlink_format_manifest/` in a Delta table up to date.
        pub generate_manifest: bool => key default "false" .see("lakes.md#follow-ups"),
        /// Registers that manifest as a table in AWS Glue. It implies `generate_manifest`.
        pub register_symlink_table: bool => key default "false",
        /// What comes before the schema in the name of that Glue table's database.
        pub symlink_database_prefix: Option<String> => key default "`symlink_`",
        /// Registers a Delta table through Athena, which writes its results to this `s3://` URL.
        pub athena_output_location: Option<String> => key,
    }
}

impl WriteOptions {
    /// The keys that are set.
    #[doc(hidden)]
    pub fn keys(&self) -> impl Iterator<Item = &'static str> {
        let keys = [
            (self.streams.is_some(), "streams"),
            (self.layout.is_some(), "layout"),
            (self.compression.is_some(), "compression"),
            (self.deletion_vectors, "deletion_vectors"),
            (self.generate_manifest, "generate_manifest"),
            (self.register_symlink_table, "register_symlink_table"),
            (self.symlink_database_prefix.is_some(), "symlink_database_prefix"),
            (self.athena_output_location.is_some(), "athena_output_location"),
        ];
        keys.into_iter().filter_map(|(is_set, key)| is_set.then_some(key))
    }
}
