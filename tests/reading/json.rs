use fastrand::Rng;
use freshet::decode::Schema;
use freshet::wire::Malformed;

use crate::query::{Compiled, Query};
use crate::trees::{any_integer, any_text, corrupted, for_seeds, pick, with_texts};

/// With white space, escapes and repeated keys, none of which serde_json would write.
fn any_json(random: &mut Rng, depth: u32) -> String {
    let count = random.usize(..6);
    let value = match random.u8(if depth == 3 { 7 } else { 0 }..if depth == 0 { 6 } else { 11 }) {
        0 => pick(random, &["null", "true", "false", "-0", "0.5", "1E3", "25e-1", "18446744073709551615"]).into(),
        1 => any_integer(random).to_string(),
        2 => (f64::from(random.i32(..)) / 100.0).to_string(),
        3..6 => {
            let text = any_text(random);
            quoted(random, &text)
        }
        6 => {
            let text = any_json(random, depth - 1);
            quoted(random, &text)
        }
        7 => format!("[{} ]", (0..count).map(|_| any_json(random, depth - 1)).collect::<Vec<_>>().join(",")),
        _ => {
            let member = |_| {
                let key = pick(random, &["a", "b", "a.b", "b.a.a", "点", "a_rather_long_key"]);
                format!("{} :{}", quoted(random, key), any_json(random, depth - 1))
            };
            format!("{{{}}}", (0..count).map(member).collect::<Vec<_>>().join(", "))
        }
    };
    format!("{}{value}{}", pick(random, &["", "", " "]), pick(random, &["", "", "\r\n\t"]))
}

fn quoted(random: &mut Rng, text: &str) -> String {
    if random.u8(..4) > 0 {
        return serde_json::to_string(text).unwrap();
    }
    format!("\"{}\"", text.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect::<String>())
}

fn any_case(random: &mut Rng) -> (String, Query, Compiled) {
    let texts = [(); 2].map(|()| any_json(random, 3));
    let [own, other] = texts.each_ref().map(|text| with_texts(serde_json::from_str(text).unwrap()));
    let query = Query::any(random, &[&own, &own, &other]);
    let compiled = query.compile(&Schema::Json);
    (texts[0].clone(), query, compiled)
}

#[test]
fn any_text_reads_as_in_serde_json_and_without_allocating() {
    for_seeds(2_000, |random| {
        let (text, query, compiled) = any_case(random);
        let expected = query.answer(&with_texts(serde_json::from_str(&text).unwrap()));
        assert_eq!(compiled.answer(text.as_bytes()), Ok(expected), "{query:?} in {text}");
        assert_eq!(compiled.allocations(text.as_bytes()), 0);
    });
}

#[test]
fn corrupted_text_is_refused_exactly_when_serde_json_refuses_it() {
    for_seeds(1_000, |random| {
        let (text, _, compiled) = any_case(random);
        for _ in 0..20 {
            let bytes = corrupted(random, text.as_bytes());
            let is_json =
                str::from_utf8(&bytes).is_ok_and(|text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok());
            assert_eq!(compiled.answer(&bytes).is_ok(), is_json, "{}", bytes.escape_ascii());
        }
    });
}

fn read(text: &str) -> Result<String, Malformed> {
    Query::of(&["a", "b"]).compile(&Schema::Json).texts(text.as_bytes())
}

#[test]
fn whole_numbers_stay_exact() {
    assert_eq!(read(r#"{"a": 734895723489572345, "b": 42.0}"#).unwrap(), "734895723489572345 42");
    assert_eq!(read(r#"{"a": -123456789012345678901234567891}"#).unwrap(), "-123456789012345678901234567891 -");
}

#[test]
fn what_real_writers_get_wrong_costs_no_record() {
    assert_eq!(read("\u{feff}{\"a\": NaN, \"b\": 1, \"c\": [-Infinity, Infinity]}").unwrap(), "- 1");
    assert_eq!(read(r#"{"a": "cut\ud83d", "b": 1e999}"#).unwrap(), "cut\u{fffd} -");
}

#[test]
fn nesting_has_a_limit() {
    assert_eq!(read(&("[".repeat(256) + &"]".repeat(256))).unwrap(), "- -");
    assert_eq!(read(&"[".repeat(257)), Err(Malformed::Depth));
    assert_eq!(read(&r#"{"a":"#.repeat(100_000)), Err(Malformed::Depth));
}
