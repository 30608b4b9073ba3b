//! What an [`Expr`] is worth. No value is NULL, and NULL spreads as in SQL.

use std::cell::Cell;
use std::cmp::Ordering;

use bumpalo::Bump;

use super::{Arithmetic, Comparison, Expr, Function, MIN_AMBIGUOUS_MAGNITUDE, parse_integer};
use crate::value::Value;

/// Where a value came from decides whether a comparison is of texts or of numbers.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Field,
    Quoted,
    Computed,
}

/// The values that an expression can read.
pub struct Scope<'a, Read> {
    read: Read,
    arena: &'a Bump,
    bad_number: Cell<bool>,
}

impl<'a, Read: Fn(usize) -> Value<'a>> Scope<'a, Read> {
    pub fn new(read: Read, arena: &'a Bump) -> Self {
        Self { read, arena, bad_number: Cell::new(false) }
    }

    /// Whether something that is no number was used as one.
    pub fn met_bad_number(&self) -> bool {
        self.bad_number.get()
    }

    pub fn holds(&self, expr: &'a Expr) -> bool {
        self.truth(expr) == Some(true)
    }

    pub fn value(&self, expr: &'a Expr) -> Value<'a> {
        self.traced(expr).0
    }

    #[inline]
    pub fn text(&self, expr: &'a Expr) -> Option<&'a [u8]> {
        match expr {
            Expr::Field(field) => (self.read)(*field),
            other => self.value(other),
        }
        .text(self.arena)
    }

    #[inline]
    pub fn number(&self, expr: &'a Expr) -> Option<f64> {
        match expr {
            Expr::Number(number) => Some(*number),
            Expr::Field(index) | Expr::Column(index) => self.as_number((self.read)(*index)),
            other => self.calculate(other),
        }
    }

    #[inline]
    fn as_number(&self, value: Value<'_>) -> Option<f64> {
        let number = value.number();
        if number.is_none() && value.is_some() {
            self.bad_number.set(true);
        }
        number
    }

    fn calculate(&self, expr: &'a Expr) -> Option<f64> {
        let result = match expr {
            Expr::Arithmetic(operation, sides) => {
                let (left, right) = (self.number(&sides[0])?, self.number(&sides[1])?);
                match operation {
                    Arithmetic::Add => left + right,
                    Arithmetic::Subtract => left - right,
                    Arithmetic::Multiply => left * right,
                    Arithmetic::Divide => left / right,
                    Arithmetic::Least => left.min(right),
                    Arithmetic::Greatest => left.max(right),
                }
            }
            Expr::Function(Function::Negate, argument) => -self.number(argument)?,
            Expr::Function(Function::Abs, argument) => self.number(argument)?.abs(),
            Expr::Function(Function::Ln, argument) => self.number(argument)?.ln(),
            other => self.as_number(self.value(other))?,
        };
        result.is_finite().then_some(result)
    }

    fn traced(&self, expr: &'a Expr) -> (Value<'a>, Origin) {
        match expr {
            Expr::Null => (Value::None, Origin::Field),
            Expr::Bool(truth) => (Value::Bool(*truth), Origin::Field),
            Expr::Field(field) => ((self.read)(*field), Origin::Field),
            Expr::Quoted(text) => (Value::from_text(text.as_bytes()), Origin::Quoted),
            Expr::LargeInteger(integer) => (Value::Int(*integer), Origin::Computed),
            Expr::WideInteger(digits) => (Value::Text(digits.as_bytes()), Origin::Computed),
            Expr::Number(_) | Expr::Column(_) | Expr::Arithmetic(..) | Expr::Function(..) => {
                (self.number(expr).map_or(Value::None, Value::Float), Origin::Computed)
            }
            Expr::Lower(text) => (self.text(text).map_or(Value::None, |text| self.lower(text)), Origin::Field),
            Expr::Coalesce(options) => (options.iter().map(|option| self.traced(option)))
                .find(|(value, _)| value.is_some())
                .unwrap_or((Value::None, Origin::Field)),
            Expr::Case(branches, otherwise) => {
                let chosen = branches.iter().find(|[condition, _]| self.holds(condition));
                self.traced(chosen.map_or(otherwise, |[_, result]| result))
            }
            Expr::Compare(..)
            | Expr::Not(_)
            | Expr::All(_)
            | Expr::Any(_)
            | Expr::In(..)
            | Expr::IsNull(_)
            | Expr::Like(..) => (self.truth(expr).map_or(Value::None, Value::Bool), Origin::Field),
        }
    }

    fn truth(&self, expr: &'a Expr) -> Option<bool> {
        match expr {
            Expr::Compare(comparison, sides) => {
                self.compare(*comparison, self.traced(&sides[0]), self.traced(&sides[1]))
            }
            Expr::Not(inner) => self.truth(inner).map(|truth| !truth),
            Expr::All(parts) => decide(parts.iter().map(|part| self.truth(part)), false),
            Expr::Any(parts) => decide(parts.iter().map(|part| self.truth(part)), true),
            Expr::In(subject, options) => {
                let subject = self.traced(subject);
                decide(options.iter().map(|option| self.compare(Comparison::Equal, subject, self.traced(option))), true)
            }
            Expr::IsNull(inner) => Some(!self.value(inner).is_some()),
            Expr::Like(text, pattern) => Some(like(str::from_utf8(self.text(text)?).ok()?, pattern)),
            other => self.value(other).truth(),
        }
    }

    fn compare(&self, comparison: Comparison, left: (Value<'a>, Origin), right: (Value<'a>, Origin)) -> Option<bool> {
        let origins = [left.1, right.1];
        let of_equality = matches!(comparison, Comparison::Equal | Comparison::NotEqual);
        let order = if origins.contains(&Origin::Quoted) || (of_equality && !origins.contains(&Origin::Computed)) {
            left.0.text(self.arena)?.cmp(right.0.text(self.arena)?)
        } else {
            let (left_number, right_number) = (self.as_number(left.0)?, self.as_number(right.0)?);
            // Rounding to `f64` is monotonic, so only a tie can be wrong.
            match left_number.partial_cmp(&right_number)? {
                Ordering::Equal if left_number.abs() >= MIN_AMBIGUOUS_MAGNITUDE => {
                    self.compare_integers(left, right).unwrap_or(Ordering::Equal)
                }
                order => order,
            }
        };
        Some(match comparison {
            Comparison::Equal => order.is_eq(),
            Comparison::NotEqual => order.is_ne(),
            Comparison::Less => order.is_lt(),
            Comparison::LessOrEqual => order.is_le(),
            Comparison::Greater => order.is_gt(),
            Comparison::GreaterOrEqual => order.is_ge(),
        })
    }

    /// Compares without rounding. Returns `None` unless both operands are integers.
    #[cold]
    fn compare_integers(&self, left: (Value<'a>, Origin), right: (Value<'a>, Origin)) -> Option<Ordering> {
        let to_integer = |operand: (Value<'a>, Origin)| match operand {
            (Value::Int(integer), _) => Some(i128::from(integer)),
            (Value::Float(_), Origin::Computed) => None,
            (value, _) => parse_integer(str::from_utf8(value.text(self.arena)?).ok()?.trim_ascii()),
        };
        Some(to_integer(left)?.cmp(&to_integer(right)?))
    }

    fn lower(&self, text: &[u8]) -> Value<'a> {
        let mut lowered = bumpalo::collections::String::with_capacity_in(text.len(), self.arena);
        lowered.extend(String::from_utf8_lossy(text).chars().flat_map(char::to_lowercase));
        Value::from_text(lowered.into_bump_str().as_bytes())
    }
}

/// Three-valued OR when `decisive` is true, and AND when it is false.
fn decide(truths: impl Iterator<Item = Option<bool>>, decisive: bool) -> Option<bool> {
    let mut undecided = Some(!decisive);
    for truth in truths {
        match truth {
            Some(truth) if truth == decisive => return Some(decisive),
            Some(_) => {}
            None => undecided = None,
        }
    }
    undecided
}

/// Backs up only to the latest `%`, so no pattern takes exponential time.
fn like(text: &str, pattern: &str) -> bool {
    let (mut text, mut pattern) = (text.chars(), pattern.chars());
    let mut retry = None;
    loop {
        match pattern.next() {
            Some('%') => retry = Some((text.clone(), pattern.clone())),
            wanted => match (wanted, text.next()) {
                (None, None) => return true,
                (Some(wanted), Some(found)) if wanted == '_' || wanted == found => {}
                _ => {
                    let Some((rest, after_wildcard)) = &mut retry else { return false };
                    if rest.next().is_none() {
                        return false;
                    }
                    (text, pattern) = (rest.clone(), after_wildcard.clone());
                }
            },
        }
    }
}
