//! How files are read.

/// What ashore should not find out for itself about a source's files. By default, each is detected for each file.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ReadOptions {
    /// The text between fields, or `tab`.
    pub delimiter: Option<String>,
    /// The ASCII character around a field, or `none`. The default is `"`.
    pub quote: Option<String>,
    /// The ASCII character that makes text of a quote, a delimiter, a line end or itself. The default is none.
    pub escape: Option<String>,
    /// Whether the first row has the columns' names. If not, they are `column_1` and so on.
    pub header: Option<bool>,
    /// How many rows are joined into the columns' names. By default it is one, and a second that looks like names is an error.
    pub header_rows: Option<u32>,
    /// How many lines are above the table.
    pub skip_rows: Option<u32>,
    /// How many lines are below it, not counting blank ones.
    pub skip_footer: Option<u32>,
    /// Whether a line of bare delimiters is left out, and not a row of NULLs. The default is true.
    pub skip_empty_rows: Option<bool>,
    /// The text's encoding, such as `windows-1251` or `shift_jis`.
    pub encoding: Option<String>,
    /// The words that stand for NULL in any column. By default, `NA` and the like do in columns that are not text.
    pub null_values: Option<Vec<String>>,
    /// Whether `1,234` is a little more than one, and `1.234` a thousand times that.
    pub decimal_comma: Option<bool>,
    /// A pattern such as `%d/%m/%Y` or `dd/MM/yyyy`.
    pub date_format: Option<String>,
    /// The first of the hundred years that a year of two digits can mean.
    pub first_year: Option<u16>,
    /// A workbook's sheet, by its name or its position from 1, or a pattern for several. The default is the first that
    /// has a table.
    pub sheet: Option<String>,
    /// Makes a column `a__b` of the key `b` of an object `a`.
    pub flatten: bool,
    /// The path of the array that holds the rows of a JSON document, such as `data.items`.
    pub records: Option<String>,
    /// Whether `name=value` folders below the path are columns. The default is true.
    pub partitions: Option<bool>,
}

impl ReadOptions {
    /// `sheet`, if it has a wildcard. A sheet's own name cannot have one.
    #[doc(hidden)]
    pub fn sheet_pattern(&self) -> Option<&str> {
        self.sheet.as_deref().filter(|sheet| sheet.contains(['*', '?']))
    }
}
