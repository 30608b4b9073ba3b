//! Seeded random values, and the trees of text that whole records are decoded into for comparison.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use serde_json::Value as Tree;

/// Runs `case` with so many seeds, and names the one that fails. `SEED` picks others.
pub fn for_seeds(count: u64, case: impl Fn(&mut Rng)) {
    let first = std::env::var("SEED").map_or(0, |seed| seed.parse::<u64>().unwrap()) * 1_000_000;
    for seed in first..first + count {
        assert!(catch_unwind(AssertUnwindSafe(|| case(&mut Rng::with_seed(seed)))).is_ok(), "with the seed {seed}");
    }
}

pub fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

/// Of any size, with the small ones as likely as the large.
pub fn any_integer(random: &mut Rng) -> i64 {
    random.i64(..) >> random.u32(..64)
}

pub fn any_text(random: &mut Rng) -> String {
    if random.u8(..10) == 0 {
        return pick(random, &[r#" {"a": {"f0": 1.50, "list": [1, "b"]}, "a.f0": true}"#, r#"{"a": 1"#, "[7]"]).into();
    }
    let length = pick(random, &[0, 1, 3, 7, 8, 9, 17, 70]);
    let letters: &[char] =
        if random.bool() { &['a', 'Z', '7', ' '] } else { &['a', 'é', '点', '😀', '"', '\\', '\n'] };
    (0..length).map(|_| pick(random, letters)).collect()
}

pub fn corrupted(random: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    let at = random.usize(..=bytes.len());
    match random.u8(..4) {
        0 if at < bytes.len() => bytes[at] ^= 1 << random.u8(..8),
        1 if at < bytes.len() => bytes[at] = random.u8(..),
        2 if at < bytes.len() => _ = bytes.remove(at),
        _ => bytes.insert(at, pick(random, &[0, 1, 0x7f, 0x80, 0xff, b'"', b',', b'\\', b'0'])),
    }
    bytes
}

pub fn number(number: f64) -> Tree {
    // Adding zero turns -0 into 0.
    if number.is_finite() { (number + 0.0).to_string().into() } else { Tree::Null }
}

pub fn opaque(bytes: &[u8]) -> Tree {
    String::from_utf8(bytes.to_vec())
        .unwrap_or_else(|_| bytes.iter().map(|byte| format!("{byte:02x}")).collect())
        .into()
}

/// JSON with each scalar as its text.
pub fn with_texts(tree: Tree) -> Tree {
    match tree {
        Tree::Object(members) => members.into_iter().map(|(key, inner)| (key, with_texts(inner))).collect(),
        Tree::Array(items) => items.into_iter().map(with_texts).collect(),
        Tree::Number(given) if given.is_f64() => number(given.as_f64().unwrap()),
        Tree::Number(_) | Tree::Bool(_) => tree.to_string().into(),
        Tree::Null | Tree::String(_) => tree,
    }
}
