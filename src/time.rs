//! Times and durations, and the ways that people write them.

use jiff::tz::{Offset, TimeZone};
use jiff::{Timestamp, civil};

use crate::value::{Value, with_decimal};

/// Epoch milliseconds, or a duration in milliseconds.
pub type Millis = i64;

pub const SECOND: Millis = 1_000;
pub const MINUTE: Millis = 60 * SECOND;
pub const HOUR: Millis = 60 * MINUTE;
pub const DAY: Millis = 24 * HOUR;

const UNITS: [(&str, Millis); 5] = [("d", DAY), ("h", HOUR), ("m", MINUTE), ("s", SECOND), ("ms", 1)];
/// Besides ISO 8601 and RFC 2822: numbers without padding, a web server's log, JavaScript's `Date` and Java's.
const LAYOUTS: [&str; 6] = [
    "%Y-%m-%d %H:%M:%S%.f",
    "%Y/%m/%d %H:%M:%S%.f",
    "%Y.%m.%d %H:%M:%S%.f",
    "%d/%b/%Y:%H:%M:%S%.f",
    "%a %b %d %Y %H:%M:%S%.f",
    "%a %b %d %H:%M:%S%.f %Y",
];
const LONGEST_DURATION: Millis = 3_650 * DAY;

/// One reading of a worker's two clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// May be wrong, and may jump.
    pub wall: Millis,
    /// Counts from the process's start, and never jumps.
    pub steady: Millis,
}

/// Why [`parse_time`] gave nothing for a `time`.
pub fn unreadable_time(given: &[u8]) -> String {
    format!(
        "`time` is `{:.64}`: write an epoch number, or a date with its year first, such as 2027-03-01 10:00; one \
         without a zone needs the source's `timezone`",
        String::from_utf8_lossy(given)
    )
}

/// What a stored time takes. It lasts until 2109.
pub const TIME_BITS: u32 = 42;

/// Says when something periodic is due. It is due at once the first time.
#[derive(Debug)]
pub struct Every {
    period: Millis,
    next: Millis,
}

impl Every {
    pub fn new(period: Millis) -> Self {
        Self { period, next: Millis::MIN }
    }

    pub fn is_due(&mut self, steady: Millis) -> bool {
        let due = steady >= self.next;
        if due {
            self.next = steady + self.period;
        }
        due
    }

    pub fn hasten(&mut self) {
        self.next = Millis::MIN;
    }
}

pub fn parse_duration(text: &str) -> Result<Millis, String> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = UNITS.iter().find(|(name, _)| *name == unit);
    let (Some((_, unit)), Ok(count)) = (unit, digits.parse::<u64>()) else {
        return Err(format!("`{text}` is not a duration: write a whole number of ms, s, m, h or d, such as 5m"));
    };
    (Millis::try_from(count).ok().and_then(|count| count.checked_mul(*unit)))
        .filter(|duration| *duration <= LONGEST_DURATION)
        .ok_or_else(|| format!("`{text}` is too long: a duration is at most {}", format_duration(LONGEST_DURATION)))
}

/// In the largest unit that divides it.
pub fn format_duration(duration: Millis) -> String {
    let (name, unit) = UNITS.iter().find(|(_, unit)| duration % unit == 0).unwrap_or(&("ms", 1));
    format!("{}{name}", duration / unit)
}

pub fn format_time(time: Millis) -> String {
    Timestamp::from_millisecond(time).map_or_else(|_| format!("{time} ms"), |time| time.to_string())
}

/// Reads an epoch number in any unit, or a date and time. `zone` is for text that names none.
#[inline]
pub fn parse_time(value: Value<'_>, zone: Option<&TimeZone>) -> Option<Millis> {
    match value {
        Value::Int(number) => from_epoch(number, 0),
        Value::Float(number) => with_decimal(number, |text| from_decimal(str::from_utf8(text).ok()?)),
        Value::Text(text) => from_text(text, zone),
        Value::Bool(_) | Value::None => None,
    }
}

#[inline]
fn from_epoch(number: i64, thousandths: i64) -> Option<Millis> {
    match number {
        ..100_000_000_000 => number.checked_mul(SECOND)?.checked_add(thousandths),
        100_000_000_000..100_000_000_000_000 => Some(number),
        100_000_000_000_000..100_000_000_000_000_000 => Some(number / 1_000),
        _ => Some(number / 1_000_000),
    }
}

/// Digit by digit: a float would turn some thousandths into the millisecond before.
fn from_decimal(text: &str) -> Option<Millis> {
    let (integer, fraction) = text.split_once('.').unwrap_or((text, ""));
    let number = integer.parse().ok().filter(|_| fraction.bytes().all(|byte| byte.is_ascii_digit()))?;
    let thousandths =
        fraction.bytes().chain([b'0'; 3]).take(3).fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'));
    from_epoch(number, thousandths)
}

fn from_text(text: &[u8], zone: Option<&TimeZone>) -> Option<Millis> {
    let text = str::from_utf8(text).ok()?.trim();
    if let Some(time) = from_decimal(text) {
        return Some(time);
    }
    if let Ok(number) = text.parse() {
        return parse_time(Value::from_float(number), None);
    }
    let time = text.parse().ok().or_else(|| from_loose_date(text, zone))?;
    Millis::try_from(time.as_nanosecond().div_euclid(1_000_000)).ok()
}

