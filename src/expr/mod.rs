//! The SQL subset of `where`, `value` and `formula`: compiled once, evaluated without touching the heap.

mod compile;
mod evaluate;
mod numbers;
mod texts;

pub use compile::compile;
pub use evaluate::Scope;
pub use texts::TextRead;

/// 2^53. From this magnitude on, distinct integers can round to the same `f64`.
const MIN_AMBIGUOUS_MAGNITUDE: f64 = 9_007_199_254_740_992.0;

/// Parses integer text, which may have a fraction of zeros, without rounding.
fn parse_integer(text: &str) -> Option<i128> {
    let (digits, fraction) = text.split_once('.').unwrap_or((text, ""));
    digits.parse().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'))
}

#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    Null,
    Bool(bool),
    Number(f64),
    /// An integer literal whose magnitude is at least 2^53. Smaller ones are exact as [`Self::Number`].
    LargeInteger(i64),
    /// The decimal text of an integer literal outside the range of `i64`. Decoders give such values as text too.
    WideInteger(Box<str>),
    Quoted(Box<str>),
    /// An event's field.
    Field(usize),
    /// A number that the view publishes.
    Column(usize),
    Arithmetic(Arithmetic, Box<[Expr; 2]>),
    Function(Function, Box<Expr>),
    Compare(Comparison, Box<[Expr; 2]>),
    Not(Box<Expr>),
    All(Vec<Expr>),
    Any(Vec<Expr>),
    In(Box<Expr>, Vec<Expr>),
    IsNull(Box<Expr>),
    Like(Box<Expr>, Box<str>),
    Lower(Box<Expr>),
    Coalesce(Vec<Expr>),
    /// Conditions with their results, then the result when none holds.
    Case(Vec<[Expr; 2]>, Box<Expr>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Least,
    Greatest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Negate,
    Abs,
    Ln,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

/// An expression with the fields or columns that it reads.
#[derive(Clone, Debug, PartialEq)]
pub struct Compiled {
    /// The source text with normalized spacing and keywords. Stored definitions are compared by it.
    pub sql: String,
    pub expr: Expr,
    pub reads: Vec<usize>,
    /// Each field that it compares with a quoted text.
    pub matches: Vec<(usize, Comparison, Box<str>)>,
}

#[cfg(test)]
mod tests {
    use bumpalo::Bump;

    use super::*;
    use crate::value::Value;

    const FIELDS: [(&str, Value); 11] = [
        ("price", Value::Text(b"9.50")),
        ("cost", Value::Float(9.5)),
        ("page", Value::Text("首页_Feed".as_bytes())),
        ("missing", Value::None),
        ("flag", Value::Int(1)),
        ("id", Value::Int(7_123_456_789_012_345_678)),
        ("next_id", Value::Text(b"7123456789012345679")),
        ("float_text_id", Value::Text(b" 9007199254740993.0")),
        ("min_id", Value::Int(i64::MIN)),
        ("unsigned_id", Value::Text(b"18446744073709551615")),
        ("double_id", Value::Float(9_007_199_254_740_992.0)),
    ];

    fn text_of(sql: &str) -> Result<Option<String>, String> {
        let resolve =
            |name: &str| FIELDS.iter().position(|field| field.0 == name).map(Expr::Field).ok_or(name.to_owned());
        let (compiled, arena) = (compile(sql, resolve)?, Bump::new());
        let value = Scope::new(|field| FIELDS[field].1, &arena).value(&compiled.expr);
        Ok(value.text(&arena).map(|text| String::from_utf8_lossy(text).into_owned()))
    }

    #[test]
    fn expressions_mean_what_the_manual_says() {
        let cases = [
            ("1 + 2 * -price / 4", Some("-3.75")),
            ("price = 9.5", Some("true")),
            ("price = '9.5'", Some("false")),
            ("price = cost", Some("false")),
            ("price >= cost", Some("true")),
            ("missing > 1 OR flag", Some("true")),
            ("missing > 1 AND flag", None),
            ("missing > 1 AND NOT flag", Some("false")),
            ("price NOT IN (1, NULL)", None),
            ("page IN ('a', '首页_Feed')", Some("true")),
            ("price NOT BETWEEN 1 AND 9", Some("true")),
            ("page LIKE '_页%e_'", Some("true")),
            ("page LIKE '%feed'", Some("false")),
            ("LOWER(page)", Some("首页_feed")),
            ("missing IS NULL AND price IS NOT NULL", Some("true")),
            ("LEAST(3, missing)", None),
            ("greatest(1, price, 2)", Some("9.5")),
            ("COALESCE(missing, LN(0), 1 / 0, ABS(-2))", Some("2")),
            ("CASE WHEN missing THEN 1 WHEN flag THEN 'x' END", Some("x")),
            ("CASE flag WHEN 2 THEN 1 ELSE 7 END", Some("7")),
        ];
        for (sql, expected) in cases {
            assert_eq!(text_of(sql).unwrap().as_deref(), expected, "{sql}");
        }
    }

    #[test]
    fn integers_compare_exactly() {
        for (sql, expected) in [
            ("id = 7123456789012345678", true),
            ("id = 7123456789012345679", false),
            ("id <> 7123456789012345677", true),
            ("next_id = 7123456789012345678", false),
            ("next_id = +7123456789012345679", true),
            ("id < next_id", true),
            ("next_id <= 7123456789012345678", false),
            ("id IN (7123456789012345677, 7123456789012345679)", false),
            ("next_id IN (1, 7123456789012345679)", true),
            ("id BETWEEN 7123456789012345679 AND 7123456789012345680", false),
            ("CASE id WHEN 7123456789012345679 THEN FALSE WHEN 7123456789012345678 THEN TRUE END", true),
            ("COALESCE(missing, id) = 7123456789012345679", false),
            ("COALESCE(missing, 7123456789012345678) = next_id", false),
            ("float_text_id = 9007199254740992", false),
            ("float_text_id = 9007199254740993", true),
            ("double_id = 9007199254740993", false),
            ("double_id = 9007199254740992", true),
            ("min_id = -9223372036854775808", true),
            ("min_id = -9223372036854775807", false),
            ("min_id > -(9223372036854775809)", true),
            ("unsigned_id = 18446744073709551615", true),
            ("unsigned_id = 18446744073709551614", false),
            ("9223372036854775807 < 9223372036854775808", true),
            // Arithmetic and literals with an exponent are floating point.
            ("id + 0 = 7123456789012345679", true),
            ("id = 7.123456789012345679e18", true),
            ("unsigned_id / 18446744073709551615 = 1", true),
        ] {
            assert_eq!(text_of(sql).unwrap(), Some(expected.to_string()), "{sql}");
        }
    }

    #[test]
    fn integer_literal_keeps_its_digits_as_text() {
        for literal in ["7123456789012345678", "-7123456789012345678", "-9223372036854775808", "18446744073709551615"] {
            assert_eq!(text_of(literal).unwrap().as_deref(), Some(literal));
            assert_eq!(text_of(&format!("CASE WHEN flag THEN {literal} END")).unwrap().as_deref(), Some(literal));
        }
    }

    #[test]
    fn an_empty_text_is_refused_where_it_would_match_nothing() {
        for sql in ["page != ''", "page NOT IN ('x', '')", "COALESCE(page, '') != 'ad'"] {
            assert!(text_of(sql).unwrap_err().contains("IS NULL"), "{sql}");
        }
    }

    #[test]
    fn it_finds_the_texts_that_a_field_is_tested_for() {
        let sql = "ABS(CASE page WHEN 'a' THEN 1 END) > 0 OR 'b' != page OR page NOT IN ('c', 1) OR page < 'd'";
        let found = compile(sql, |_| Ok(Expr::Field(2))).unwrap().matches;
        let wanted =
            [(Comparison::Equal, "a"), (Comparison::NotEqual, "b"), (Comparison::Equal, "c"), (Comparison::Less, "d")];
        assert_eq!(found, wanted.map(|(comparison, text)| (2, comparison, text.into())));
    }

    #[test]
    fn what_is_not_in_the_language_is_refused() {
        let (deep, long) = ("(".repeat(500) + "1" + &")".repeat(500), "1+".repeat(1_000) + "1");
        for sql in [
            "",
            "1 2",
            "SUM(price)",
            "ABS(1, 2)",
            "price % 2",
            "page LIKE page",
            "1e999",
            "nope",
            "1 < price < 5",
            "price + 'a'",
            &deep,
            &long,
        ] {
            assert!(text_of(sql).is_err(), "{sql}");
        }
    }
}
