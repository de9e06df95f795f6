//! Chooses the common type of the values that an expression combines, where DataFusion's choice would lose information.

use arrow_schema::{DataType, TimeUnit};
use ashore_core::types::ColumnType;
use ashore_core::value::infer::of_text;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion_expr::expr::{Between, BinaryExpr, Case, InList, ScalarFunction};
use datafusion_expr::{Expr, ExprSchemable, Operator, binary_expr, cast, col, lit};

use super::View;
use super::decimals::{scale, wide};
use super::functions::Own;
use crate::convert::{is_text, operand_type};

/// The operation for which values need a common type.
#[derive(Clone, Copy, PartialEq)]
enum Coercion {
    Equality,
    Order,
    Arithmetic,
    /// One of the values becomes the result, as in `CASE` or `coalesce`.
    Choice,
}

/// The schema of an expression's inputs, and the type that each input column has outside the expression.
pub struct Typing<'a>(pub &'a DFSchema, pub &'a [Option<ColumnType>]);

fn is_exact(ty: &DataType) -> bool {
    ty.is_integer() || ty.is_decimal()
}

fn is_moment(ty: &DataType) -> bool {
    matches!(ty, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..))
}

fn literal(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}

/// Converts to text. For a column, that is the text as its source spells it.
fn as_text(expr: Expr) -> Expr {
    in_view(expr, View::Text)
}

fn in_view(expr: Expr, view: View) -> Expr {
    match &expr {
        Expr::Column(column) => col(format!("{}{}", view.letter(), &column.name[1..])),
        _ => Own::Cast(ColumnType::TEXT).call([expr]),
    }
}