fn from_loose_date(text: &str, zone: Option<&TimeZone>) -> Option<Timestamp> {
    let is_bare = text.get(10..).is_some_and(|time| time.bytes().all(|byte| b"0123456789 T:.,".contains(&byte)));
    if let Some(time) = is_bare.then(|| text.parse::<civil::DateTime>().ok()).flatten() {
        return zone?.to_timestamp(time).ok();
    } else if text.ends_with(']') {
        return text.parse::<jiff::ZonedDateTime>().ok().map(|time| time.timestamp());
    } else if let Ok(time) = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text) {
        return Some(time);
    }
    let (text, named) = without_zone(text)?;
    let iso = text.replacen('/', "-", 2);
    if let Ok(time) = iso.parse() {
        return Some(time);
    }
    let in_layout = |layout: &&str| civil::DateTime::strptime(layout, &text).ok().filter(|time| time.year() > 999);
    let time = iso.parse().ok().or_else(|| LAYOUTS.iter().find_map(in_layout))?;
    named.as_ref().or(zone)?.to_timestamp(time).ok()
}

/// Takes out the word that names a zone. A short name such as `CST` has several meanings, and counts for none.
fn without_zone(text: &str) -> Option<(String, Option<TimeZone>)> {
    let text = text.strip_suffix("UTC").map_or_else(|| text.to_owned(), |time| format!("{time} UTC"));
    let mut words: Vec<_> = text.split_whitespace().collect();
    let is_zone = |word: &&str| {
        ["+", "-", "UTC", "GMT"].iter().any(|start| word.starts_with(start))
            || *word == "Z"
            || (word.starts_with(char::is_alphabetic) && word.contains('/'))
    };
    let Some(place) = words.iter().position(is_zone) else { return Some((words.join(" "), None)) };
    let (zone, after) = (parse_zone(words[place])?, words.split_off(place).split_off(1));
    match after[..] {
        // Java puts the year last.
        [year] if year.parse::<u16>().is_ok() => words.push(year),
        ["AM" | "PM", ..] => return None,
        // Go and JavaScript follow the offset with the zone's name.
        _ => {}
    }
    Some((words.join(" "), Some(zone)))
}

/// A name such as `Asia/Shanghai`, or an offset such as `+08:00`, `-0330` or `UTC+8`.
pub fn parse_zone(text: &str) -> Option<TimeZone> {
    let text = text.trim();
    let offset = text.strip_prefix("UTC").or(text.strip_prefix("GMT")).unwrap_or(text);
    let (sign, digits) = match offset.split_at_checked(1) {
        None if offset.is_empty() => return (!text.is_empty()).then_some(TimeZone::UTC),
        Some(("Z", "")) => return Some(TimeZone::UTC),
        Some(("+", digits)) => (1, digits),
        Some(("-", digits)) => (-1, digits),
        _ => return TimeZone::get(text).ok(),
    };
    let parts = digits.split_once(':').or(digits.split_at_checked(2).filter(|_| digits.len() == 4));
    let (hours, minutes) = parts.unwrap_or((digits, "0"));
    let part = |digits: &str, most| digits.parse::<u8>().ok().filter(|count| *count <= most).map(i32::from);
    Offset::from_seconds(sign * (part(hours, 18)? * 60 + part(minutes, 59)?) * 60).ok().map(TimeZone::fixed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_the_same_moment() {
        let zone = TimeZone::fixed(jiff::tz::offset(8));
        let spellings = [
            "1700000000.001",
            "1700000000001",
            "1700000000001999",
            "1700000000001999999",
            "1.700000000001e12",
            "2023-11-14T22:13:20.001Z",
            "2023-11-14 22:13:20.0019 UTC",
            "2023-11-15 06:13:20.001 +0800",
            "2023/11/15 06:13:20.001",
            "2023-11-14 22:13:20.001 +0000 UTC",
            "2023-11-15 06:13:20.001 +0800 CST m=+0.5",
            "2023-11-15 06:13:20,001",
            "2023/11/15 6:13:20.001",
            "2023/11/14T22:13:20.001Z",
            "2023-11-14 22:13:20.001UTC",
            "2023-11-14T22:13:20.001[UTC]",
            "2023-11-14T17:13:20.001 -05:00",
            "2023-11-14 17:13:20.001 America/New_York",
            "2023-11-15 07:13:20.001 GMT+9",
            "14/Nov/2023:22:13:20.001 +0000",
            "Wed Nov 15 2023 07:13:20.001 GMT+0900 (Japan Standard Time)",
            "Tue Nov 14 22:13:20.001 UTC 2023",
        ];
        for text in spellings {
            assert_eq!(parse_time(Value::Text(text.as_bytes()), Some(&zone)), Some(1_700_000_000_001), "{text}");
        }
        assert_eq!(parse_time(Value::Float(1_700_000_000.001), None), Some(1_700_000_000_001));
        assert_eq!(parse_time(Value::Text(b"2023-11-15 06:13:20"), None), None);
        assert_eq!(parse_time(Value::Text(b"Tue, 14 Nov 2023 22:13:20 GMT"), None), Some(1_700_000_000_000));
        for unclear in
            ["2023-11-14 16:13:20 CST", "11/10/23 06:13:20", "2023-11-14 10:13:20 +0000 PM", "2023-11-14 1 +99"]
        {
            assert_eq!(parse_time(Value::Text(unclear.as_bytes()), Some(&zone)), None, "{unclear}");
        }
        assert_eq!(parse_time(Value::Int(i64::MIN), None), None);
    }

    #[test]
    fn a_number_past_64_bits_is_no_time() {
        for huge in
            [Value::Float(1e19), Value::Float(-1e300), Value::Text(b"18446744073709551615"), Value::Text(b"1e30")]
        {
            assert_eq!(parse_time(huge, None), None);
        }
    }

    #[test]
    fn a_duration_needs_a_whole_number_and_a_unit() {
        assert_eq!(parse_duration("90m"), Ok(5_400_000));
        assert_eq!(format_duration(5_400_000), "90m");
        for text in ["5", "m", "1.5h", "-1s", "5 parsecs", "99999999999999999d"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
