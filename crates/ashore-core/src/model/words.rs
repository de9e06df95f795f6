//! The options that are one of a few words.

use crate::keywords::words;
pub use crate::names::ColumnNames;

words! {
    /// What a load does with the rows that the table already has.
    WriteMode {
        /// Inserts every row.
        Append = "append",
        /// Updates by key, inserts the rest, and deletes nothing.
        UpsertNoDelete = "upsert_no_delete" | "upsert" | "merge_upsert",
/// Updates by key, inserts the rest, and deletes the keys that the source lacks.
Mirror = "mirror",
        /// Replaces the rows of one window.
        RecreatePartition = "recreate_partition",
        /// Replaces every row of each incoming key, or the range that a watermark has read.
        MergeOverwrite = "merge_overwrite",
        /// Keeps each version of a key, with the period in which it held.
        Scd2 = "scd2",
    }
}

words! {
    /// What `scd2` does with a key that a load does not have.
    Scd2Missing {
        /// Nothing.
        Keep = "keep",
        /// Ends its current version, since each load is a snapshot.
        Close = "close",
    }
}

words! {
    /// What to do with a column that the source has and the table lacks.
    NewColumns {
        /// Add it to the table.
        Add = "add",
        /// Fail the load.
        Error = "error",
        /// Leave it out.
        Ignore = "ignore",
    }
}

words! {
    /// What to do when the source needs a wider type than one that ashore inferred.
    TypeChanges {
        /// Widen the table's column.
        Widen = "widen",
        /// As `Widen`, and in SQLite a column of decimals becomes text when a value has more digits than a number
        /// holds.
        WidenToText = "widen_to_text",
        /// Fail the load.
        Error = "error",
    }
}

words! {
    /// How a full reload takes the place of the old rows.
    ReplaceStrategy {
        /// Stages, then deletes and inserts. No reader is blocked.
        FromStaging = "from_staging",
        /// Empties the table and writes into it. Readers wait.
        Truncate = "truncate",
        /// Fills a new table and gives it the old one's name.
        Swap = "swap",
    }
}

words! {
    /// The format of a table in a lake.
    TableFormat {
        /// Delta Lake.
        Delta = "delta",
        /// Apache Iceberg.
        Iceberg = "iceberg",
        /// A plain folder of Parquet files.
        Parquet = "parquet",
        /// A plain folder of CSV files.
        Csv = "csv",
        /// A plain folder of JSON Lines files.
        Jsonl = "jsonl",
    }
}

#[doc(hidden)]
impl TableFormat {
    /// The format that a URL's scheme names. `None` if it is not a lake's.
    pub fn of_url(url: &str) -> Option<Self> {
        url.split_once(':')?.0.parse().ok()
    }

    /// Whether a table is just the files in a folder.
    pub fn is_folder(self) -> bool {
        self == Self::Parquet || self.is_text()
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::Csv | Self::Jsonl)
    }
}

words! {
    /// The codec of Parquet files.
    Compression {
        /// Snappy, which is fast.
        Snappy = "snappy",
        /// Zstandard, which gives smaller files.
        Zstd = "zstd",
        /// gzip.
        Gzip = "gzip",
        /// LZ4, without frames.
        Lz4 = "lz4",
        /// No compression.
        Uncompressed = "none" | "uncompressed",
    }
}

words! {
    /// How the subfolders of a plain folder are named.
    FolderLayout {
        /// `COLUMN=VALUE` for each partition column, which the files then leave out.
        Hive = "hive",
        /// `YEAR/MONTH/DAY` of the one partition column, or else of the window column.
        Date = "date",
    }
}

words! {
    /// A file format.
    Format {
        /// Delimited text.
        Csv = "csv",
        /// Text delimited by tabs.
        Tsv = "tsv",
        /// One JSON object a line.
        JsonLines = "jsonl" | "ndjson",
        /// An array of JSON objects, or objects one after another.
        Json = "json",
        /// Apache Parquet.
        Parquet = "parquet",
        /// Arrow IPC, as a file or as a stream.
        Arrow = "arrow" | "ipc" | "feather",
        /// An Excel workbook.
        Xlsx = "xlsx",
        /// A workbook of Excel 97 to 2003.
        Xls = "xls",
        /// A binary Excel workbook.
        Xlsb = "xlsb",
        /// An OpenDocument spreadsheet.
        Ods = "ods",
        /// An Apache Avro container file.
        Avro = "avro",
    }
}

words! {
    /// What to do with a row that cannot be stored as it is.
    OnBadRow {
        /// Fail the load.
        Fail = "fail",
        /// Put it in the table's rejects table, in the load's commit.
        Reject = "reject",
    }
}

words! {
    /// What to do with a file that has changed since it was loaded.
    OnChangedFile {
        /// Load all of it again.
        Load = "load",
        /// Leave it out.
        Skip = "skip",
    }
}

words! {
    /// How rows get from the source to the table.
    Method {
        /// `Pushdown` where it is possible, and otherwise `Bulk`.
        Auto = "auto",
        /// Through ashore, over the destination's bulk protocol.
        Bulk = "bulk",
        /// Through ashore, as batched INSERT statements.
        Insert = "insert",
        /// Inside the database that source and target share, as `INSERT ... SELECT`.
        Pushdown = "pushdown",
    }
}

words! {
    /// What a model makes.
    Materialization {
        /// A table with the source's rows.
        Table = "table",
        /// A view of the source's query.
        View = "view",
    }
}

words! {
    /// A change in how a model stands.
    Alert {
        /// A run has failed, or has been refused.
        Failure = "failure",
        /// The last successful run is older than the model's `freshness`.
        Stale = "stale",
        /// A run has succeeded after one of those.
        Recovery = "recovery",
    }
}
