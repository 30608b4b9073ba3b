//! Parses the key lists of `forget --keys` and `--exclude`. Erasure is irreversible, so each line yields exactly one
//! key, and a line with two plausible readings is an error.

use anyhow::anyhow;
use bumpalo::Bump;

use super::read::{is_rounded, without_point};
use crate::value::{Value, join, split};

const SEPARATORS: [char; 3] = [',', ';', '\t'];
/// Quotation marks other than CSV's. At the start of a line, one may or may not be part of the key.
const NON_CSV_QUOTES: [char; 8] = ['\'', '`', '‘', '’', '“', '”', '„', '«'];

#[derive(Debug, Default)]
pub struct KeyList {
    pub keys: Vec<String>,
    /// The number of the first non-blank line, if that line names the key's fields and was skipped as a header.
    pub header_line: Option<usize>,
}

/// `key_fields` holds the names of the key's fields. An error starts with `line N:`.
pub fn parse_key_list(text: &[u8], key_fields: &[&str]) -> anyhow::Result<KeyList> {
    let (mut list, header) = (KeyList::default(), key_fields.join("|"));
    let lines = text.split(|byte| *byte == b'\n');
    let lines = lines.flat_map(|line| line.strip_suffix(b"\r").unwrap_or(line).split(|byte| *byte == b'\r'));
    for (line_number, line) in (1..).zip(lines) {
        match parse_line(line, key_fields).map_err(|cause| anyhow!("line {line_number}: {cause}"))? {
            Some(key) if list.keys.is_empty() && list.header_line.is_none() && key.eq_ignore_ascii_case(&header) => {
                list.header_line = Some(line_number);
            }
            key => list.keys.extend(key),
        }
    }
    Ok(list)
}

/// Returns `None` for a blank line, and for `""`, which is how CSV writers encode a null in a single column.
fn parse_line(line: &[u8], key_fields: &[&str]) -> Result<Option<String>, String> {
    let line = str::from_utf8(line).ok().filter(|line| !line.contains('\0'));
    let line = line.ok_or("the text is neither UTF-8 nor UTF-16 with a byte-order mark: save the file as UTF-8")?;
    // Concatenated files have a byte-order mark at the start of each part.
    let line = line.trim_start_matches('\u{feff}').trim();
    let key = match line.strip_prefix('"') {
        Some(after_quote) => parse_quoted_key(after_quote, key_fields)?,
        None => check_unquoted_key(line, key_fields).map(|()| line.to_owned())?,
    };
    if key.is_empty() {
        return Ok(None);
    }
    if key_fields.len() > 1 && !is_composite_key(&key, key_fields.len()) {
        return Err(format!(
            "{:?} is not a key of this view: write `{}`, with `\\` before a `|` or `\\` inside a part",
            format!("{key:.64}"),
            key_fields.join("|")
        ));
    }
    Ok(Some(key))
}

/// `after_quote` is the line without its opening quote. Empty cells may follow the closing quote.
fn parse_quoted_key(after_quote: &str, key_fields: &[&str]) -> Result<String, String> {
    let (mut key, mut remaining) = (String::new(), after_quote);
    loop {
        let (segment, suffix) = remaining
            .split_once('"')
            .ok_or("the opening quote is not closed on this line: close it, and double each quote inside the key")?;
        key.push_str(segment);
        match suffix.strip_prefix('"') {
            Some(after_doubled_quote) => {
                key.push('"');
                remaining = after_doubled_quote;
            }
            None if suffix.chars().all(|next| next.is_whitespace() || SEPARATORS.contains(&next)) => return Ok(key),
            None if suffix.trim_start_matches(' ').starts_with(SEPARATORS) => {
                return Err(format_multiple_columns_error(key_fields));
            }
            None => {
                return Err("text follows the closing quote: quote the whole key, and double each quote in it".into());
            }
        }
    }
}

fn check_unquoted_key(line: &str, key_fields: &[&str]) -> Result<(), String> {
    let parts = || line.splitn(if key_fields.len() > 1 { usize::MAX } else { 1 }, '|');
    let cause = if line.trim_end_matches(SEPARATORS).contains(SEPARATORS) {
        return Err(format_multiple_columns_error(key_fields));
    } else if line.ends_with(SEPARATORS) {
        "ends with a separator: remove the separator"
    } else if parts().any(|part| part.starts_with(NON_CSV_QUOTES) || part.starts_with('"')) {
        "has a quotation mark that is not CSV quoting: remove the quotation marks"
    } else if parts().any(|part| part.trim() != part) {
        "has whitespace next to a `|`: remove the whitespace"
    } else if parts().any(|part| without_point(part.as_bytes()).is_some()) {
        "looks like an integer exported as a float: remove the `.0`"
    } else if parts().any(|part| is_rounded(part.as_bytes())) {
        "looks like an id rounded by a spreadsheet: export the column as text"
    } else {
        return Ok(());
    };
    Err(format!("{:?} {cause}, or put the line in double quotes if it is the exact key", format!("{line:.64}")))
}

