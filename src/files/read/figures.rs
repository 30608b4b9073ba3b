//! Numbers in tables, as people and spreadsheets write them. What could be misread is refused.

use std::borrow::Cow;

use crate::value::Value;

/// What stands before a fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decimal {
    Point,
    Comma,
    /// A point, in a file from a place that may use it for thousands.
    Doubtful,
}

impl Decimal {
    /// For a cell that may be a number. `None` where taking it for one could misread it.
    pub fn spelled_plainly(self, text: &str) -> Option<Cow<'_, str>> {
        match self {
            Self::Comma => with_point(text.as_bytes()).map(Cow::Owned),
            Self::Doubtful if self.remedy(text.as_bytes()).is_some() => None,
            Self::Point | Self::Doubtful => Some(text.into()),
        }
    }

    /// What to do about a cell that is meant as a number, and cannot safely be read as one.
    pub(super) fn remedy(self, text: &[u8]) -> Option<&'static str> {
        let is_plain = Value::Text(text).number().is_some();
        match self {
            Self::Doubtful if is_plain => {
                let digits = text.strip_prefix(b"-").unwrap_or(text);
                let is_either = matches!(digits, [b'1'..=b'9', .., b'.', _, _, _] if digits.len() <= 7);
                is_either.then_some("say whether its point is for thousands, with --decimal-comma or --decimal-point")
            }
            _ if !has_figures_only(text) => None,
            Self::Comma => with_point(text).is_none().then_some("with --decimal-comma, write a number as -1.234,5"),
            _ if is_plain => None,
            _ if text.contains(&b',') => {
                Some("write a number as -1234.5, or pass --decimal-comma if it is as -1.234,5")
            }
            _ => Some("write a number as -1234.5"),
        }
    }
}

/// Whether it is meant as a number, however it is dressed: `1,234.5`, `(15)` or `€ 12`.
fn has_figures_only(text: &[u8]) -> bool {
    str::from_utf8(text).is_ok_and(|text| text.chars().any(char::is_numeric) && !text.chars().any(char::is_alphabetic))
}

/// `1.234,5` or `1 234,5` as `1234.5`. Points that do not set off thousands make it no number.
pub(super) fn with_point(text: &[u8]) -> Option<String> {
    let text = str::from_utf8(text).ok()?;
    let (whole, fraction) = text.split_once(',').unwrap_or((text, ""));
    let groups = || whole.split(['.', ' ', '\u{a0}', '\u{202f}']);
    let number = groups().chain([if fraction.is_empty() { "" } else { "." }, fraction]).collect::<String>();
    let is_grouped = groups().enumerate().all(|(index, group)| {
        let digits = if index == 0 { group.trim_start_matches(['-', '+']) } else { group };
        let fits =
            if index == 0 { (1..=3).contains(&digits.len()) && !digits.starts_with('0') } else { digits.len() == 3 };
        fits && digits.bytes().all(|digit| digit.is_ascii_digit())
    });
    ((groups().count() == 1 || is_grouped) && number.parse::<f64>().is_ok()).then_some(number)
}

/// `42` for `42.0`.
pub fn without_point(text: &[u8]) -> Option<&[u8]> {
    let whole = text.strip_suffix(b".0")?;
    let digits = whole.strip_prefix(b"-").unwrap_or(whole);
    (!digits.is_empty() && digits.iter().all(u8::is_ascii_digit)).then_some(whole)
}

/// Whether it is what a spreadsheet leaves of a long id or an epoch time: `1.7944E+12`.
#[inline]
pub fn is_rounded(text: &[u8]) -> bool {
    matches!(text, [b'1'..=b'9', b'.' | b',', .., b'E', b'+', b'1' | b'2', b'0'..=b'9'] if text.len() <= 11)
}
