//! What a database says about a table.

use ashore_core::layout::TableColumn;
use ashore_core::resolve::Resolved;

/// A table's name, unquoted.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Relation {
    pub schema: Option<String>,
    pub name: String,
}

impl Relation {
    pub fn new(schema: &str, name: impl Into<String>) -> Self {
        Self { schema: Some(schema.to_owned()), name: name.into() }
    }

    pub fn target(table: &Resolved) -> Self {
        Self { schema: table.schema.clone(), name: table.name.clone() }
    }

    /// Its name in a message, if it is a view.
    pub fn as_view(&self) -> String {
        format!("view {}{}", self.schema.iter().map(|schema| format!("{schema}.")).collect::<String>(), self.name)
    }

    /// Another name in the same schema.
    #[must_use]
    pub fn sibling(&self, name: impl Into<String>) -> Self {
        Self { schema: self.schema.clone(), name: name.into() }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LiveTable {
    /// Differs from that of an earlier table of this name. Empty if the table has none.
    pub identity: String,
    /// When it was created or last altered, where a restored copy has the same identity.
    pub created: Option<String>,
    pub columns: Vec<TableColumn>,
    pub is_view: bool,
    /// Why the bulk path may not write into it.
    pub refuses_bulk: Option<&'static str>,
    /// Why no load can go into it.
    pub refuses_loads: Option<&'static str>,
    pub has_triggers: bool,
    /// Whether it may answer a broken constraint by dropping or deleting a row.
    pub has_conflict_rule: bool,
    /// Whether it has a foreign key.
    pub is_child: bool,
    /// The foreign keys that point at it.
    pub children: Vec<ForeignKey>,
    /// Tables whose rows a delete here could change by a cascade that ashore cannot check for first.
    pub unseen_children: Vec<String>,
    /// Whether tables that the role cannot see may point at it.
    pub may_have_hidden_children: bool,
    /// Its own foreign keys, where the database checks them row by row. `child` is the table that each points at.
    pub parents: Vec<ForeignKey>,
    /// Whether row security may hide some of its rows from the role.
    pub hides_rows: bool,
    /// Those over plain columns and all rows.
    pub indexes: Vec<LiveIndex>,
    /// Whether this connection can give it an index.
    pub may_index: bool,
    /// Whether a unique index can be over any of its columns, which is not so when it is partitioned.
    pub may_key: bool,
    /// If it can take a `DmlSyntax::merge`: how many of its indexes, of any kind, can refuse a row.
    pub merges: Option<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ForeignKey {
    pub child: Relation,
    pub columns: Vec<String>,
    pub parent_columns: Vec<String>,
    /// Whether child and parent are one table.
    pub is_own: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LiveIndex {
    pub columns: Vec<String>,
    pub unique: bool,
    pub primary: bool,
}

/// What it takes to put another table in the place of one.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Replacement {
    /// Other objects that need the table, but for views.
    pub dependents: Vec<String>,
    /// The views that read it.
    pub views: Vec<Relation>,
    /// The GRANT without which the role cannot see all that it has.
    pub lacks: Option<String>,
    /// What a copy has, and a table with other columns must be given.
    pub parts: Vec<Part>,
    /// For a view, what stands between CREATE and AS, and what follows its query.
    pub view_text: Option<[String; 2]>,
    /// Parts of the table that a copy would not have.
    pub uncopied: Vec<String>,
    /// Makes an empty copy, without indexes.
    pub create: Vec<String>,
    /// What the copy gets from the table without a statement of its own, to tell whether that has changed since.
    pub inherited: Vec<String>,
    /// Indexes the filled copy.
    pub index: Vec<String>,
    pub before_drop: Vec<String>,
    /// Once the copy has the table's name.
    pub after_rename: Vec<String>,
}

impl Replacement {
    /// All that keeps it from being dropped.
    pub fn users(&self) -> Vec<String> {
        self.dependents.iter().cloned().chain(self.views.iter().map(Relation::as_view)).collect()
    }
}

/// When a statement gives a new table a part of the old one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    BeforeRows,
    AfterRows,
    BeforeDrop,
    AfterRename,
}

/// An index, a constraint, a default, a grant or a comment. One that takes several statements has an entry for each.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Part {
    /// Its name in a message.
    pub title: String,
    /// It goes with any of these columns.
    pub columns: Vec<String>,
    /// If it is an index: its name, which a key may lack, and what it is. One over an expression has no columns there.
    pub index: Option<(String, LiveIndex)>,
    /// `None` if ashore cannot make it again.
    pub statement: Option<(Phase, String)>,
}

impl Part {
    pub fn new(title: String, columns: Vec<String>, statement: Option<(Phase, String)>) -> Self {
        Self { title, columns, index: None, statement }
    }

    /// The index that this SQL makes, on a table that has these columns.
    pub fn of_index(name: &str, index: LiveIndex, sql: Option<String>, columns: &[TableColumn]) -> Self {
        let definition = sql.as_deref().and_then(|sql| sql.split_once('(')).map_or("", |(_, rest)| rest);
        let mentioned = columns.iter().map(|column| &column.name).filter(|name| mentions(definition, name));
        Self {
            title: if name.is_empty() {
                format!("its key {}", index.columns.join(", "))
            } else {
                format!("index {name}")
            },
            columns: mentioned.chain(&index.columns).cloned().collect(),
            statement: sql.clone().map(|sql| (Phase::AfterRows, sql)),
            index: Some((name.to_owned(), index)),
        }
    }

    /// The default or the expression of a column, which ashore cannot give another.
    pub fn of_filled(column: &TableColumn) -> Option<Self> {
        let title = format!("what fills the column {}", column.name);
        (column.defaulted || column.generated).then(|| Self::new(title, vec![column.name.clone()], None))
    }
}

/// Whether SQL has this name in it as a whole word, in any letter case.
pub fn mentions(sql: &str, name: &str) -> bool {
    let sql = sql.to_ascii_lowercase().replace("\"\"", "\"");
    let name = name.to_ascii_lowercase();
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    sql.match_indices(&name)
        .any(|(at, _)| !sql[..at].ends_with(in_word) && !sql[at + name.len()..].starts_with(in_word))
}
