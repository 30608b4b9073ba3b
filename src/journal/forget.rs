//! A request to erase some keys' events, in every view whose key has these fields.

use super::{FORGET, record_of};
use crate::config::{Erasure, Plan};
use crate::time::Millis;
use crate::wire::{Input, Malformed, Output};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Forget<'a> {
    pub fields: Vec<&'a str>,
    /// Each as a view keyed by just those fields has it.
    pub keys: Vec<&'a [u8]>,
}

impl<'a> Forget<'a> {
    pub fn record(&self) -> Vec<u8> {
        record_of(FORGET, |out| {
            out.put_list(&self.fields, |out, field| out.put_bytes(field.as_bytes()));
            out.put_list(&self.keys, |out, key| out.put_bytes(key));
        })
    }

    /// Returns the record for the erasures topic, if the request was made to `plan`'s pipeline at `until`.
    pub fn to_erasure(&self, plan: &Plan, until: Millis) -> Erasure {
        Erasure {
            journal: plan.names.journal.clone(),
            topics: plan.sources.iter().flat_map(|source| source.list_subscriptions()).collect(),
            fields: self.fields.iter().map(|field| field.to_string()).collect(),
            keys: self.keys.iter().map(|key| String::from_utf8_lossy(key).into_owned()).collect(),
            until,
        }
    }

    pub fn from_erasure(erasure: &'a Erasure) -> Self {
        let fields = erasure.fields.iter().map(String::as_str).collect();
        Self { fields, keys: erasure.keys.iter().map(String::as_bytes).collect() }
    }

    pub(super) fn read(mut input: Input<'a>) -> Result<Self, Malformed> {
        let forget = Self { fields: input.list(Input::string)?, keys: input.list(Input::bytes)? };
        // With no field it would match every key.
        if forget.fields.is_empty() { Err(Malformed::Range) } else { Ok(forget) }
    }
}