/// Whether `key` is exactly what [`join`] produces from `part_count` parts.
fn is_composite_key(key: &str, part_count: usize) -> bool {
    let (parts, arena) = (split(key.as_bytes()), Bump::new());
    parts.len() == part_count && join(parts.iter().map(|part| Value::from_text(part)), &arena) == Some(key.as_bytes())
}

fn format_multiple_columns_error(key_fields: &[&str]) -> String {
    format!(
        "it has several columns: save only the keys, as `{}`, one on each line, and put a key that has a comma, a \
         semicolon or a tab in double quotes",
        key_fields.join("|")
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SINGLE_FIELD: &[&str] = &["user_id"];
    const TWO_FIELDS: &[&str] = &["page_id", "user_id"];

    #[test]
    fn each_line_yields_exactly_one_key() {
        for (line, expected_key) in [
            (r#""ann;""#, "ann;"),
            (r#"" ann ""#, " ann "),
            (r#""'ann'""#, "'ann'"),
            (r#""""ann""""#, r#""ann""#),
            (r#" "ann" ,,"#, "ann"),
            (r#""42.0""#, "42.0"),
            ("\u{feff} ann\u{a0}\t", "ann"),
            ("o'brien'", "o'brien'"),
            (r#"12" pizza"#, r#"12" pizza"#),
            (r"a | b\c", r"a | b\c"),
        ] {
            assert_eq!(parse_key_list(line.as_bytes(), SINGLE_FIELD).unwrap().keys, [expected_key], "{line}");
        }
        assert_eq!(parse_key_list(br"home|a\|b", TWO_FIELDS).unwrap().keys, [r"home|a\|b"]);
    }

    #[test]
    fn blank_lines_and_header_are_skipped() {
        let list = parse_key_list(b"\r\nUser_ID\r\nann\r \n\"\"\nuser_id", SINGLE_FIELD).unwrap();
        assert_eq!(list.keys, ["ann", "user_id"]);
        assert_eq!(list.header_line, Some(2));
    }

    #[test]
    fn ambiguous_line_is_rejected_with_its_line_number() {
        for (line, key_fields, expected_cause) in [
            (&b"ann;"[..], SINGLE_FIELD, "ends with a separator"),
            (b"ann,2026", SINGLE_FIELD, "several columns"),
            (b"\"ann\",\"bob\"", SINGLE_FIELD, "several columns"),
            (b"'ann'", SINGLE_FIELD, "quotation mark"),
            ("“ann”".as_bytes(), SINGLE_FIELD, "quotation mark"),
            (b"\"ann", SINGLE_FIELD, "not closed"),
            (b"\"ann\"\"", SINGLE_FIELD, "not closed"),
            (b"\"ann\" lee", SINGLE_FIELD, "follows the closing quote"),
            (b"42.0", SINGLE_FIELD, "exported as a float"),
            (b"7.12346E+18", SINGLE_FIELD, "rounded"),
            (b"Ren\xe9", SINGLE_FIELD, "UTF-8"),
            (b"a\0n\0n\0", SINGLE_FIELD, "UTF-8"),
            (b"ann", TWO_FIELDS, "page_id|user_id"),
            (b"home|", TWO_FIELDS, "page_id|user_id"),
            (br"home|a\nn", TWO_FIELDS, "page_id|user_id"),
            (b"home | ann", TWO_FIELDS, "whitespace"),
            (b"home|\"ann\"", TWO_FIELDS, "quotation mark"),
        ] {
            let error = parse_key_list(&[b"a|b\r\n\r", line].concat(), key_fields).unwrap_err().to_string();
            assert!(error.starts_with("line 3: ") && error.contains(expected_cause), "{error}");
        }
    }

    proptest! {
        #[test]
        fn quoted_csv_round_trips(keys in prop::collection::vec("[a,;'\"\t |.0]{1,6}", 0..6)) {
            let mut writer = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(Vec::new());
            keys.iter().for_each(|key| writer.write_record([key]).unwrap());
            prop_assert_eq!(parse_key_list(&writer.into_inner().unwrap(), SINGLE_FIELD).unwrap().keys, keys);
        }
    }
}
