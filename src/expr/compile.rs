//! From SQL text to an [`Expr`].

use sqlparser::ast::{self, BinaryOperator, FunctionArg, FunctionArgExpr, FunctionArguments, InTarget, UnaryOperator};
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::{Arithmetic, Comparison, Compiled, Expr, Function, MIN_AMBIGUOUS_MAGNITUDE, parse_integer};
use crate::value::Value;

const LONGEST_TEXT: usize = 16 << 10;
const DEEPEST: usize = 200;
/// `BETWEEN` and `CASE x` repeat their subject, so nesting them multiplies the size.
const MOST_NODES: usize = 20_000;
const LANGUAGE: &str = "expressions have comparisons, AND, OR, NOT, IN, BETWEEN, LIKE, IS NULL, + - * /, CASE, \
                        COALESCE, LEAST, GREATEST, ABS, LN and LOWER";

/// `resolve` turns a name into an [`Expr::Field`] or [`Expr::Column`], or says why it cannot.
pub fn compile(sql: &str, resolve: impl Fn(&str) -> Result<Expr, String>) -> Result<Compiled, String> {
    if sql.len() > LONGEST_TEXT {
        return Err(format!("the expression is over {LONGEST_TEXT} bytes long: shorten it"));
    }
    let parsed = Parser::new(&GenericDialect).try_with_sql(sql).and_then(|mut parser| {
        let expr = parser.parse_expr()?;
        parser.expect_token(&Token::EOF).map(|_| expr)
    });
    let parsed = parsed.map_err(|error| format!("`{sql}` is not an SQL expression ({error}); {LANGUAGE}"))?;
    let mut compiler = Compiler { resolve: &resolve, reads: Vec::new(), matches: Vec::new(), depth: 0, nodes: 0 };
    let expr = compiler.expr(&parsed)?;
    compiler.reads.sort_unstable();
    compiler.reads.dedup();
    Ok(Compiled { sql: parsed.to_string(), expr, reads: compiler.reads, matches: compiler.matches })
}

struct Compiler<'a> {
    resolve: &'a dyn Fn(&str) -> Result<Expr, String>,
    reads: Vec<usize>,
    matches: Vec<(usize, Comparison, Box<str>)>,
    depth: usize,
    nodes: usize,
}

