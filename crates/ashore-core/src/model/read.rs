//! How files are read.

use crate::options::{Flag, flag, options};

options! {
    /// What ashore should not find out for itself about a source's files. By default, each is detected for each file.
    #[derive(Debug, Clone, Default, PartialEq)]
    #[non_exhaustive]
    pub struct ReadOptions as "Read options" {
        /// The text between fields, or `tab`.
        pub delimiter: Option<String> => key default "detected" .flag(Flag { is_verbatim: true, ..flag("TEXT") }),
        /// The ASCII character around a field, or `none`.
        pub quote: Option<String> => key default "`\"`" .flag(flag("CHAR")),
        /// The ASCII character that makes plain text of a quote, a delimiter, a line end or itself.
        pub escape: Option<String> => key default "none, and a quote is doubled" .flag(flag("CHAR")),
        /// Whether the first row has the columns' names. If not, they are `column_1` and so on.
        pub header: Option<bool> => key default "checked" .flag(Flag { may_be_bare: true, ..flag("BOOL") }),
        /// How many rows are joined into the columns' names.
        pub header_rows: Option<u32> => key default "1, and a second row of names or units is an error"
            .expects("a number of rows")
            .flag(flag("N")),
        /// How many lines are above the table.
        pub skip_rows: Option<u32> => key default "detected" .expects("a number of lines") .flag(flag("N")),
        /// How many lines are below the table, not counting blank ones.
        pub skip_footer: Option<u32> => key default "checked" .expects("a number of lines") .flag(flag("N")),
        /// Whether a line of bare delimiters is left out. If not, it is a row of NULLs.
        pub skip_empty_rows: Option<bool> => key default "true" .flag(flag("BOOL")),
        /// The text's encoding, such as `windows-1251` or `shift_jis`.
        pub encoding: Option<String> => key default "detected" .flag(flag("NAME")),
        /// The words that stand for NULL in any column.
        pub null_values: Option<Vec<String>> => key default "`NA` and the like, in columns that are not text"
            .see("read-options.md#missing-values")
            .flag(Flag { is_verbatim: true, ..flag("A,B") }),
        /// Whether numbers are written like `1.234,5`, and not like `1,234.5`.
        pub decimal_comma: Option<bool> => key default "detected" .flag(Flag { may_be_bare: true, ..flag("BOOL") }),
        /// The pattern of dates, such as `%d/%m/%Y` or `dd/MM/yyyy`.
        pub date_format: Option<String> => key default "detected"
            .see("transforms.md#patterns")
            .flag(flag("PATTERN")),
        /// The first of the hundred years that a two-digit year can mean.
        pub first_year: Option<u16> => key .expects("a year") .flag(flag("YEAR")),
        /// A workbook's sheet, by its name or its position from 1, or a pattern such as `*` for several.
        pub sheet: Option<String> => key default "the first that has a table" .flag(flag("SHEET")),
        /// The path of the array that holds the rows of a JSON document, such as `data.items`.
        pub records: Option<String> => key .see("files.md#json") .flag(flag("PATH")),
        /// Whether `name=value` folders below the path become columns.
        pub partitions: Option<bool> => key default "true" .see("files.md#partition-folders") .flag(flag("BOOL")),
        /// Makes a column `a__b` of the key `b` of an object `a`.
        pub flatten: bool => key default "false" .see("files.md#nested-values") .flag(flag("")),
    }
}

impl ReadOptions {
    /// `sheet`, if it has a wildcard. A sheet's own name cannot have one.
    #[doc(hidden)]
    pub fn sheet_pattern(&self) -> Option<&str> {
        self.sheet.as_deref().filter(|sheet| sheet.contains(['*', '?']))
    }
}
