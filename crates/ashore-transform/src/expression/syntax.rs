//! Reads an expression, and puts ashore's own names and functions into its tree.

use std::ops::ControlFlow;
use std::sync::Arc;

use ashore_core::calendar::Zone;
use ashore_core::names::{nearest, shown};
use ashore_core::types::{ColumnType, Spelling};
use ashore_core::value::number::Number;
use ashore_core::{Error, Result};
use datafusion_expr::ScalarUDF;
use datafusion_sql::sqlparser::ast::{
    CastKind, DataType, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Value, Visit, Visitor,
    visit_expressions_mut,
};
use datafusion_sql::sqlparser::dialect::GenericDialect;
use datafusion_sql::sqlparser::parser::Parser;
use datafusion_sql::sqlparser::tokenizer::{Token, Tokenizer};

use super::functions::{DATAFUSION_FUNCTIONS, Own};
use ashore_core::value::pattern::Pattern;

const TOKENS: usize = 20_000;
const DEPTH: usize = 256;

/// Functions that are short for other SQL, each with its number of arguments. None may use an argument twice.
const SHORTHANDS: &[(&str, usize, &str)] = &[
    ("year", 1, "date_part('year', $1)"),
    ("quarter", 1, "date_part('quarter', $1)"),
    ("month", 1, "date_part('month', $1)"),
    ("week weekofyear", 1, "date_part('week', $1)"),
    ("day dayofmonth", 1, "date_part('day', $1)"),
    ("dayofweek", 1, "(date_part('dow', $1) + 1)"),
    ("dayofyear", 1, "date_part('doy', $1)"),
    ("hour", 1, "date_part('hour', $1)"),
    ("minute", 1, "date_part('minute', $1)"),
    ("second", 1, "date_part('second', $1)"),
    ("date to_date", 1, "CAST($1 AS date)"),
    ("date_add", 2, "(CAST($1 AS date) + $2)"),
    ("date_sub", 2, "(CAST($1 AS date) - $2)"),
    ("datediff", 2, "(CAST($1 AS date) - CAST($2 AS date))"),
    ("current_date today", 0, "CAST(now() AS date)"),
    ("last_day", 1, "CAST(date_trunc('month', $1) + interval '1 month' - interval '1 day' AS date)"),
    ("from_unixtime", 1, "to_timestamp_micros(CAST($1 * 1000000 AS bigint))"),
    ("mod", 2, "($1 % $2)"),
    ("sign", 1, "CAST(signum($1) AS bigint)"),
    ("if iif", 3, "CASE WHEN $1 THEN $2 ELSE $3 END"),
    ("ifnull nvl", 2, "coalesce($1, $2)"),
    ("nvl2", 3, "CASE WHEN $1 IS NOT NULL THEN $2 ELSE $3 END"),
    ("len", 1, "character_length($1)"),
    ("add_months", 2, "CAST(CAST($1 AS date) + CAST($2 || ' months' AS interval) AS date)"),
    ("sha2", 2, "encode(digest(CAST($1 AS text), 'sha' || $2), 'hex')"),
];

/// An expression whose columns are `c0`, `c1` and so on.
#[derive(Debug)]
pub struct Parsed {
    pub(super) tree: Expr,
    /// The name of the column that each of those stands for. `None` is the run's clock.
    pub names: Vec<Option<String>>,
    /// The functions `own0`, `own1` and so on.
    pub(super) own: Vec<Arc<ScalarUDF>>,
    /// Whether the expression can give different values for the same row, as `random()` does.
    pub is_volatile: bool,
}

fn parse(sql: &str) -> Result<Expr> {
    let refuse = |why: String| {
        Error::usage(format!("this is not a SQL expression: {}", why.trim_start_matches("sql parser error: ")))
    };
    let tokens =
        Tokenizer::new(&GenericDialect, sql).tokenize_with_location().map_err(|error| refuse(error.to_string()))?;
    if tokens.iter().filter(|it| !matches!(it.token, Token::Whitespace(_))).count() > TOKENS {
        return Err(Error::usage("the expression is too long").with_hint("spread it over several `additional_columns`"));
    }
    let mut parser = Parser::new(&GenericDialect).with_tokens_with_locations(tokens);
    let tree = parser.parse_expr().map_err(|error| refuse(error.to_string()))?;
    match parser.peek_token().token {
        Token::EOF => Ok(tree),
        other => Err(refuse(format!("it goes on with {}", shown(&other.to_string())))
            .with_hint("put double quotes around a name that has spaces, and single ones around text")),
    }
}

