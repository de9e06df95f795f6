//! The one error type.
#![warn(missing_docs)]

use std::fmt;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::types::ColumnType;

/// The hint of a failed check. `Error::without_values` recognises a failed check by it.
pub const CHECK_HINT: &str = "the load was rolled back; mend the source or the check, and run again";

/// A result whose error is ashore's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, named for what the caller can do about it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The options, the model or the project file are wrong. Nothing was touched.
    Usage,
    /// A row cannot be stored as it is. Mend the data or the column.
    BadRow,
    /// The source cannot be found or read.
    Source,
    /// The destination cannot be reached, or refused the load.
    Destination,
    /// The stored state does not go with the source, the model or the table, so the load could lose or double rows.
    /// Nothing of it was written, and the hint has the ways out.
    State,
    /// A lost connection or a deadlock. The same load may succeed later.
    Transient,
    /// The run was cancelled, and its open load rolled back.
    Interrupted,
    /// The reply to a commit was lost, and the destination could not be asked whether it happened.
    Unsettled,
    /// A fault in ashore.
    Internal,
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A cause that the caller reacts to, for example by loading in another way or by skipping the load.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// A value does not fit a type that was inferred.
    TypeMismatch,
    /// The destination found two rows with one key.
    DuplicateKey,
    /// The destination found a foreign key broken.
    MissingParent,
    /// The load went direct, and turned out to need staging.
    NeedsStaging,
    /// A view cannot be replaced in place, since its columns have changed.
    OtherColumns,
    /// A window needs files in date folders that were not listed.
    NeedsOldFolders,
    /// Another run got to the load first.
    Conflict,
    /// A lock was not granted at once.
    Locked,
    /// The server takes no table without a primary key.
    NeedsPrimaryKey,
    /// The role lacks a right.
    Denied,
    /// Row security would hide rows.
    HiddenRows,
    /// No server answered.
    Unreachable,
    /// The source got no connection while the load held one.
    PoolExhausted,
    /// The source may have rows behind the watermark, so all of it must be read.
    RowsBehindWatermark,
    /// The source no longer reaches the watermark, so all of it must be read, and the watermark moved back.
    SourceRewound,
    /// A rejected record has no readable key, so the load cannot tell which keys the source lacks.
    UnreadableKey,
    /// A table or a column that a statement names is not there.
    Undefined,
    /// A variable of the project is not set, or a secret cannot be read.
    Unset,
}

/// A place in a project file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Place {
    /// The file.
    pub file: String,
    /// The line, from 1.
    pub line: usize,
    /// The column, from 1.
    pub column: usize,
    /// The text of that line, with secrets masked.
    #[serde(skip)]
    pub text: String,
}

/// What failed, where, and what to do about it.
#[derive(Debug, Clone)]
pub struct Error(Box<Details>);

#[derive(Debug, Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    hint: Option<String>,
    place: Option<Place>,
    others: Vec<Error>,
    cause: Option<Cause>,
    needs: Option<(String, ColumnType)>,
    is_refusal: bool,
    /// The suffix of the message that contains a row's values.
    values: Option<String>,
    table: Option<usize>,
}

/// Serialises an error as the keys `error` and `error_kind`, to be flattened into the JSON object that it is about.
pub fn error_fields<S: Serializer>(error: &Option<Error>, serializer: S) -> Result<S::Ok, S::Error> {
    let mut fields = serializer.serialize_map(None)?;
    if let Some(error) = error {
        fields.serialize_entry("error", &error.to_string())?;
        fields.serialize_entry("error_kind", &error.kind())?;
    }
    fields.end()
}

impl Error {
    /// An error of this kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Box::new(Details {
            kind,
            message,
            hint: None,
            place: None,
            others: Vec::new(),
            cause: None,
            needs: None,
            is_refusal: false,
            values: None,
            table: None,
        }))
    }

    /// Says what to do about it.
    #[must_use]
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What failed.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// What to do about it, if there is advice.
    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }

    /// Where in a project file the mistake is.
    pub fn place(&self) -> Option<&Place> {
        self.0.place.as_ref()
    }

    /// Further mistakes that the same pass found.
    pub fn others(&self) -> &[Error] {
        &self.0.others
    }
}

