//! A set of data files as a DataFusion table. Files whose statistics rule out a filter are not read.

use std::sync::Arc;

use arrow_schema::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};

use super::plain;
use crate::convert::conform;
use crate::read::scan;
use crate::stats::{Stats, keys};
use crate::table::DataFile;

#[derive(Debug, Clone)]
pub struct Files {
    stored: SchemaRef,
    shown: SchemaRef,
    files: Arc<[DataFile]>,
    filters: Arc<[Expr]>,
}

impl Files {
    pub fn new(stored: SchemaRef, files: Vec<DataFile>) -> Self {
        let stored = crate::variant::as_json(&stored);
        Self { shown: plain(&stored), stored, files: files.into(), filters: [].into() }
    }
}

/// False only if no row with these statistics can pass. A column is compared only with a value of its own type.
fn may_pass(filter: &Expr, stats: &Stats) -> bool {
    let stat = |side: &Expr| side.try_as_col().and_then(|column| stats.get(&column.name));
    let value = |side: &Expr| keys(&side.as_literal()?.to_array().ok()?)?(0);
    match filter {
        Expr::IsNull(column) => stat(column).is_none_or(|stat| stat.nulls != Some(0)),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match (op, stat(left).zip(value(right))) {
            (Operator::And, _) => may_pass(left, stats) && may_pass(right, stats),
            (Operator::Or, _) => may_pass(left, stats) || may_pass(right, stats),
            (Operator::Gt | Operator::GtEq, Some((stat, value))) => !stat.is_below(&value),
            (Operator::Lt | Operator::LtEq, Some((stat, value))) => !stat.is_above(&value, *op == Operator::Lt),
            (Operator::Eq, Some((stat, value))) => !stat.is_below(&value) && !stat.is_above(&value, false),
            _ => true,
        },
        _ => true,
    }
}

#[async_trait]
impl TableProvider for Files {
    fn schema(&self) -> SchemaRef {
        self.shown.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        _state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let stored =
            projection.map_or(Ok(self.stored.clone()), |columns| self.stored.project(columns).map(Arc::new))?;
        let part = Self { shown: plain(&stored), stored, files: self.files.clone(), filters: filters.into() };
        Ok(Arc::new(StreamingTableExec::try_new(part.shown.clone(), vec![Arc::new(part)], None, [], false, limit)?))
    }
}

impl PartitionStream for Files {
    fn schema(&self) -> &SchemaRef {
        &self.shown
    }

    fn execute(&self, _context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut stream = RecordBatchReceiverStreamBuilder::new(self.shown.clone(), 1);
        let Self { stored, shown, files, filters } = self.clone();
        let sender = stream.tx();
        stream.spawn_blocking(move || {
            for records in scan(files.to_vec(), stored, move |stats, _| filters.iter().all(|it| may_pass(it, stats))) {
                let records = records.and_then(|records| conform(&records, &shown));
                if sender.blocking_send(Ok(records.map_err(|error| DataFusionError::External(error.into()))?)).is_err()
                {
                    break;
                }
            }
            Ok(())
        });
        stream.build()
    }
}
