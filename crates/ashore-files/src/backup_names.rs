//! The names that people and scripts give to a backup.

use crate::rotation::plain_path;

const WORDS: [&str; 9] = ["old", "older", "oldest", "bak", "backup", "backups", "prev", "previous", "orig"];

/// The words and numbers of a path that it shares with its backups, and whether it has another that calls it a backup.
pub fn without_backup_words(path: &str) -> (String, bool) {
    let path = plain_path(path).to_lowercase();
    let words = path.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let (own, shared): (Vec<_>, Vec<_>) = words.partition(|word| WORDS.contains(word));
    (shared.join(" "), !own.is_empty())
}

/// Whether the first path is the second with a word that calls it a backup.
pub fn is_called_backup_of(path: &str, original: &str) -> bool {
    let (shared, is_backup) = without_backup_words(path);
    is_backup && without_backup_words(original).0 == shared
}
