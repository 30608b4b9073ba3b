//! The kinds of value that many tables have.

use std::ops::RangeInclusive;

use serde::de::{self, Deserialize, Deserializer};

use super::Endpoint;
use super::problem::{Checked, Problem, parsed, require};
use super::spanned::Spanned;
use crate::time::{Millis, parse_duration, parse_time};
use crate::value::Value;

pub(super) type Text = Spanned<String>;

pub(super) const TIME_EXAMPLE: &str = "a time with its zone, such as \"2027-03-01T00:00:00Z\"";

pub(super) fn moment(value: &toml::Value) -> Option<Millis> {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    parse_time(Value::from_text(text.as_bytes()), None)
}

/// Its errors never repeat the URL, which may hold a password.
pub(super) fn endpoint(text: &Text, schemes: &[&str], example: &str) -> Checked<Endpoint> {
    Endpoint::parse(text.get_ref(), schemes).ok_or_else(|| {
        Problem::at(text, format!("`url` is not valid: write one such as {example}, and percent-encode any password"))
    })
}

pub(super) fn kafka_name(name: &str) -> Result<String, String> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=249).contains(&name.len()) && name.bytes().all(is_legal) {
        return Ok(name.to_owned());
    }
    Err(format!("Kafka does not allow the name `{name}`: use up to 249 letters, digits, `.`, `_` and `-`"))
}

pub(super) fn integer(
    given: &Option<Spanned<i64>>,
    key: &str,
    range: RangeInclusive<i64>,
    default: i64,
) -> Checked<i64> {
    let Some(given) = given else { return Ok(default) };
    let (number, low, high) = (*given.get_ref(), range.start(), range.end());
    require(range.contains(&number), given, || format!("`{key}` is {number}: make it from {low} to {high}"))?;
    Ok(number)
}

pub(super) fn duration(given: &Option<Text>, default: Millis) -> Checked<Millis> {
    given.as_ref().map_or(Ok(default), |text| parsed(text, parse_duration))
}

/// A text or a list of texts.
pub(super) struct Texts(Vec<Text>, Option<String>);

impl Texts {
    /// Each text with its own place, which for a lone one is that of the whole.
    pub fn of(whole: &Spanned<Self>, key: &str) -> Checked<Vec<Text>> {
        let Self(list, lone) = whole.get_ref();
        let texts = lone.as_ref().map_or_else(|| list.clone(), |text| vec![Spanned::new(whole.span(), text.clone())]);
        require(!texts.is_empty(), whole, || format!("`{key}` is an empty list: name at least one"))?;
        for (index, text) in texts.iter().enumerate() {
            require(!texts[..index].contains(text), text, || format!("`{key}` has an entry twice: remove this one"))?;
        }
        Ok(texts)
    }
}

impl schemars::JsonSchema for Texts {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Texts".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "type": ["string", "array"], "items": { "type": "string" }, "minItems": 1 })
    }
}

impl<'de> Deserialize<'de> for Texts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Texts;

            fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.write_str("a text in quotes, or a list of them")
            }

            fn visit_str<E>(self, text: &str) -> Result<Texts, E> {
                Ok(Texts(Vec::new(), Some(text.to_owned())))
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<Texts, A::Error> {
                Deserialize::deserialize(de::value::SeqAccessDeserializer::new(list)).map(|list| Texts(list, None))
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}
