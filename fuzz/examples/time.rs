#![no_main]

use freshet::time::{format_duration, format_time, parse_duration, parse_time, parse_zone};
use freshet::value::Value;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (time, zone) = text.split_once('|').unwrap_or((text, ""));
    parse_time(Value::from_text(time.as_bytes()), parse_zone(zone).as_ref()).map(format_time);
    if let Ok(duration) = parse_duration(text) {
        assert_eq!(parse_duration(&format_duration(duration)), Ok(duration));
    }
});