/// For connectors and the runner.
#[doc(hidden)]
impl Error {
    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub fn bad_row(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::BadRow, message)
    }

    /// A bad row that a destination has found, without saying which.
    pub fn refusal(message: impl Into<String>) -> Self {
        Self::bad_row(message).maybe_a_refusal()
    }

    /// Marks a destination's error as one that a single row may have caused.
    #[must_use]
    pub fn maybe_a_refusal(mut self) -> Self {
        self.0.is_refusal = true;
        self
    }

    pub fn is_refusal(&self) -> bool {
        self.0.is_refusal && matches!(self.0.kind, ErrorKind::BadRow | ErrorKind::Destination)
    }

    pub fn input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Source, message)
    }

    pub fn destination(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Destination, message)
    }

    pub fn state(message: impl Into<String>, ways_out: impl Into<String>) -> Self {
        Self::new(ErrorKind::State, message).with_hint(ways_out)
    }

    pub fn transient(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Transient, message)
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Internal, message).with_hint("this is a fault in ashore; please report it")
    }

    /// One error that carries all of these, or `Ok` when there is none.
    pub fn all(errors: impl IntoIterator<Item = Error>) -> Result<()> {
        let mut errors = errors.into_iter();
        let Some(mut first) = errors.next() else { return Ok(()) };
        for mut error in errors {
            let others = std::mem::take(&mut error.0.others);
            first.0.others.extend([error].into_iter().chain(others));
        }
        Err(first)
    }

    /// This error without its `others`.
    #[must_use]
    pub fn alone(&self) -> Self {
        Self(Box::new(Details { others: Vec::new(), ..*self.0.clone() }))
    }

    #[must_use]
    pub fn at(mut self, file: String, line: usize, column: usize, text: String) -> Self {
        self.0.place = Some(Place { file, line, column, text });
        self
    }

    #[must_use]
    pub fn context(mut self, context: impl fmt::Display) -> Self {
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }

    /// Appends text with a row's values to the message. `without_values` strips it again.
    #[must_use]
    pub fn ending(mut self, text: &str) -> Self {
        self.0.message.push_str(text);
        self.0.values = Some(text.to_owned());
        self
    }

    /// The message without any row's values, so that it may be stored. A server's own refusal can have values anywhere,
    /// so only the row's place is kept of it.
    pub fn without_values(&self) -> String {
        let message = self.message();
        let is_check = self.hint() == Some(CHECK_HINT) && !message.contains(": ");
        if let Some(start) = self.0.values.as_ref().and_then(|values| message.strip_suffix(values)) {
            return start.to_owned();
        } else if is_check || (self.kind() != ErrorKind::BadRow && !self.0.is_refusal) {
            return message.to_owned();
        }
        let place = place_of_row(message).map(|place| format!("{place}: ")).unwrap_or_default();
        format!("{place}a row cannot be stored; the run's own output says why")
    }

    #[must_use]
    pub fn reworded(mut self, change: impl Fn(&str) -> String) -> Self {
        self.reword(&change);
        self
    }

    fn reword(&mut self, change: &dyn Fn(&str) -> String) {
        self.0.message = change(&self.0.message);
        self.0.hint = self.0.hint.as_deref().map(change);
        self.0.values = self.0.values.as_deref().map(change);
        self.0.others.iter_mut().for_each(|other| other.reword(change));
    }

    #[must_use]
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    #[must_use]
    pub fn because(mut self, cause: Cause) -> Self {
        self.0.cause = Some(cause);
        self
    }

    /// Notes that this column of the table would take the value if it had this type.
    #[must_use]
    pub fn needing(mut self, column: &str, ty: ColumnType) -> Self {
        self.0.needs = Some((column.to_owned(), ty));
        self
    }

    /// Says which of a load's tables the error is about, unless that is known already.
    #[must_use]
    pub fn in_table(mut self, position: usize) -> Self {
        self.0.table.get_or_insert(position);
        self
    }

    #[must_use]
    pub fn without_table(mut self) -> Self {
        self.0.table = None;
        self
    }

    /// The position in the load of the table that the error is about. An error of the whole load gives 0.
    pub fn table(&self) -> usize {
        self.0.table.unwrap_or(0)
    }

    /// The column, and the type that it would need to take the value. See `needing`.
    pub fn needs(&self) -> Option<&(String, ColumnType)> {
        self.0.needs.as_ref()
    }

    pub fn is(&self, cause: Cause) -> bool {
        self.0.cause == Some(cause)
    }
}

/// The start of a message, up to the number of a line or a row and the name of a column.
fn place_of_row(message: &str) -> Option<&str> {
    let number = [", line ", ", row "].iter().filter_map(|word| Some(message.find(word)? + word.len())).min()?;
    let rest = message[number..].trim_start_matches(|c: char| c.is_ascii_digit());
    let column = rest.strip_prefix(", column \"").or_else(|| rest.strip_prefix(": column \""));
    let rest = column.and_then(|name| Some(name.split_once('"')?.1)).unwrap_or(rest);
    // A value is in quotes or follows an equals sign, and may have those words too.
    (!message[..number].contains(['\'', '"', '='])).then(|| &message[..message.len() - rest.len()])
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(place) = self.place() {
            write!(f, "{}:{}:{}: ", place.file, place.line, place.column)?;
        }
        f.write_str(self.message())?;
        if let Some(hint) = self.hint() {
            write!(f, " ({hint})")?;
        }
        self.others().iter().try_for_each(|other| write!(f, "\n{other}"))
    }
}

impl std::error::Error for Error {}

impl From<arrow_schema::ArrowError> for Error {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self::internal(error.to_string())
    }
}

/// A broken rule, and the key that it is about: `target.columns.2.type`.
#[derive(Debug)]
pub struct Problem {
    /// The key's path in the model.
    pub key: String,
    /// What is wrong with it.
    pub error: Error,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rewording_reaches_every_part() {
        let errors = ["first secret", "second secret"].map(|message| Error::destination(message).ending(": secret"));
        let error = Error::all(errors).unwrap_err().reworded(|text| text.replace("secret", "***"));
        assert_eq!(error.others()[0].message(), "second ***: ***");
        assert_eq!(error.without_values(), "first ***");
    }
}
