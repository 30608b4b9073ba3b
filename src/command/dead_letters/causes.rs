//! Dead letters counted by cause, and shown so that no producer's bytes can steer a terminal.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use serde_json::json;

use crate::ingest::Letter;
use crate::time::{Millis, format_time};

const BYTES_SHOWN: usize = 300;

/// By topic and reason.
#[derive(Default)]
pub(super) struct Causes(BTreeMap<(Arc<str>, String), Cause>);

struct Cause {
    count: u64,
    first: Millis,
    latest: Letter,
}

impl Causes {
    pub fn add(&mut self, letter: Letter) {
        let cause = self.0.entry((Arc::clone(&letter.partition.topic), letter.reason.clone()));
        let cause = cause.or_insert_with(|| Cause { count: 0, first: letter.rejected, latest: letter.clone() });
        (cause.count, cause.first) = (cause.count + 1, cause.first.min(letter.rejected));
        if letter.rejected >= cause.latest.rejected {
            cause.latest = letter;
        }
    }

    pub fn total(&self) -> u64 {
        self.0.values().map(|cause| cause.count).sum()
    }

    fn commonest_first(&self) -> Vec<&Cause> {
        let mut causes: Vec<_> = self.0.values().collect();
        causes.sort_by_key(|cause| Reverse(cause.count));
        causes
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        for Cause { count, first, latest } in self.commonest_first() {
            let [reason, topic, detail] =
                [&*latest.reason, &latest.partition.topic, &latest.detail].map(|text| visible(text.as_bytes()));
            let (first, last) = (format_time(*first), format_time(latest.rejected));
            writeln!(out, "\n{count} {reason} in {topic}, from {first} to {last}\n  {detail}")?;
            writeln!(
                out,
                "  partition {}, offset {}: {}",
                latest.partition.number,
                latest.record.offset,
                start(latest)
            )?;
        }
        Ok(())
    }

    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        self.commonest_first().into_iter().try_for_each(|Cause { count, first, latest }| {
            let example = json!({
                "partition": latest.partition.number,
                "offset": latest.record.offset,
                "detail": visible(latest.detail.as_bytes()),
                "value": start(latest),
            });
            let cause = json!({
                "topic": visible(latest.partition.topic.as_bytes()),
                "reason": visible(latest.reason.as_bytes()),
                "count": count,
                "first": format_time(*first),
                "last": format_time(latest.rejected),
                "example": example,
            });
            writeln!(out, "{cause}")
        })
    }
}

fn start(letter: &Letter) -> String {
    let value = letter.record.value.as_deref().unwrap_or_default();
    visible(&value[..value.len().min(BYTES_SHOWN)]) + if value.len() > BYTES_SHOWN { "..." } else { "" }
}

/// With an escape for all that does not print. Quotes stay, so that JSON reads as it was written.
fn visible(bytes: &[u8]) -> String {
    let chunks = bytes.utf8_chunks().flat_map(|chunk| {
        let letters = chunk.valid().chars().map(|letter| match letter {
            ' '..='~' => letter.to_string(),
            '\0'..='\x7f' => (letter as u8).escape_ascii().to_string(),
            _ => letter.escape_debug().to_string(),
        });
        letters.chain([chunk.invalid().escape_ascii().to_string()])
    });
    chunks.collect()
}
