//! What a model knows of its source table's columns, and how the table follows a change of them.

use serde::{Deserialize, Serialize};

use super::is_default;

/// A column of the source table, as the last load found it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct KnownColumn {
    /// The name as the source spells it.
    pub name: String,
    /// See `SourceColumn::id`.
    #[serde(skip_serializing_if = "is_default")]
    pub id: Option<String>,
    #[serde(rename = "type")]
    pub data_type: String,
    /// The labels of an enum.
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub is_required: bool,
}

/// A change of a table's definition that loses no value. Names are the table's own. One that has been made already is
/// passed over.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Alteration {
    Rename {
        from: String,
        to: String,
    },
    AllowNull(String),
    /// If the column is an enum, adds the labels that it lacks, in this order.
    AddLabels {
        column: String,
        labels: Vec<String>,
    },
    /// Makes plain indexes of the unique indexes that were copied from the source, which are those that ashore has
    /// named and that are not over one of these sets of columns.
    RelaxUnique {
        except: Vec<Vec<String>>,
    },
}
