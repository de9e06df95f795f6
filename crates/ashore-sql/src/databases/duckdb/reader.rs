//! DuckDB as a source.

use ashore_core::names::shown;
use ashore_core::source::OpenTransactions;
use ashore_core::types::{ColumnType, Native};
use ashore_core::{Error, Result};
use async_trait::async_trait;

use super::driver::DuckDbDriver;
use super::{DuckDbDialect, types};
use crate::catalog::Relation;
use crate::databases::adbc::wire;
use crate::dialect::Dialect;
use crate::driver::{Access, Driver};
use crate::source::{BatchSink, DbColumn, Probe, Reader};
use crate::statement::{Reply, Row, Statement};

pub struct DuckDbReader(pub DuckDbDriver);

#[async_trait]
impl Reader for DuckDbReader {
    async fn begin(&mut self, _label: &str, zone: Option<&str>) -> Result<()> {
        let set = format!("SET TimeZone = '{}'", zone.unwrap_or("UTC").replace('\'', "''"));
        self.0.begin_with(Access::Read, &[set.into()]).await.map(drop)
    }

    async fn end(&mut self) -> bool {
        self.0.rollback().await
    }

    async fn open_transactions(&mut self) -> Result<OpenTransactions> {
        Ok(OpenTransactions::Impossible)
    }

    async fn columns(&mut self, probe: &Probe) -> Result<Vec<DbColumn>> {
        let column = |row: &Row| {
            let stored = types::described(row.text(1));
            let product = DuckDbDialect.capabilities().limits.product;
            let ty = Some(if stored.ty == ColumnType::Other { ColumnType::TEXT } else { stored.ty });
            let has = |word: &str| stored.native.split(|c: char| !c.is_alphanumeric() && c != '_').any(|it| it == word);
            let is_lossy = ["UHUGEINT", "BIT", "BIGNUM"].into_iter().any(has) || stored.native.contains("TIME WITH");
            if stored.ty == ColumnType::Json && is_lossy {
                let error = Error::input(format!(
                    "the column {} is {}, which Arrow cannot hold",
                    shown(&row.text(0)),
                    stored.native
                ));
                return Err(error.with_hint("read it through a query that casts it to VARCHAR"));
            }
            let native = Some(Native { product, stored, labels: None, verbatim: false });
            Ok(DbColumn { name: row.text(0), ty, native, ..DbColumn::default() })
        };
        self.one(format!("DESCRIBE SELECT * FROM {}", probe.unbound).into()).await?.rows.iter().map(column).collect()
    }

    async fn primary_key(&mut self, relation: &Relation) -> Result<Vec<String>> {
        let indexes = self.0.describe(relation).await?.into_iter().flat_map(|table| table.indexes);
        Ok(indexes.filter(|index| index.primary).flat_map(|index| index.columns).collect())
    }

    async fn one(&mut self, statement: Statement) -> Result<Reply> {
        self.0.one(statement).await
    }

    async fn stream(&mut self, select: &Statement, columns: &[DbColumn], sink: &mut BatchSink) -> Result<()> {
        let select = select.clone();
        let columns = columns.to_vec();
        let mut sink_copy = sink.clone();
        *sink = self
            .0
            .session
            .call(move |it| wire::stream(it, &select, &columns, &mut sink_copy).map(|()| sink_copy))
            .await?;
        Ok(())
    }
}
