//! The model that `ashore load` stands for.

use ashore::{Connection, Error, Files, Input, Model, Result, Target, Windows};

use crate::args::Load;

pub fn model(arguments: &Load, connection: Connection) -> Result<Model> {
    let mut files = Files::new(&arguments.source);
    (files.format, files.on_changed_file) = (arguments.format, arguments.on_changed_file);
    (files.min_age, files.files_per_load) = (arguments.min_age, arguments.files_per_load);
    files.load_id.clone_from(&arguments.load_id);

    let (schema, name) = table_name(&arguments.table)?;
    let mut target = Target::new(connection);
    (target.schema, target.write_mode) = (schema, arguments.mode);
    target.keys = arguments.key.iter().map(|key| key.trim().to_owned()).collect();
    (target.truncate_table, target.recreate_table) = (arguments.truncate, arguments.recreate);
    (target.replace_strategy, target.staging) = (arguments.replace_strategy, arguments.staging.clone());

    let mut model = Model::new(name, Input::Files(files), target);
    model.transform.column_names = arguments.column_names;
    model.windows = arguments.window_column.as_ref().map(Windows::new);
    model.state = !arguments.no_state;
    Ok(model)
}

/// Splits `SCHEMA.NAME`. A part that is wholly in double quotes may have dots; any other quote is just a character.
fn table_name(text: &str) -> Result<(Option<String>, String)> {
    let (mut parts, mut rest) = (Vec::new(), Some(text));
    while let Some(text) = rest {
        let quoted = text.strip_prefix('"').and_then(|text| match text.split_once("\".") {
            Some((part, after)) => Some((part, Some(after))),
            None => Some((text.strip_suffix('"')?, None)),
        });
        let part;
        (part, rest) =
            quoted.unwrap_or_else(|| text.split_once('.').map_or((text, None), |(part, after)| (part, Some(after))));
        parts.push(part.to_owned());
    }
    match (parts.pop(), parts.pop()) {
        (Some(name), schema) if parts.is_empty() => Ok((schema, name)),
        _ => Err(Error::usage("--table has more than one dot")
            .with_hint("write SCHEMA.NAME, with double quotes around a part that has a dot")),
    }
}

#[cfg(test)]
mod tests {
    use super::table_name;

    #[test]
    fn a_table_splits_at_a_dot_outside_quotes() {
        assert_eq!(table_name("sales.orders").unwrap(), (Some("sales".into()), "orders".into()));
        assert_eq!(table_name("\"a.b\".\"c.d\"").unwrap(), (Some("a.b".into()), "c.d".into()));
        assert_eq!(table_name("a\"b; --").unwrap(), (None, "a\"b; --".into()));
        assert!(table_name("a.b.c").is_err());
    }
}
