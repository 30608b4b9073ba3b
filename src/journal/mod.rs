//! The format of the journal, the only stored state. `docs/formats.md` spells it out.

mod account;
mod block;
mod forget;
mod gap;
mod layout;
mod manifest;
mod mark;
mod provenance;
mod roster;
mod writer;

pub use account::{Account, Declaration, Kept, RangeStart, SourceRange};
pub use block::{Block, Event, Run};
pub use forget::Forget;
pub use gap::{GapCause, WithheldColumns};
pub use layout::{Layout, Strand};
pub use manifest::{EncodedManifest, encode_manifest};
pub use mark::{Mark, MarkedTopic};
pub use provenance::{EventTypes, Provenance};
pub use roster::Roster;
pub use writer::{Blocks, SLIGHTLY_AHEAD};
use xxhash_rust::xxh3::xxh3_64;

use crate::wire::{Input, Malformed, Output};

const VERSION: u8 = 1;

const BLOCK: u8 = 1;
const CLAIM: u8 = 2;
const MARK: u8 = 3;
const ACCOUNT: u8 = 4;
const FORGET: u8 = 5;
const ROSTER: u8 = 6;

/// The same for every worker and every release: it picks a key's shard and its timers' spread.
#[inline]
pub fn key_hash(key: &[u8]) -> u64 {
    xxh3_64(key)
}

#[inline]
pub fn shard_of(key: &[u8], shards: u32) -> u32 {
    key_hash(key) as u32 % shards
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is not in version {VERSION} of the journal's format: run the release that wrote it, or a later one")]
    Version,
    #[error("it is damaged: {0}")]
    Damaged(#[from] Malformed),
}

pub enum Entry<'a> {
    Block(Block<'a>),
    Claim(Claim),
    /// Read it with [`Mark::read`]: a replay skips most.
    Mark(Input<'a>),
    Account(Account<'a>),
    Forget(Forget<'a>),
    Roster(Roster<'a>),
    Manifest(EncodedManifest<'a>),
}

/// A worker's announcement that it owns the shard from here on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    /// Lets the worker know its own claim.
    pub nonce: u64,
    /// The highest epoch that it has read, or that a store has refused it for.
    pub above: u64,
}

impl Claim {
    pub fn record(self) -> Vec<u8> {
        record_of(CLAIM, |body| {
            body.put_fixed::<8>(self.nonce);
            body.put_unsigned(self.above);
        })
    }
}

/// A record with no entries. Its append time tells the writer what the broker's clock says.
pub fn tick() -> Vec<u8> {
    vec![VERSION]
}

fn record_of(tag: u8, write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut record = tick();
    put_entry(&mut record, tag, write);
    record
}

fn put_entry(record: &mut Vec<u8>, tag: u8, write: impl FnOnce(&mut Vec<u8>)) {
    record.extend([tag, 0, 0, 0, 0]);
    let start = record.len();
    write(record);
    let length = (record.len() - start) as u32;
    record[start - 4..start].copy_from_slice(&length.to_le_bytes());
}

/// The entries of one record.
pub struct Entries<'a>(Input<'a>);

impl<'a> Entries<'a> {
    pub fn of(record: &'a [u8]) -> Result<Self, Unreadable> {
        match record {
            [VERSION, entries @ ..] => Ok(Self(Input(entries))),
            _ => Err(Unreadable::Version),
        }
    }

    pub fn read(&mut self) -> Result<Option<Entry<'a>>, Unreadable> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let (tag, length) = (self.0.byte()?, self.0.fixed::<4>()?);
        let mut body = Input(self.0.take(length as usize)?);
        Ok(Some(match tag {
            BLOCK => Entry::Block(Block::read(body)?),
            CLAIM => Entry::Claim(Claim { nonce: body.fixed::<8>()?, above: body.unsigned()? }),
            MARK => Entry::Mark(body),
            ACCOUNT => Entry::Account(Account::read(body)?),
            FORGET => Entry::Forget(Forget::read(body)?),
            ROSTER => match body.0 {
                [0, manifest @ ..] if !manifest.is_empty() => Entry::Manifest(EncodedManifest(manifest)),
                _ => Entry::Roster(Roster::read(body)?),
            },
            _ => return Err(Unreadable::Version),
        }))
    }
}
