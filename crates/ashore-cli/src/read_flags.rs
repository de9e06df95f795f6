//! The flags of `ashore load` that stand for `read_options`.

use ashore::ReadOptions;
use clap::Args;

#[derive(Args)]
#[group(id = "read", multiple = true)]
#[command(next_help_heading = "Reading files (by default, each is detected)")]
pub struct ReadFlags {
    /// The text between fields, or tab
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    delimiter: Option<String>,

    /// The character around a field, or none [default: "]
    #[arg(long, value_name = "CHAR")]
    quote: Option<String>,

    /// The character that makes text of a quote or a delimiter [default: none, and a quote is doubled]
    #[arg(long, value_name = "CHAR")]
    escape: Option<String>,

    /// Whether the first row has the columns' names
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", ignore_case = true)]
    header: Option<bool>,

    /// The same as --header false
    #[arg(long, conflicts_with = "header")]
    no_header: bool,

    /// How many rows are joined into the columns' names [default: 1, and a second row of names or units is an error]
    #[arg(long, value_name = "N")]
    header_rows: Option<u32>,

    /// How many lines are above the table
    #[arg(long, value_name = "N")]
    skip_rows: Option<u32>,

    /// How many lines are below it, not counting blank ones
    #[arg(long, value_name = "N")]
    skip_footer: Option<u32>,

    /// Whether a line of bare delimiters is left out, and not a row of NULLs [default: true]
    #[arg(long, value_name = "BOOL", ignore_case = true)]
    skip_empty_rows: Option<bool>,

    /// The text's encoding, such as windows-1251 or shift_jis
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,

    /// The words that stand for NULL in any column [default: NA and the like, in columns that are not text]
    #[arg(long, value_name = "A,B", value_delimiter = ',', allow_hyphen_values = true)]
    null_values: Option<Vec<String>>,

    /// Whether numbers are written like 1.234,5 and not like 1,234.5
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", ignore_case = true)]
    decimal_comma: Option<bool>,

    /// The pattern of dates, such as %d/%m/%Y or dd/MM/yyyy
    #[arg(long, value_name = "PATTERN")]
    date_format: Option<String>,

    /// The first of the hundred years that a year of two digits can mean
    #[arg(long, value_name = "YEAR")]
    first_year: Option<u16>,

    /// A workbook's sheet, by name or by position from 1, or a pattern such as '*' for several
    #[arg(long, value_name = "SHEET")]
    sheet: Option<String>,

    /// Make a column a__b of the key b of an object a
    #[arg(long)]
    flatten: bool,

    /// The path of the array that holds the rows of a JSON document, such as data.items
    #[arg(long, value_name = "PATH")]
    records: Option<String>,

    /// Whether name=value folders below the path are columns [default: true]
    #[arg(long, value_name = "BOOL", ignore_case = true)]
    partitions: Option<bool>,
}

impl ReadFlags {
    pub fn options(&self) -> ReadOptions {
        let mut options = ReadOptions::default();
        [options.delimiter, options.quote, options.escape, options.encoding, options.date_format, options.sheet] =
            [&self.delimiter, &self.quote, &self.escape, &self.encoding, &self.date_format, &self.sheet]
                .map(Clone::clone);
        options.header = self.header.or(self.no_header.then_some(false));
        (options.skip_rows, options.skip_footer) = (self.skip_rows, self.skip_footer);
        (options.decimal_comma, options.flatten) = (self.decimal_comma, self.flatten);
        options.skip_empty_rows = self.skip_empty_rows;
        options.header_rows = self.header_rows;
        options.first_year = self.first_year;
        options.partitions = self.partitions;
        options.records.clone_from(&self.records);
        options.null_values.clone_from(&self.null_values);
        options
    }
}
