//! Which fields an expression reads as numbers.

use std::collections::BTreeSet;

use super::{Comparison, Expr};

impl Expr {
    /// Adds them to `fields`. `as_number` says whether the expression's own result is read as one.
    pub fn numbers_read(&self, as_number: bool, fields: &mut BTreeSet<usize>) {
        let mut visit = |inner: &Self, as_number| inner.numbers_read(as_number, fields);
        let is_computed = |side: &Self| {
            matches!(
                side,
                Self::Number(_)
                    | Self::LargeInteger(_)
                    | Self::WideInteger(_)
                    | Self::Arithmetic(..)
                    | Self::Function(..)
            )
        };
        match self {
            Self::Field(field) => fields.extend(as_number.then_some(*field)),
            Self::Null | Self::Bool(_) | Self::Quoted(_) | Self::Column(_) => {}
            Self::Number(_) | Self::LargeInteger(_) | Self::WideInteger(_) => {}
            Self::Arithmetic(_, sides) => sides.iter().for_each(|side| visit(side, true)),
            Self::Function(_, argument) => visit(argument, true),
            Self::Compare(comparison, sides) => {
                let is_order = !matches!(comparison, Comparison::Equal | Comparison::NotEqual);
                let is_plain = sides.iter().all(|side| matches!(side, Self::Field(_)));
                sides.iter().for_each(|side| visit(side, sides.iter().any(is_computed) || (is_order && is_plain)));
            }
            Self::In(subject, options) => {
                visit(subject, options.iter().all(is_computed));
                options.iter().for_each(|option| visit(option, false));
            }
            Self::Not(inner) | Self::IsNull(inner) | Self::Like(inner, _) | Self::Lower(inner) => visit(inner, false),
            Self::All(parts) | Self::Any(parts) => parts.iter().for_each(|part| visit(part, false)),
            Self::Coalesce(options) => options.iter().for_each(|option| visit(option, as_number)),
            Self::Case(branches, otherwise) => {
                for [condition, result] in branches {
                    visit(condition, false);
                    visit(result, as_number);
                }
                visit(otherwise, as_number);
            }
        }
    }
}