impl Compiler<'_> {
    fn expr(&mut self, sql: &ast::Expr) -> Result<Expr, String> {
        self.depth += 1;
        self.nodes += 1;
        if self.depth > DEEPEST || self.nodes > MOST_NODES {
            return Err(format!("the expression nests more than {DEEPEST} deep or is too large: use IN for a list"));
        }
        let expr = self.node(sql);
        self.depth -= 1;
        expr
    }

    fn boxed(&mut self, sql: &ast::Expr) -> Result<Box<Expr>, String> {
        self.expr(sql).map(Box::new)
    }

    fn compare(&mut self, comparison: Comparison, left: &ast::Expr, right: &ast::Expr) -> Result<Expr, String> {
        let sides = [self.expr(left)?, self.expr(right)?];
        refuse_empty_text(&sides)?;
        if matches!(left, ast::Expr::BinaryOp { op, .. } if self::comparison(op).is_some()) {
            return Err(format!("`{left}` is compared again, with `{right}`: join two tests by AND, or use BETWEEN"));
        }
        self.note_match(comparison, &sides[0], &sides[1]);
        self.note_match(comparison, &sides[1], &sides[0]);
        Ok(Expr::Compare(comparison, sides.into()))
    }

    fn note_match(&mut self, comparison: Comparison, subject: &Expr, option: &Expr) {
        if let (Expr::Field(field), Expr::Quoted(text)) = (subject, option) {
            self.matches.push((*field, comparison, text.clone()));
        }
    }

    fn node(&mut self, sql: &ast::Expr) -> Result<Expr, String> {
        let negate_if = |negated: bool, expr: Expr| if negated { Expr::Not(Box::new(expr)) } else { expr };
        Ok(match sql {
            ast::Expr::Identifier(name) if name.quote_style == Some('"') => {
                self.name(&name.value).map_err(|cause| format!("{cause} (text goes in single quotes)"))?
            }
            ast::Expr::Identifier(name) => self.name(&name.value)?,
            ast::Expr::CompoundIdentifier(_) => self.name(&sql.to_string())?,
            ast::Expr::Nested(inner) | ast::Expr::UnaryOp { op: UnaryOperator::Plus, expr: inner } => {
                self.expr(inner)?
            }
            ast::Expr::Value(literal) => match &literal.value {
                ast::Value::Null => Expr::Null,
                ast::Value::Boolean(truth) => Expr::Bool(*truth),
                ast::Value::SingleQuotedString(text) => Expr::Quoted(text.as_str().into()),
                ast::Value::Number(digits, _) => match digits.parse::<f64>() {
                    Ok(number) if number < MIN_AMBIGUOUS_MAGNITUDE => Expr::Number(number),
                    Ok(number) if number.is_finite() => {
                        parse_integer(digits).map_or(Expr::Number(number), compile_large_integer)
                    }
                    _ => return Err(format!("`{digits}` is not a finite number")),
                },
                _ => return Err(unsupported(sql)),
            },
            ast::Expr::UnaryOp { op: UnaryOperator::Minus, expr } => compile_negation(self.expr(expr)?),
            ast::Expr::UnaryOp { op: UnaryOperator::Not, expr } => Expr::Not(self.boxed(expr)?),
            ast::Expr::BinaryOp { left, op, right } => match comparison(op) {
                Some(comparison) => self.compare(comparison, left, right)?,
                None => match binary(op, [self.expr(left)?, self.expr(right)?]).ok_or_else(|| unsupported(sql))? {
                    Expr::Arithmetic(_, sides) if sides.iter().any(is_word) => {
                        return Err(format!(
                            "`{sql}` calculates with a text: write a number, or a name without quotes"
                        ));
                    }
                    expr => expr,
                },
            },
            ast::Expr::IsNull(inner) => Expr::IsNull(self.boxed(inner)?),
            ast::Expr::IsNotNull(inner) => negate_if(true, Expr::IsNull(self.boxed(inner)?)),
            ast::Expr::In { expr, target: InTarget::List(options), negated, .. } => {
                let options = options.iter().map(|option| self.expr(option)).collect::<Result<Vec<_>, _>>()?;
                let subject = self.boxed(expr)?;
                refuse_empty_text(&options)?;
                options.iter().for_each(|option| self.note_match(Comparison::Equal, &subject, option));
                negate_if(*negated, Expr::In(subject, options))
            }
            ast::Expr::Between { expr, negated, low, high } => {
                let above = self.compare(Comparison::GreaterOrEqual, expr, low)?;
                negate_if(*negated, Expr::All(vec![above, self.compare(Comparison::LessOrEqual, expr, high)?]))
            }
            ast::Expr::Like { negated, any: false, expr, pattern, escape_char: None } => match self.expr(pattern)? {
                Expr::Quoted(pattern) => negate_if(*negated, Expr::Like(self.boxed(expr)?, pattern)),
                _ => return Err(format!("in `{sql}`, write the pattern as text in single quotes")),
            },
            ast::Expr::Case { operand, conditions, else_result, .. } => {
                let mut branches = Vec::new();
                for branch in conditions {
                    let condition = match operand {
                        Some(subject) => self.compare(Comparison::Equal, subject, &branch.condition)?,
                        None => self.expr(&branch.condition)?,
                    };
                    branches.push([condition, self.expr(&branch.result)?]);
                }
                let otherwise = else_result.as_ref().map_or(Ok(Expr::Null), |result| self.expr(result))?;
                Expr::Case(branches, Box::new(otherwise))
            }
            ast::Expr::Function(call) => self.call(call)?.ok_or_else(|| unsupported(sql))?,
            _ => return Err(unsupported(sql)),
        })
    }

    fn name(&mut self, name: &str) -> Result<Expr, String> {
        let expr = (self.resolve)(name)?;
        if let Expr::Field(index) | Expr::Column(index) = expr {
            self.reads.push(index);
        }
        Ok(expr)
    }

    fn call(&mut self, call: &ast::Function) -> Result<Option<Expr>, String> {
        let name = call.name.to_string().to_ascii_uppercase();
        let list = match &call.args {
            FunctionArguments::List(list) if call.over.is_none() && call.filter.is_none() => list,
            // SQL has functions without parentheses, such as USER. Here those are names.
            FunctionArguments::None => return self.name(&call.name.to_string()).map(Some),
            _ => return Ok(None),
        };
        let mut arguments = Vec::new();
        for argument in &list.args {
            let FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) = argument else { return Ok(None) };
            arguments.push(self.expr(argument)?);
        }
        let fold = |operation, arguments: Vec<Expr>| {
            arguments.into_iter().reduce(|left, right| Expr::Arithmetic(operation, Box::new([left, right])))
        };
        Ok(match (name.as_str(), arguments.len()) {
            ("COALESCE", 1..) => Some(refuse_empty_text(&arguments).map(|()| Expr::Coalesce(arguments))?),
            ("LEAST", 2..=DEEPEST) => fold(Arithmetic::Least, arguments),
            ("GREATEST", 2..=DEEPEST) => fold(Arithmetic::Greatest, arguments),
            ("ABS", 1) => arguments.pop().map(|only| Expr::Function(Function::Abs, Box::new(only))),
            ("LN", 1) => arguments.pop().map(|only| Expr::Function(Function::Ln, Box::new(only))),
            ("LOWER", 1) => arguments.pop().map(|only| Expr::Lower(Box::new(only))),
            _ => None,
        })
    }
}