impl Typing<'_> {
    /// Rewrites the expression before DataFusion's own type coercion.
    pub fn prepare(&self, expr: Expr) -> Result<Expr> {
        Ok(expr.transform_up(|expr| self.node(expr).map(Transformed::yes))?.data)
    }

    fn text(&self, expr: Expr) -> Result<Expr> {
        Ok(if is_text(&expr.get_type(self.0)?) { expr } else { as_text(expr) })
    }

    /// The type of the column that the expression is, if it is one.
    fn declared(&self, expr: &Expr) -> Option<ColumnType> {
        let Expr::Column(column) = expr else { return None };
        *self.1.get(column.name[1..].parse::<usize>().ok()?)?
    }

    /// Whether the expression is computed from an untyped NULL, and so is an untyped NULL itself.
    fn is_untyped_null(&self, expr: &Expr) -> Result<bool> {
        use Operator::*;
        let takes_nulls = |name| ["coalesce", "greatest", "least", "nullif", "concat", "concat_ws"].contains(&name);
        let operands = match expr {
            _ if matches!(Own::of(expr), Some((Own::Cast(_) | Own::TryCast(_), _))) => Vec::new(),
            Expr::BinaryExpr(BinaryExpr { left, op: Plus | Minus | Multiply | Divide | Modulo, right }) => {
                vec![&**left, &**right]
            }
            Expr::Negative(value) => vec![&**value],
            Expr::ScalarFunction(call) if !takes_nulls(call.func.name()) => call.args.iter().collect(),
            _ => Vec::new(),
        };
        operands
            .into_iter()
            .try_fold(false, |is_untyped_null, operand| Ok(is_untyped_null || operand.get_type(self.0)?.is_null()))
    }

    fn node(&self, expr: Expr) -> Result<Expr> {
        if self.is_untyped_null(&expr)? {
            return Ok(lit(ScalarValue::Null));
        }
        // `try_cast` reads a column as text, since it exists to handle values that do not fit the column's type.
        if let Some((own @ Own::TryCast(ty), [value])) = Own::of(&expr)
            && self.declared(value).is_some_and(|own| own != ColumnType::Boolean || *ty == own)
        {
            let view = if matches!(ty, ColumnType::Text(_)) { View::Text } else { View::Plain };
            return Ok(own.clone().call([in_view(value.clone(), view)]));
        }
        if let Some((own @ Own::Read(_), [value @ Expr::Column(_)])) = Own::of(&expr) {
            return Ok(own.clone().call([in_view(value.clone(), View::Spelling)]));
        }
        if let Some((Own::Cast(ty), [value])) = Own::of(&expr) {
            match ty {
                ColumnType::Text(None) => return self.text(value.clone()),
                ColumnType::Numeric
                    if is_exact(&value.get_type(self.0)?) && !matches!(value, Expr::Column(_) | Expr::Literal(..)) =>
                {
                    return Ok(value.clone());
                }
                _ => {}
            }
        }
        Ok(match expr {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => self.binary(*left, op, *right)?,
            Expr::Between(Between { expr, negated, low, high }) => {
                let [expr, low, high] = self.unify_all([*expr, *low, *high], Coercion::Order)?.map(Box::new);
                Expr::Between(Between { expr, negated, low, high })
            }
            Expr::InList(InList { expr, mut list, negated }) => {
                list.insert(0, *expr);
                self.unify(&mut list, Coercion::Equality)?;
                Expr::InList(InList { expr: Box::new(list.remove(0)), list, negated })
            }
            Expr::Alias(alias) => *alias.expr,
            Expr::Case(case) => self.case(case)?,
            Expr::Negative(value) if value.get_type(self.0)?.is_integer() => lit(0_i64) - *value,
            Expr::SimilarTo(_) => return plan_err!("SIMILAR TO is not known; use LIKE or regexp_like"),
            Expr::Like(mut like) => {
                *like.expr = self.text(*like.expr)?;
                Expr::Like(like)
            }
            Expr::ScalarFunction(call) => self.function(call)?,
            other => other,
        })
    }

    fn binary(&self, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
        use Operator::*;
        let [left, right] = match op {
            Eq | NotEq | IsDistinctFrom | IsNotDistinctFrom => self.unify_all([left, right], Coercion::Equality)?,
            Lt | LtEq | Gt | GtEq => self.unify_all([left, right], Coercion::Order)?,
            Plus | Minus | Multiply | Divide | Modulo => self.unify_all([left, right], Coercion::Arithmetic)?,
            BitwiseShiftLeft | BitwiseShiftRight => return plan_err!("a shift could wrap; multiply or divide"),
            StringConcat if left.get_type(self.0)? == DataType::Binary => [left, right],
            StringConcat | RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch => {
                [self.text(left)?, self.text(right)?]
            }
            _ => [left, right],
        };
        let types = [left.get_type(self.0)?, right.get_type(self.0)?];
        let are_exact = types.iter().all(|ty| is_exact(ty) || ty.is_null());
        let is_long = |ty: &DataType| matches!(ty, DataType::Decimal128(19.., _) | DataType::Decimal256(..));
        let is_days = |expr: &Expr| matches!(expr.as_literal(), Some(ScalarValue::IntervalMonthDayNano(Some(span))) if span.nanoseconds == 0);
        let timestamp = |date| Own::Cast(ColumnType::Timestamp(6)).call([date]);
        Ok(match (op, &types) {
            (Divide, _) if are_exact => Own::Divide.call([left, right]),
            (Multiply, _) if are_exact && types.iter().any(DataType::is_decimal) => Own::Multiply.call([left, right]),
            (Plus | Minus | Modulo, [a, b]) if are_exact && types.iter().any(is_long) => {
                let common = wide(scale(a).max(scale(b)));
                binary_expr(cast(left, common.clone()), op, cast(right, common))
            }
            (Plus | Minus, [DataType::Date32, DataType::Interval(_)]) if !is_days(&right) => {
                binary_expr(timestamp(left), op, right)
            }
            (Plus, [DataType::Interval(_), DataType::Date32]) if !is_days(&left) => {
                binary_expr(left, op, timestamp(right))
            }
            _ => binary_expr(left, op, right),
        })
    }

    fn case(&self, Case { expr, when_then_expr, else_expr }: Case) -> Result<Expr> {
        let (mut whens, mut thens): (Vec<_>, Vec<_>) =
            when_then_expr.into_iter().map(|(when, then)| (*when, *then)).unzip();
        let has_value = expr.is_some();
        let has_else = else_expr.is_some();
        whens.extend(expr.map(|expr| *expr));
        thens.extend(else_expr.map(|expr| *expr));
        if has_value {
            self.unify(&mut whens, Coercion::Equality)?;
        }
        self.unify(&mut thens, Coercion::Choice)?;
        let expr = whens.pop_if(|_| has_value).map(Box::new);
        let else_expr = thens.pop_if(|_| has_else).map(Box::new);
        let when_then_expr = whens.into_iter().map(Box::new).zip(thens.into_iter().map(Box::new)).collect();
        Ok(Expr::Case(Case { expr, when_then_expr, else_expr }))
    }

    fn function(&self, mut call: ScalarFunction) -> Result<Expr> {
        let types = call.args.iter().map(|argument| argument.get_type(self.0)).collect::<Result<Vec<_>>>()?;
        let as_timestamp = |expr: &Expr| Own::Cast(ColumnType::Timestamp(6)).call([expr.clone()]);
        match (call.func.name(), &types[..]) {
            ("coalesce" | "greatest" | "least", _) => self.unify(&mut call.args, Coercion::Choice)?,
            // DataFusion would take these through a float.
            ("floor" | "ceil" | "trunc" | "round", [ty]) if ty.is_integer() => return Ok(call.args.remove(0)),
            ("round", [ty, _]) if ty.is_integer() => call.args[0] = cast(call.args[0].clone(), wide(0)),
            ("trunc", [ty] | [ty, DataType::Int32 | DataType::Int64]) if is_exact(ty) => {
                return Ok(Own::Cut.call([call.args[0].clone(), call.args.get(1).cloned().unwrap_or(lit(0_i64))]));
            }
            ("floor" | "ceil" | "trunc" | "round" | "abs", [ty, ..]) if is_text(ty) => {
                call.args[0] = Own::Cast(ColumnType::Numeric).call([call.args[0].clone()]);
                return self.function(call);
            }
            ("nullif", _) => self.unify(&mut call.args, Coercion::Equality)?,
            ("concat" | "concat_ws", _) => {
                call.args = call.args.into_iter().map(|it| self.text(it)).collect::<Result<_>>()?
            }
            ("to_timestamp", [ty]) if !ty.is_numeric() => return Ok(as_timestamp(&call.args[0])),
            // DataFusion would count these in nanoseconds, which end in 2262.
            ("date_part", [_, ty]) if is_text(ty) => call.args[1] = as_timestamp(&call.args[1]),
            ("date_trunc" | "date_bin", [_, ty, ..])
                if is_text(ty) || matches!(ty, DataType::Date32 | DataType::Null) =>
            {
                call.args[1] = as_timestamp(&call.args[1]);
            }
            _ => {}
        }
        let unit = call
            .args
            .first()
            .and_then(literal)
            .map(str::to_ascii_lowercase)
            .filter(|_| call.func.name() == "date_trunc");
        let months = [("week", 0), ("month", 1), ("quarter", 3), ("year", 12)]
            .into_iter()
            .find(|it| unit.as_deref() == Some(it.0));
        if let (Some((_, months)), [_, time]) = (months, &call.args[..])
            && is_moment(&time.get_type(self.0)?)
        {
            return Ok(Own::Truncate(months).call([time.clone()]));
        }
        // A file's column of codes is inferred as numeric until a code has a letter, and must work as text either way.
        let count = |count| if call.func.name().starts_with("date_") { 0 } else { count };
        let with_text = |count: usize| {
            let args = call
                .args
                .iter()
                .enumerate()
                .map(|(at, it)| if at < count { self.text(it.clone()) } else { Ok(it.clone()) });
            let expr = call.func.call(args.collect::<Result<_>>()?);
            expr.get_type(self.0).map(|_| expr)
        };
        with_text(0).or_else(|error| with_text(count(1)).or_else(|_| with_text(count(usize::MAX))).map_err(|_| error))
    }

    fn unify_all<const N: usize>(&self, mut values: [Expr; N], coercion: Coercion) -> Result<[Expr; N]> {
        self.unify(&mut values, coercion).map(|()| values)
    }

    /// Gives the values one kind of type. A float wins over exact numbers, and any other type over text that fits it.
    fn unify(&self, values: &mut [Expr], coercion: Coercion) -> Result<()> {
        use ColumnType::*;
        let types = values.iter().map(|value| value.get_type(self.0)).collect::<Result<Vec<_>>>()?;
        let own: Vec<_> = types.iter().filter(|ty| !is_text(ty) && !ty.is_null()).collect();
        let spelt: Vec<_> = values.iter().filter_map(literal).map(of_text).collect();
        let all = |is: fn(&DataType) -> bool| own.iter().all(|ty| is(ty));
        let has = |is: fn(&DataType) -> bool| own.iter().any(|ty| is(ty));
        let computes = coercion == Coercion::Arithmetic;
        if !computes && has(DataType::is_temporal) && has(DataType::is_numeric) {
            return plan_err!("a date or a time meets a number; write a date as '2025-01-31'");
        } else if values.iter().any(|value| self.declared(value) == Some(Uuid)) {
            let uuids = values.iter_mut().filter(|value| literal(value).is_some() && coercion != Coercion::Choice);
            uuids.for_each(|value| *value = Own::Cast(Uuid).call([std::mem::take(value)]));
        }
        let common = if own.is_empty() && !computes {
            return Ok(());
        } else if all(is_exact) {
            Numeric
        } else if all(DataType::is_numeric) {
            if computes || has(|ty| *ty == DataType::Float64) { Double } else { Real }
        } else if all(is_moment) && has(|ty| matches!(ty, DataType::Timestamp(_, Some(_)))) {
            TimestampTz(6)
        } else if all(|ty| *ty == DataType::Date32) && spelt.iter().all(|ty| *ty == Date || !ty.is_moment()) {
            Date
        } else if all(is_moment) {
            Timestamp(6)
        } else if all(|ty| *ty == DataType::Boolean) {
            Boolean
        } else if all(|ty| matches!(ty, DataType::Time64(_))) {
            Time(6)
        } else {
            return Ok(());
        };
        let fits = |ty: &ColumnType| {
            *ty == common
                || (ty.is_number() && common.is_number())
                || (ty.is_moment() && common.is_moment())
                || common == Time(6)
        };
        let has_other_text = types.iter().filter(|ty| is_text(ty)).count() > spelt.len();
        let stays_text = match coercion {
            Coercion::Equality => !spelt.iter().all(fits),
            Coercion::Choice => !spelt.iter().all(fits) || has_other_text,
            _ => false,
        };
        let nanos = types
            .iter()
            .find(|ty| matches!(ty, DataType::Timestamp(TimeUnit::Nanosecond, _)) && coercion != Coercion::Choice);
        for (value, ty) in values.iter_mut().zip(&types).filter(|(_, ty)| !ty.is_null()) {
            let old = std::mem::take(value);
            *value = match common {
                _ if stays_text => self.text(old)?,
                // A column has nanoseconds only in a batch that needs them.
                _ if nanos.is_some_and(|nanos| ty == nanos) && matches!(old, Expr::Column(_)) => old,
                Numeric if literal(&old).is_some_and(|text| of_text(text) == BigInt) => Own::Cast(BigInt).call([old]),
                _ if is_text(ty) || (common.is_moment() && *ty != operand_type(common)) => {
                    Own::Cast(common).call([old])
                }
                Real | Double if ty.is_decimal() => Own::Cast(common).call([old]),
                Real | Double => cast(old, operand_type(common)),
                _ => old,
            };
        }
        Ok(())
    }

    /// Rewrites the expression after DataFusion's type coercion, replacing the casts that round and the integer
    /// arithmetic that wraps.
    pub fn make_exact(&self, expr: Expr) -> Result<Expr> {
        let exact = expr.transform_up(|expr| {
            Ok(Transformed::yes(match expr {
                // DataFusion leaves this one to its simplifier, which would also reorder the guards in a condition.
                Expr::ScalarFunction(mut call) if call.func.name() == "coalesce" => {
                    let last = call.args.pop().unwrap_or_default();
                    let when_then_expr: Vec<_> =
                        call.args.into_iter().map(|it| (Box::new(it.clone().is_not_null()), Box::new(it))).collect();
                    if when_then_expr.is_empty() {
                        last
                    } else {
                        Expr::Case(Case { expr: None, when_then_expr, else_expr: Some(Box::new(last)) })
                    }
                }
                Expr::Cast(own) => self.cast(*own.expr, own.field.data_type().clone())?,
                Expr::BinaryExpr(BinaryExpr {
                    left,
                    op: op @ (Operator::Plus | Operator::Minus | Operator::Multiply),
                    right,
                }) if left.get_type(self.0)?.is_integer() && right.get_type(self.0)?.is_integer() => {
                    Own::Checked(op).call([*left, *right])
                }
                other => other,
            }))
        });
        Ok(exact?.data)
    }

    fn cast(&self, value: Expr, to: DataType) -> Result<Expr> {
        let from = value.get_type(self.0)?;
        let could_round = is_text(&from) || from.is_floating() || (from.is_decimal() && scale(&from) > scale(&to));
        let value = if is_text(&to) && (from.is_numeric() || from.is_temporal()) {
            as_text(value)
        } else if is_exact(&to) && could_round {
            Own::Cast(ColumnType::Decimal { precision: 76, scale: scale(&to).max(0).into() }).call([value])
        } else if to.is_floating() && from.is_decimal() {
            // Arrow's own cast depends on the scale, and so on the other rows of the batch.
            Own::Cast(ColumnType::Double).call([value])
        } else {
            value
        };
        // Some functions need their settings as literals.
        Ok(value.as_literal().and_then(|own| own.cast_to(&to).ok()).map_or_else(|| cast(value, to), lit))
    }
}
