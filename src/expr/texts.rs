//! Finds the fields whose exact text affects an expression's result.

use super::{Comparison, Expr};

/// How an expression reads a field's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextRead<'a> {
    ComparedWith(&'a str),
    MatchedWith(&'a str),
    /// The text is part of the result, or is compared with text that is unknown at compile time.
    Opaque,
}

impl Expr {
    /// Calls `visit` for each text read of a field. `result_read` is how the caller reads this expression's result,
    /// or `None` if it reads a number or a boolean.
    pub fn visit_text_reads<'a>(
        &'a self,
        result_read: Option<TextRead<'a>>,
        visit: &mut impl FnMut(usize, TextRead<'a>),
    ) {
        match self {
            Self::Field(field) => result_read.into_iter().for_each(|read| visit(*field, read)),
            Self::Null | Self::Bool(_) | Self::Quoted(_) | Self::Column(_) => {}
            Self::Number(_) | Self::LargeInteger(_) | Self::WideInteger(_) => {}
            Self::Compare(comparison, sides) => visit_comparison(*comparison, &sides[0], &sides[1], visit),
            Self::In(subject, options) => {
                options.iter().for_each(|option| visit_comparison(Comparison::Equal, subject, option, visit));
            }
            Self::Like(inner, pattern) => inner.visit_text_reads(Some(TextRead::MatchedWith(pattern)), visit),
            Self::Lower(inner) => inner.visit_text_reads(result_read, visit),
            Self::Coalesce(options) => options.iter().for_each(|option| option.visit_text_reads(result_read, visit)),
            Self::Case(branches, otherwise) => {
                for [condition, result] in branches {
                    condition.visit_text_reads(None, visit);
                    result.visit_text_reads(result_read, visit);
                }
                otherwise.visit_text_reads(result_read, visit);
            }
            Self::Arithmetic(_, sides) => sides.iter().for_each(|side| side.visit_text_reads(None, visit)),
            Self::All(parts) | Self::Any(parts) => parts.iter().for_each(|part| part.visit_text_reads(None, visit)),
            Self::Function(_, inner) | Self::Not(inner) | Self::IsNull(inner) => inner.visit_text_reads(None, visit),
        }
    }
}

fn visit_comparison<'a>(
    comparison: Comparison,
    left: &'a Expr,
    right: &'a Expr,
    visit: &mut impl FnMut(usize, TextRead<'a>),
) {
    let is_equality = matches!(comparison, Comparison::Equal | Comparison::NotEqual);
    for (operand, other_operand) in [(left, right), (right, left)] {
        let read = match other_operand {
            Expr::Quoted(literal) => Some(TextRead::ComparedWith(literal)),
            Expr::Field(_) | Expr::Lower(_) | Expr::Coalesce(_) | Expr::Case(..) if is_equality => {
                Some(TextRead::Opaque)
            }
            _ => None,
        };
        operand.visit_text_reads(read, visit);
    }
}
