//! What an import has to tell the user.

use serde::Serialize;

use super::metadata::Block;

/// Something of the other tool's settings that did not carry over as it was.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Note {
    /// `disabled`, `to do`, `differs` or `left out`.
    pub kind: &'static str,
    /// What it is.
    pub text: String,
}

#[derive(Debug, Clone, Default)]
pub struct Notes {
    pub all: Vec<Note>,
    /// The variables that stand for secrets in a model.
    pub variables: Vec<String>,
}

impl Notes {
    fn add(&mut self, kind: &'static str, text: String) {
        let note = Note { kind, text: text.replace(char::is_control, " ") };
        if !self.all.contains(&note) {
            self.all.push(note);
        }
    }

    /// Says why the model is not part of the project.
    pub fn blocked(&mut self, text: impl Into<String>) {
        self.add("disabled", text.into());
    }

    pub fn is_blocked(&self) -> bool {
        self.all.iter().any(|note| note.kind == "disabled")
    }

    pub fn todo(&mut self, text: impl Into<String>) {
        self.add("to do", text.into());
    }

    pub fn differs(&mut self, text: impl Into<String>) {
        self.add("differs", text.into());
    }

    pub fn left_out(&mut self, text: impl Into<String>) {
        self.add("left out", text.into());
    }

    /// Lists the settings that nobody has taken from these blocks. Their values may be secret, and are not shown.
    pub fn left(&mut self, blocks: impl IntoIterator<Item = Block>) {
        for path in blocks.into_iter().flat_map(Block::left) {
            self.left_out(format!("`{path}`, which has no counterpart"));
        }
    }

    /// The variable that stands for a secret which the metadata has written out.
    pub fn secret(&mut self, owner: &str, key: &str) -> String {
        let name = super::connections::variable_name(&format!("{owner}_{key}")).to_uppercase();
        self.todo(format!("`{key}` is a secret, and has not been copied; set the variable {name} to it"));
        self.variables.push(format!("${{{name}}}"));
        format!("${{{name}}}")
    }
}