fn compile_large_integer(integer: i128) -> Expr {
    i64::try_from(integer).map_or_else(|_| Expr::WideInteger(integer.to_string().into()), Expr::LargeInteger)
}

/// Folds the sign into a large integer literal, which [`Function::Negate`] would round to `f64`.
fn compile_negation(operand: Expr) -> Expr {
    let integer = match &operand {
        Expr::LargeInteger(integer) => Some(i128::from(*integer)),
        Expr::WideInteger(digits) => parse_integer(digits),
        _ => None,
    };
    let negated = integer.and_then(i128::checked_neg);
    negated.map_or_else(|| Expr::Function(Function::Negate, Box::new(operand)), compile_large_integer)
}

/// `page != ''` would hold for no event.
fn refuse_empty_text(terms: &[Expr]) -> Result<(), String> {
    if terms.iter().any(|term| matches!(term, Expr::Quoted(text) if text.is_empty())) {
        return Err("`''` is no value here, like NULL: test for it with IS NULL or IS NOT NULL".into());
    }
    Ok(())
}

fn is_word(expr: &Expr) -> bool {
    matches!(expr, Expr::Quoted(text) if Value::from_text(text.as_bytes()).number().is_none())
}

fn binary(operator: &BinaryOperator, sides: [Expr; 2]) -> Option<Expr> {
    Some(match operator {
        BinaryOperator::And => Expr::All(sides.into()),
        BinaryOperator::Or => Expr::Any(sides.into()),
        BinaryOperator::Plus => Expr::Arithmetic(Arithmetic::Add, sides.into()),
        BinaryOperator::Minus => Expr::Arithmetic(Arithmetic::Subtract, sides.into()),
        BinaryOperator::Multiply => Expr::Arithmetic(Arithmetic::Multiply, sides.into()),
        BinaryOperator::Divide => Expr::Arithmetic(Arithmetic::Divide, sides.into()),
        _ => return None,
    })
}

fn comparison(operator: &BinaryOperator) -> Option<Comparison> {
    Some(match operator {
        BinaryOperator::Eq => Comparison::Equal,
        BinaryOperator::NotEq => Comparison::NotEqual,
        BinaryOperator::Lt => Comparison::Less,
        BinaryOperator::LtEq => Comparison::LessOrEqual,
        BinaryOperator::Gt => Comparison::Greater,
        BinaryOperator::GtEq => Comparison::GreaterOrEqual,
        _ => return None,
    })
}

fn unsupported(sql: &ast::Expr) -> String {
    format!("`{sql}` is not supported: {LANGUAGE}")
}
