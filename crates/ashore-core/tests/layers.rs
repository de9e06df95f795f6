//! The modules of this crate import each other in no circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// The code of a file or of a folder's files, without their tests.
fn code(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| code(&entry.path())).collect(),
        Err(_) => {
            let text = fs::read_to_string(path).unwrap_or_default();
            let lines = text.lines().take_while(|line| *line != "#[cfg(test)]");
            lines.filter(|line| !line.trim_start().starts_with("//")).collect()
        }
    }
}

#[test]
fn no_module_imports_one_that_imports_it() {
    let mut imports = BTreeMap::<String, BTreeSet<String>>::new();
    for entry in fs::read_dir("src").unwrap().flatten() {
        let name = entry.path().file_stem().unwrap().to_string_lossy().into_owned();
        let module = |path: &str| path.chars().take_while(|c| c.is_ascii_lowercase() || *c == '_').collect::<String>();
        let others = code(&entry.path()).split("crate::").skip(1).map(module).filter(|other| *other != name).collect();
        imports.insert(name, others);
    }
    assert!(imports["destination"].contains("layout"));
    // What is left once the modules that import no other have been taken away, again and again, is in or above a circle.
    while let Some(leaf) = imports.iter().find(|(_, others)| others.iter().all(|other| !imports.contains_key(other))) {
        imports.remove(&leaf.0.clone());
    }
    assert!(imports.is_empty(), "{imports:#?}");
}
