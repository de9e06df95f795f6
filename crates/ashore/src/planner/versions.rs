//! Finds the listed files that are older versions of others, by their marks and names. Their content need not be known,
//! since an export may have run several times between two loads.

use std::collections::HashMap;

use ashore_core::source::{Change, Found};
use ashore_core::state::FileMark;
use ashore_files::{plain_path, without_backup_words};

fn without_digits(path: &str) -> String {
    plain_path(path).replace(|c: char| c.is_ascii_digit(), "")
}

/// The path of each backup's original, by the backup's path. The original of a loaded backup need not be listed.
pub fn originals<'m>(files: &[Found], marks: impl IntoIterator<Item = &'m FileMark>) -> HashMap<String, String> {
    let marks =
        HashMap::<_, _>::from_iter(marks.into_iter().map(|mark| (&*mark.path, mark.details.backup_of.as_deref())));
    let by_path = HashMap::<_, _>::from_iter(marks.iter().filter_map(|(path, original)| Some((*path, (*original)?))));
    // The next backup may have another date in its name.
    let dated = by_path.iter().map(|(path, original)| (without_digits(path), *original));
    let dated = dated.filter(|(_, original)| !original.contains(|c: char| c.is_ascii_digit()));
    let by_pattern = HashMap::<_, _>::from_iter(dated.filter(|(own, original)| *own != without_digits(original)));
    let names = Vec::from_iter(files.iter().map(|found| without_backup_words(&found.file.path)));
    if by_path.is_empty() && !names.iter().any(|(_, is_backup)| *is_backup) {
        return HashMap::new();
    }
    let plain = names.iter().zip(files).filter(|((_, is_backup), _)| !is_backup);
    let by_words = HashMap::<_, _>::from_iter(plain.map(|((words, _), found)| (words, &*found.file.path)));
    let listed = HashMap::<_, _>::from_iter(files.iter().map(|found| (&*found.file.path, found)));
    let is_rewritten =
        |path: &&str| listed.get(path).is_some_and(|it| matches!(it.change, Change::New | Change::Changed));
    let original = |(Found { file, change, .. }, (words, is_backup)): (&Found, &(String, bool))| {
        let is_own_file = marks.get(&*file.path) == Some(&None);
        // A `touch` makes no file a backup. It stays what it was when it was loaded, and a dated file may be a delta.
        let original = match change {
            Change::Unchanged(mark) => mark.details.backup_of.as_deref(),
            _ => {
                let dated = by_pattern.get(&without_digits(&file.path)).filter(|it| !is_own_file && is_rewritten(it));
                let named = by_words.get(words).filter(|it| *is_backup && (!is_own_file || is_rewritten(it)));
                let is_newer = |path: &&str| listed.get(path).is_some_and(|it| it.file.modified >= file.modified);
                let mut likely = [by_path.get(&*file.path), dated, named].into_iter().flatten().copied();
                likely.find(is_newer).filter(|_| file.modified.is_some())
            }
        };
        Some((file.path.clone(), original.filter(|path| **path != file.path)?.to_owned()))
    };
    files.iter().zip(&names).filter_map(original).collect()
}
