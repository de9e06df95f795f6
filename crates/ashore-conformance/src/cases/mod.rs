//! The cases. Each is named for what must hold.

use crate::{Ability, World};

/// The functions of a module as cases, each followed by the ability it needs, if any.
macro_rules! cases {
    ($($name:ident $(if $needs:ident)?,)+) => {
        vec![$(super::Case {
            name: format!("{}::{}", module_path!().rsplit("::").next().unwrap_or_default(), stringify!($name)),
            needs: None $(.or(Some(crate::Ability::$needs)))?,
            body: Box::new($name),
        }),+]
    };
}

mod crashes;
mod files;
mod modes;
mod names;
mod races;
mod reloads;
mod staging;
mod state;
mod values;

pub struct Case {
    pub name: String,
    pub needs: Option<Ability>,
    pub body: Box<dyn FnOnce(&World) + Send>,
}

pub fn all() -> Vec<Case> {
    [crashes::all, races::all, files::all, state::all, modes::all, reloads::all, staging::all, names::all, values::all]
        .into_iter()
        .flat_map(|all| all())
        .collect()
}

/// A CSV file of the rows `1,v` to `count,v`, large enough for several batches when `count` is in the hundred thousands.
fn numbered(count: u32) -> String {
    (1..=count).fold("id,v\n".to_owned(), |text, id| text + &id.to_string() + ",v\n")
}
