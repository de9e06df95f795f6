//! Statements, values and errors, as the Postgres protocol has them.

use crate::statement::{Reply, Row, Statement, Value};
use ashore_core::destination::Cell;
use ashore_core::{Cause, Error, ErrorKind, Result};
use bytes::BytesMut;
use futures_util::TryStreamExt;
use futures_util::future::join_all;
use std::pin::pin;
use tokio_postgres::Client;
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};

/// How many statements are sent at once.
pub const GROUP: usize = 16;

pub fn translate(error: &tokio_postgres::Error) -> Error {
    let Some(refusal) = error.as_db_error() else {
        let causes = std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
        return Error::transient(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "));
    };
    let code = refusal.code().code();
    let kind = match (&code[..2.min(code.len())], code) {
        ("08" | "40", _) | (_, "57P01" | "57P02" | "57P03" | "57P05" | "53300" | "25P03") => ErrorKind::Transient,
        ("22" | "23" | "44", _) => ErrorKind::BadRow,
        _ => ErrorKind::Destination,
    };
    // A bad row is isolated by a COPY of that row alone, so "line 1" tells the user nothing and is left out.
    let place = refusal.where_().filter(|place| place.starts_with("COPY")).and_then(|place| {
        match place.split_once(", line 1") {
            Some((_, rest)) if !rest.starts_with(|c: char| c.is_ascii_digit()) => rest.strip_prefix(", "),
            _ => Some(place),
        }
    });
    let message =
        [Some(refusal.message()), refusal.detail(), place].into_iter().flatten().collect::<Vec<_>>().join("; ");
    let mut error = if kind == ErrorKind::BadRow { Error::refusal(message) } else { Error::new(kind, message) };
    match code {
        // A unique index, or an exclusion constraint.
        "23505" | "23P01" => error = error.because(Cause::DuplicateKey),
        "23503" => error = error.because(Cause::MissingParent),
        // A trigger's exception, and a value that is too large for an index.
        "P0001" | "54000" => error = error.maybe_a_refusal(),
        _ if refusal.routine() == Some("exec_stmt_raise") && kind == ErrorKind::Destination => {
            error = error.maybe_a_refusal()
        }
        "55P03" => error = error.with_kind(ErrorKind::Transient).because(Cause::Locked),
        "42501" if refusal.routine() == Some("check_enable_rls") => error = error.because(Cause::HiddenRows),
        "42501" => error = error.because(Cause::Denied),
        "42703" | "42P01" => error = error.because(Cause::Undefined),
        // Another run is reading the replication slot.
        "55006" if refusal.routine() == Some("ReplicationSlotAcquire") => error = error.with_kind(ErrorKind::Transient),
        "42P16" => error = error.because(Cause::OtherColumns),
        _ => {}
    }
    match refusal.hint() {
        Some(hint) if !hint.contains("CASCADE") => error.with_hint(hint),
        _ => error,
    }
}

#[derive(Debug)]
pub struct Bound<'a>(&'a Value);

impl ToSql for Bound<'_> {
    fn to_sql(&self, ty: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        match self.0 {
            Value::Null | Value::Untyped(None) => Ok(IsNull::Yes),
            Value::Integer(integer) => integer.to_sql(ty, out),
            Value::Real(real) => real.to_sql(ty, out),
            Value::Text(text) | Value::Untyped(Some(text)) => text.as_bytes().to_sql(ty, out),
            Value::Bytes(bytes) => bytes.to_sql(ty, out),
        }
    }

    fn accepts(_ty: &Type) -> bool {
        true
    }

    fn encode_format(&self, _ty: &Type) -> Format {
        if matches!(self.0, Value::Untyped(_)) { Format::Text } else { Format::Binary }
    }

    to_sql_checked!();
}

pub fn bound(statement: &Statement) -> Vec<(Bound<'_>, Type)> {
    let ty = |value: &Value| match value {
        Value::Null | Value::Text(_) => Type::TEXT,
        Value::Integer(_) => Type::INT8,
        Value::Real(_) => Type::FLOAT8,
        Value::Bytes(_) => Type::BYTEA,
        Value::Untyped(_) => Type::UNKNOWN,
    };
    statement.values.iter().map(|value| (Bound(value), ty(value))).collect()
}

/// Runs a statement as the unnamed prepared statement, which is safe through a pooler.
pub async fn execute(client: &Client, statement: &Statement) -> Result<Reply, tokio_postgres::Error> {
    let values = bound(statement);
    let mut stream = pin!(client.query_typed_raw(&statement.sql, values).await?);
    let mut rows = Vec::new();
    while let Some(row) = stream.try_next().await? {
        let value = |at: usize| {
            let value = match *row.columns()[at].type_() {
                Type::BOOL => row.try_get::<_, Option<bool>>(at)?.map(|flag| Value::Integer(flag.into())),
                Type::INT4 => row.try_get::<_, Option<i32>>(at)?.map(|integer| Value::Integer(integer.into())),
                Type::INT8 => row.try_get::<_, Option<i64>>(at)?.map(Value::Integer),
                Type::VOID => None,
                _ => row.try_get::<_, Option<String>>(at)?.map(Value::Text),
            };
            Ok(value.unwrap_or(Value::Null))
        };
        rows.push(Row((0..row.len()).map(value).collect::<Result<_, tokio_postgres::Error>>()?));
    }
    Ok(Reply { rows, affected: stream.rows_affected().unwrap_or_default() })
}

pub async fn pipeline(client: &Client, statements: &[Statement]) -> Result<Vec<Reply>> {
    // Each statement is sent when its future is first polled. `join_all` polls a small group in order, but need not
    // poll a larger one in order.
    let mut replies = Vec::with_capacity(statements.len());
    for group in statements.chunks(GROUP) {
        replies.extend(join_all(group.iter().map(|statement| execute(client, statement))).await);
    }
    replies.into_iter().collect::<Result<_, _>>().map_err(|error| translate(&error))
}

pub fn cell(text: Option<&str>, ty: Option<&Type>) -> Cell {
    let numbers = [Type::INT2, Type::INT4, Type::INT8, Type::FLOAT4, Type::FLOAT8, Type::NUMERIC];
    match (text, ty) {
        (None, _) => Cell::Null,
        (Some(text), Some(&Type::BOOL)) => Cell::Boolean(text == "t"),
        (Some(text), Some(ty)) if numbers.contains(ty) && text.ends_with(|c: char| c.is_ascii_digit()) => {
            Cell::Number(text.to_owned())
        }
        (Some(text), _) => Cell::Text(text.to_owned()),
    }
}