struct Depth(usize);

impl Visitor for Depth {
    type Break = Error;

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Error> {
        self.0 += 1;
        if matches!(expr, Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. }) {
            return ControlFlow::Break(needs_other_rows());
        } else if self.0 > DEPTH {
            let error = Error::usage(format!("the expression is more than {DEPTH} levels deep"));
            return ControlFlow::Break(error.with_hint("spread it over several `additional_columns`"));
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<Error> {
        self.0 -= 1;
        ControlFlow::Continue(())
    }
}

fn needs_other_rows() -> Error {
    Error::usage("an expression sees one row, so it can have no subquery, aggregate or window")
        .with_hint("do that in a model with a `query`")
}

/// Changes each part of the tree, the inner ones first.
fn rewrite(tree: &mut Expr, mut change: impl FnMut(&Expr) -> Result<Option<Expr>>) -> Result<()> {
    let flow = visit_expressions_mut(tree, |expr| match change(expr) {
        Ok(new) => {
            if let Some(new) = new {
                *expr = new;
            }
            ControlFlow::Continue(())
        }
        Err(error) => ControlFlow::Break(error),
    });
    flow.break_value().map_or(Ok(()), Err)
}

fn text_of(expr: &Expr) -> Option<String> {
    if let Expr::Value(value) = expr { value.value.clone().into_string() } else { None }
}

fn portable(ty: &DataType) -> Result<ColumnType> {
    let named = ColumnType::named(&Spelling::new(&ty.to_string()));
    named
        .filter(|ty| {
            !matches!(ty, ColumnType::Decimal { precision: 77.., .. } | ColumnType::Decimal { scale: ..0, .. })
        })
        .ok_or_else(|| {
            Error::usage(format!("an expression cannot cast to {}", shown(&ty.to_string())))
                .with_hint("use a portable type such as bigint, decimal(12,2), text, date or timestamp")
        })
}

impl Parsed {
    pub fn new(sql: &str) -> Result<Self> {
        super::with_stack(|| Self::read(sql))
    }

    fn read(sql: &str) -> Result<Self> {
        let mut tree = parse(sql)?;
        tree.visit(&mut Depth(0)).break_value().map_or(Ok(()), Err)?;
        let mut parsed =
            Self { tree: Expr::value(Value::Null), names: Vec::new(), own: Vec::new(), is_volatile: false };
        rewrite(&mut tree, |expr| match expr {
            Expr::Value(value) if matches!(value.value, Value::Placeholder(_)) => {
                Err(Error::usage("an expression takes no parameters").with_hint("write the value, or ${VAR}"))
            }
            _ => parsed.replacement(expr),
        })?;
        Ok(Self { tree, ..parsed })
    }

    /// Whether the expression is just a column name.
    pub fn is_column(&self) -> bool {
        matches!(self.tree, Expr::Identifier(_))
    }

    fn column(&mut self, name: Option<&str>) -> Expr {
        let at = self.names.iter().position(|known| known.as_deref() == name).unwrap_or(self.names.len());
        if at == self.names.len() {
            self.names.push(name.map(str::to_owned));
        }
        Expr::Identifier(Ident::new(format!("c{at}")))
    }

    fn call(&mut self, own: Own, argument: Expr) -> Result<Expr> {
        self.own.push(Arc::new(own.function()));
        Self::filled(parse(&format!("own{}($1)", self.own.len() - 1))?, &[argument])
    }

    fn filled(mut tree: Expr, arguments: &[Expr]) -> Result<Expr> {
        rewrite(&mut tree, |expr| {
            let Expr::Value(value) = expr else { return Ok(None) };
            let Value::Placeholder(name) = &value.value else { return Ok(None) };
            Ok(name[1..].parse().ok().and_then(|at: usize| arguments.get(at - 1)).cloned())
        })?;
        Ok(tree)
    }

