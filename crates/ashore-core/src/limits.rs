//! What a destination can store, and where it puts a table that names no schema.

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The destination's name in messages.
    pub product: &'static str,
    pub name_bytes: usize,
    pub columns: usize,
    /// Whether `A` and `a` are different names.
    pub case_sensitive: bool,
    pub text_takes_nul: bool,
    /// Whether a float can be NaN or infinite.
    pub floats_take_nan: bool,
    /// Whether a column keeps the length of a text and the digits of a time that it was declared with.
    pub keeps_lengths: bool,
    /// The greatest precision and scale of a decimal. `None` if the destination has decimals of any length.
    pub decimals: Option<(u16, i16)>,
    /// Whether a decimal is a 64-bit integer or float, so that a column with longer values must be text.
    pub short_decimals: bool,
    /// The earliest date, in days since 1970, if the destination has infinite dates and dates outside the years 1 to
    /// 9999.
    pub first_day: Option<i32>,
    /// Whether a time can be negative, or longer than a day.
    pub long_times: bool,
    /// Whether the destination has list types, which it reads from JSON.
    pub has_lists: bool,
}

impl Limits {
    /// The limits of a destination that takes every value, and whose names are case-insensitive.
    pub const fn new(product: &'static str, name_bytes: usize, columns: usize) -> Self {
        Self {
            product,
            name_bytes,
            columns,
            case_sensitive: false,
            text_takes_nul: true,
            floats_take_nan: true,
            keeps_lengths: true,
            decimals: None,
            short_decimals: false,
            first_day: None,
            long_times: false,
            has_lists: false,
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Defaults {
    pub catalog: String,
    pub schema: Option<String>,
    /// Whether the server keeps the names of schemas and tables in lower case, however they are quoted.
    pub folds_names: bool,
}

impl Defaults {
    pub fn new(catalog: String, schema: Option<String>) -> Self {
        Self { catalog, schema, folds_names: false }
    }
}
