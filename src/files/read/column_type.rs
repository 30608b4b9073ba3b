//! Decides whether `42.0` in a CSV column is the integer `42` or the text `42.0`.
//!
//! pandas writes an integer column that has a null as floats, while a version string such as `2.0` must stay as it is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};

use anyhow::bail;

use super::figures::without_point;
use super::split::Cell;
use crate::files::Crew;
use crate::value::Value;

/// How the config uses the text of one column.
#[derive(Clone, Copy, Debug, Default)]
pub struct TextUsage {
    /// It is part of a view's key, of `event_id` or of `event_type`.
    pub is_identifier: bool,
    /// An expression compares it with a literal such as `'2'`.
    pub has_integer_literal: bool,
    /// An expression compares it with a literal such as `'2.0'`.
    pub has_decimal_literal: bool,
    /// Its text is published, or compared with another field's.
    pub has_opaque_read: bool,
}

impl TextUsage {
    pub fn merge(&mut self, other: Self) {
        self.is_identifier |= other.is_identifier;
        self.has_integer_literal |= other.has_integer_literal;
        self.has_decimal_literal |= other.has_decimal_literal;
        self.has_opaque_read |= other.has_opaque_read;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ColumnType {
    /// Cells are read unchanged.
    Text,
    /// `42.0` is read as `42`.
    Integer,
    /// Like `Integer`, but a cell such as `2.1` disproves the inference and is rejected.
    InferredInteger,
    /// The sample has no value, so an unquoted `42.0` is ambiguous and is rejected.
    Unknown,
}

/// Statistics of one column in the first rows of a file.
#[derive(Debug, Default)]
pub(super) struct ColumnSample {
    /// The first value of the form `42.0`.
    example: Option<String>,
    has_other_value: bool,
    has_empty_cell: bool,
    has_quoted_value: bool,
}

impl ColumnSample {
    pub fn add_cell(&mut self, cell: Cell<'_>) {
        if cell.raw.is_empty() {
            self.has_empty_cell = true;
        } else if without_point(cell.raw).is_some() {
            self.example.get_or_insert_with(|| String::from_utf8_lossy(cell.raw).into_owned());
            self.has_quoted_value |= cell.is_quoted;
        } else {
            self.has_other_value = true;
        }
    }
}

#[derive(Debug, Default)]
pub struct ColumnTypeResolver {
    /// From `--text-columns`.
    pub text_columns: Vec<String>,
    /// From `--integer-columns`.
    pub integer_columns: Vec<String>,
    pub usage_by_path: BTreeMap<String, TextUsage>,
    /// The paths that already have a warning, which is printed once for all files.
    pub warned_paths: Mutex<BTreeSet<String>>,
}

impl ColumnTypeResolver {
    /// `name` is the column's header and `path` its spelling in the config. `is_fully_quoted` is true if the file
    /// quotes every value, in which case quotes do not imply text.
    pub(super) fn resolve_type(
        &self,
        (name, path): (&str, &str),
        sample: &ColumnSample,
        is_fully_quoted: bool,
        crew: &Crew,
    ) -> anyhow::Result<ColumnType> {
        let is_listed = |columns: &[String]| columns.iter().any(|column| column == name || column == path);
        let usage = self.usage_by_path.get(path).copied().unwrap_or_default();
        match (is_listed(&self.text_columns), is_listed(&self.integer_columns)) {
            (true, true) => bail!("column `{name}` is in both --text-columns and --integer-columns: remove one"),
            (true, false) => return Ok(ColumnType::Text),
            (false, true) => return Ok(ColumnType::Integer),
            (false, false) => {}
        }
        if sample.has_other_value
            || (sample.has_quoted_value && !is_fully_quoted)
            || (usage.has_decimal_literal && !usage.has_integer_literal)
        {
            return Ok(ColumnType::Text);
        }
        if !(usage.is_identifier || usage.has_integer_literal || usage.has_opaque_read) {
            // Both readings give the same number, and a boolean flag needs `1` for `1.0`.
            return Ok(ColumnType::Integer);
        }
        let Some(example) = &sample.example else { return Ok(ColumnType::Unknown) };
        let is_probably_integer = usage.is_identifier
            || usage.has_integer_literal
            || has_id_suffix(path)
            || (sample.has_empty_cell && !sample.has_quoted_value);
        let description = format!("column `{name}` starts with only values such as `{example:.64}`");
        if usage.has_decimal_literal || !is_probably_integer {
            bail!("{description}, which may be text or integers exported as floats: {}", format_remedy(path));
        }
        if self.warned_paths.lock().unwrap_or_else(PoisonError::into_inner).insert(path.to_owned()) {
            crew.say(format_args!("warning: {description}, which are read as integers: {}", format_remedy(path)));
        }
        Ok(ColumnType::InferredInteger)
    }
}

impl ColumnType {
    #[inline]
    pub fn normalize_text(self, text: &[u8]) -> &[u8] {
        match self {
            Self::Integer | Self::InferredInteger => without_point(text).unwrap_or(text),
            Self::Text | Self::Unknown => text,
        }
    }

    /// Returns the cause and remedy if `cell`, in the column at `path`, cannot be read with this type.
    #[inline]
    pub fn check_cell(self, cell: Cell<'_>, path: &str) -> Option<String> {
        let is_zero_fraction = || without_point(cell.raw).is_some();
        let is_decimal = || cell.raw.contains(&b'.') && Value::Text(cell.raw).number().is_some();
        let cause = match self {
            Self::InferredInteger if !is_zero_fraction() && is_decimal() => {
                "the column's first rows were read as integers exported as floats"
            }
            Self::Unknown if !cell.is_quoted && is_zero_fraction() => {
                "it may be text or an integer exported as a float"
            }
            _ => return None,
        };
        Some(format!("{cause}: {}", format_remedy(path)))
    }
}

/// True for `id`, `item_id`, `item.id` and `itemId`, but not for `android`.
fn has_id_suffix(path: &str) -> bool {
    let last_word = path.rsplit(|character: char| !character.is_alphanumeric()).next().unwrap_or(path);
    last_word.eq_ignore_ascii_case("id") || last_word.ends_with("Id") || last_word.ends_with("ID")
}

#[cold]
fn format_remedy(path: &str) -> String {
    format!("pass `--text-columns {path}` to keep a trailing `.0`, or `--integer-columns {path}` to drop it")
}
