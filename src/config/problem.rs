//! What is wrong with a config, where, and what to do about it.

use std::fmt;
use std::ops::Range;
use std::path::Path;

use super::spanned::Spanned;

/// Words that mark a line which may hold a secret, and so is not shown.
const SECRET_SIGNS: [&str; 13] =
    ["pass", "secret", "token", "auth", "api", "credential", "@", "jaas", "pem", "url", "properties", "sasl", "ssl"];
/// Only lines in these tables and keys are shown: the others say how to log in.
const HARMLESS: [&str; 12] = [
    "name", "shards", "listen", "memory", "names", "journal", "dedup", "scaling", "monitor", "source", "sampling",
    "view",
];
const WIDEST_LINE: usize = 160;
/// Gives way to the name of the key, where the line shows it.
const WRONG_TYPE: &str = "this value";

#[derive(Debug)]
pub(super) struct Problem {
    pub span: Option<Range<usize>>,
    pub message: String,
}

pub(super) type Checked<T> = Result<T, Problem>;

impl Problem {
    pub fn at<T>(place: &Spanned<T>, message: impl Into<String>) -> Self {
        Self { span: Some(place.span()), message: message.into() }
    }

    pub fn anywhere(message: impl Into<String>) -> Self {
        Self { span: None, message: message.into() }
    }

    pub fn locate(mut self, path: &Path, text: &str) -> ConfigError {
        let (mut place, mut excerpt) = (path.display().to_string(), None);
        if let Some((span, before)) = self.span.and_then(|span| text.get(..span.start).map(|before| (span, before))) {
            let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
            let (number, column) = (before.matches('\n').count() + 1, before[line_start..].chars().count());
            place = format!("{place}:{number}:{}", column + 1);
            let line = text[line_start..].lines().next().unwrap_or("");
            // A value may have begun on an earlier line, with the key that says what it is.
            let key_line = text[..line_start + line.len()].lines().rfind(|line| line.contains('=')).unwrap_or("");
            let lowered = format!("{key_line} {line}").to_lowercase();
            let key = key_line.split_once('=').filter(|(_, value)| !value.contains('=') && key_line == line);
            let key = key.map_or(line, |(key, _)| key).trim().trim_matches(['[', ']']);
            let key = key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte)).then_some(key);
            if let Some(key) = key.filter(|_| self.message.starts_with(WRONG_TYPE)) {
                self.message = self.message.replacen(WRONG_TYPE, &format!("`{key}`"), 1);
            }
            let is_harmless = HARMLESS.contains(&outermost_key(&text[..line_start + line.len()]));
            if is_harmless && line.len() <= WIDEST_LINE && !SECRET_SIGNS.iter().any(|sign| lowered.contains(sign)) {
                let marked = text.get(span).and_then(|marked| marked.lines().next()).unwrap_or("");
                let carets = "^".repeat(marked.chars().count().max(1));
                excerpt = Some(format!("{number:>5} | {line}\n      | {:column$}{carets}", ""));
            }
        }
        ConfigError { place, message: self.message, excerpt }
    }
}

/// Of the table that the text's last line is in, or else of that line.
fn outermost_key(text: &str) -> &str {
    let mut lines = text.lines().map(|line| line.trim_start_matches(['\u{feff}', ' ', '\t']));
    let line = lines.clone().rfind(|line| line.starts_with('[')).or(lines.next_back()).unwrap_or("");
    line.trim_start_matches(['[', ' ']).split(|letter: char| !letter.is_alphanumeric()).next().unwrap_or("")
}

impl From<toml::de::Error> for Problem {
    fn from(error: toml::de::Error) -> Self {
        // serde lists the choices in backticks, after the name that it did not know.
        let message = error.message();
        let mut quoted = message.split('`').skip(1).step_by(2);
        let message = match (message.split(' ').take(2).collect::<Vec<_>>().as_slice(), quoted.next()) {
            (["unknown", "field"], Some(name)) => format!("unknown key `{name}`: {}", suggestion(name, quoted)),
            (["unknown", "variant"], Some(name)) => format!("unknown choice `{name}`: {}", suggestion(name, quoted)),
            (["missing", "field"], Some(name)) => format!("the key `{name}` is missing: add it"),
            (["invalid", "type:"], _) => wrong_type(message),
            _ => message.to_owned(),
        };
        Self { span: error.span().filter(|span| span.end > 0), message }
    }
}

/// In TOML's words, and without the value, which serde repeats and which may be a secret.
fn wrong_type(message: &str) -> String {
    let (given, expected) = message.rsplit_once(", expected ").unwrap_or_default();
    let given = match given.split(' ').nth(2) {
        Some("string") => "text",
        Some("integer" | "floating") => "a number",
        Some("boolean") => "true or false",
        Some("sequence") => "a list",
        _ => "a table",
    };
    let expected = match expected {
        "a string" => "a text in quotes",
        "i64" => "a whole number",
        "f64" => "a number",
        "a boolean" => "true or false",
        "a sequence" => "a list; a list of tables has two brackets, as in [[source]]",
        table if table == "a map" || table.starts_with("struct ") => "a table",
        other => other,
    };
    format!("{WRONG_TYPE} is {given}: write {expected}")
}

/// Puts a failure of a plain parser at the text that it was given.
pub(super) fn parsed<T>(text: &Spanned<String>, parse: impl FnOnce(&str) -> Result<T, String>) -> Checked<T> {
    parse(text.get_ref()).map_err(|message| Problem::at(text, message))
}

pub(super) fn require<T>(holds: bool, place: &Spanned<T>, message: impl FnOnce() -> String) -> Checked<()> {
    if holds { Ok(()) } else { Err(Problem::at(place, message())) }
}

/// The remedy for a name that is not among `known`: the nearest one, or else all of them.
pub fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    let likeness = |other: &str| strsim::jaro(&name.to_lowercase(), &other.to_lowercase());
    match known.iter().max_by(|left, right| likeness(left).total_cmp(&likeness(right))) {
        Some(nearest) if likeness(nearest) > 0.75 => format!("did you mean `{nearest}`?"),
        Some(_) if known.len() > 30 => format!("choose one such as `{}`", known[..30].join("`, `")),
        Some(_) => format!("choose from `{}`", known.join("`, `")),
        None => "there is none to choose from".to_owned(),
    }
}

#[derive(Debug)]
pub struct ConfigError {
    place: String,
    message: String,
    excerpt: Option<String>,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.place, self.message)?;
        self.excerpt.iter().try_for_each(|excerpt| write!(formatter, "\n{excerpt}"))
    }
}

impl std::error::Error for ConfigError {}
