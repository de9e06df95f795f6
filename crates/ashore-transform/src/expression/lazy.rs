//! AND and OR that look at their right side only in the rows where it matters.
//!
//! DataFusion's own do so only when few rows are left, so whether `n <> 0 and 1 / n > 2` fails would depend on the
//! batch.

use std::fmt;
use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::{DataType, Schema};
use datafusion_common::arrow::compute::{and_kleene, or_kleene};
use datafusion_common::cast::as_boolean_array;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{Result, ScalarValue};
use datafusion_expr::{ColumnarValue, Operator};
use datafusion_physical_expr::PhysicalExpr;
use datafusion_physical_expr::expressions::{BinaryExpr, Literal};

type Plan = Arc<dyn PhysicalExpr>;

#[derive(Debug, PartialEq, Eq, Hash)]
struct Lazy {
    sides: Vec<Plan>,
    /// The value of the left side that short-circuits: true for OR, and false for AND.
    short_circuits_on: bool,
}

pub fn short_circuit(plan: Plan) -> Result<Plan> {
    let lazy = plan.transform_up(|plan| {
        Ok(match plan.downcast_ref::<BinaryExpr>().filter(|it| matches!(it.op(), Operator::And | Operator::Or)) {
            Some(own) => Transformed::yes(Arc::new(Lazy {
                sides: vec![own.left().clone(), own.right().clone()],
                short_circuits_on: *own.op() == Operator::Or,
            }) as Plan),
            None => Transformed::yes(constant(&plan).unwrap_or(plan)),
        })
    });
    Ok(lazy?.data)
}

/// Folds a subexpression whose operands are all literals. Some functions accept their settings only as literals.
fn constant(plan: &Plan) -> Option<Plan> {
    let parts = plan.children();
    if parts.is_empty() || plan.is_volatile_node() || parts.iter().any(|part| part.downcast_ref::<Literal>().is_none())
    {
        return None;
    }
    let value = plan.evaluate(&ashore_core::batches::records(1, []).ok()?).ok()?.into_array(1).ok()?;
    Some(Arc::new(Literal::new(ScalarValue::try_from_array(&value, 0).ok()?)))
}

impl PhysicalExpr for Lazy {
    fn data_type(&self, _schema: &Schema) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, _schema: &Schema) -> Result<bool> {
        Ok(true)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let booleans = |value: ColumnarValue| value.cast_to(&DataType::Boolean, None)?.into_array(batch.num_rows());
        let left = booleans(self.sides[0].evaluate(batch)?)?;
        let open: BooleanArray =
            as_boolean_array(&left)?.iter().map(|value| Some(value != Some(self.short_circuits_on))).collect();
        let right = booleans(self.sides[1].evaluate_selection(batch, &open)?)?;
        let join = if self.short_circuits_on { or_kleene } else { and_kleene };
        Ok(ColumnarValue::Array(Arc::new(join(as_boolean_array(&left)?, as_boolean_array(&right)?)?)))
    }

    fn children(&self) -> Vec<&Plan> {
        self.sides.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, sides: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { sides, short_circuits_on: self.short_circuits_on }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Lazy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({} {} {})", self.sides[0], if self.short_circuits_on { "OR" } else { "AND" }, self.sides[1])
    }
}