    fn replacement(&mut self, expr: &Expr) -> Result<Option<Expr>> {
        Ok(Some(match expr {
            Expr::Identifier(name) => self.column(Some(&name.value)),
            Expr::CompoundIdentifier(parts) => {
                self.column(Some(&parts.iter().map(|it| &*it.value).collect::<Vec<_>>().join(".")))
            }
            Expr::Cast { data_type: DataType::Interval { .. }, .. } => return Ok(None),
            Expr::Cast { kind, expr, data_type, format: None, .. } => {
                let own = if matches!(kind, CastKind::TryCast | CastKind::SafeCast) { Own::TryCast } else { Own::Cast };
                self.call(own(portable(data_type)?), (**expr).clone())?
            }
            Expr::Cast { .. } | Expr::Convert { .. } => {
                return Err(Error::usage("this form of conversion is not known")
                    .with_hint("write cast(x as TYPE) or to_date(x, 'PATTERN')"));
            }
            Expr::TypedString(typed) => {
                self.call(Own::Cast(portable(&typed.data_type)?), Expr::Value(typed.value.clone()))?
            }
            Expr::AtTimeZone { timestamp, time_zone } => {
                let name =
                    text_of(time_zone).ok_or_else(|| Error::usage("AT TIME ZONE needs the zone's name in quotes"))?;
                self.call(Zone::parse(&name).map(|_| Own::AtTimeZone(name))?, (**timestamp).clone())?
            }
            Expr::Function(function) => return self.function(function),
            // DataFusion would make it a decimal with a negative scale, which few of its parts can take.
            Expr::Value(value) => {
                let Value::Number(text, _) = &value.value else { return Ok(None) };
                let (Some(number), mut plain) = (Number::parse(text).filter(|it| it.exponent.is_some()), String::new())
                else {
                    return Ok(None);
                };
                number.write_plain(&mut plain);
                match plain.len() {
                    ..=38 => Expr::value(Value::Number(plain, false)),
                    _ => {
                        self.call(Own::Cast(ColumnType::Double), Expr::value(Value::SingleQuotedString(text.clone())))?
                    }
                }
            }
            _ => return Ok(None),
        }))
    }

    fn function(&mut self, function: &Function) -> Result<Option<Expr>> {
        let name = function.name.to_string().to_ascii_lowercase();
        let arguments: Vec<_> = match &function.args {
            _ if function.over.is_some()
                || function.filter.is_some()
                || ["sum", "count", "avg", "min", "max"].contains(&&*name) =>
            {
                return Err(needs_other_rows());
            }
            FunctionArguments::List(list) => list.args.iter().collect(),
            _ => Vec::new(),
        };
        let plain = |argument: &&FunctionArg| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Ok(expr.clone()),
            _ => Err(Error::usage(format!("the arguments of {name} must be values, without names"))),
        };
        let arguments = arguments.iter().map(plain).collect::<Result<Vec<_>>>()?;
        let pattern = |expr| {
            Pattern::new(&text_of(expr).ok_or_else(|| Error::usage(format!("{name} needs its pattern in quotes")))?)
        };
        self.is_volatile |= ["now", "current_timestamp", "random", "rand", "uuid"].contains(&&*name);
        let short = SHORTHANDS.iter().find(|(names, ..)| names.split(' ').any(|own| own == name));
        Ok(Some(match (&*name, &arguments[..], short) {
            ("now" | "current_timestamp", [], _) => self.column(None),
            // Such as `user`, which SQL takes for a function.
            _ if function.args == FunctionArguments::None && short.is_none() => self.column(Some(&name)),
            ("to_char" | "date_format", [value, format], _) => {
                self.call(Own::Write(pattern(format)?), value.clone())?
            }
            ("to_date" | "to_timestamp", [value, format], _) => {
                let pattern = pattern(format)?;
                let moment = if pattern.has_offset() { ColumnType::TimestampTz(6) } else { ColumnType::Timestamp(6) };
                let text = self.call(Own::Cast(ColumnType::TEXT), value.clone())?;
                let read = self.call(Own::Read(pattern), text)?;
                self.call(Own::Cast(if name == "to_date" { ColumnType::Date } else { moment }), read)?
            }
            (.., Some((_, count, sql))) if *count == arguments.len() => {
                let mut tree = parse(sql)?;
                rewrite(&mut tree, |expr| self.replacement(expr))?;
                Self::filled(tree, &arguments)?
            }
            (.., Some((_, count, _))) => {
                return Err(Error::usage(format!("{name} takes {}", ashore_core::counted(*count, "argument"))));
            }
            _ if DATAFUSION_FUNCTIONS.contains_key(&name) => return Ok(None),
            _ => {
                let mut known: Vec<_> = DATAFUSION_FUNCTIONS
                    .keys()
                    .map(String::as_str)
                    .chain(SHORTHANDS.iter().flat_map(|it| it.0.split(' ')))
                    .collect();
                known.sort_unstable();
                let hint = format!("the nearest is {}", nearest(&name, known).unwrap_or_default());
                return Err(Error::usage(format!("there is no function {}", shown(&name))).with_hint(hint));
            }
        }))
    }
}
