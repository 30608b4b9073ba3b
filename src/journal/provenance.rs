//! How a writer derived a view's events from source records. It follows the layout in every block, so it is compact.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64;

use super::Layout;
use crate::config::definitions::{Inputs, RateSteps};
use crate::time::Millis;
use crate::wire::{Input, Malformed, Output};

/// In place of a name's hash: the rule applies to every event type, or to the event as a whole.
const UNSCOPED: u32 = 0;

#[derive(Clone, Debug, PartialEq)]
pub struct Provenance {
    /// By source: the hashes of an event type and a field, and the digest of the rules that affect them.
    sources: Vec<Vec<[u32; 3]>>,
    pub sampling: BTreeMap<String, RateSteps>,
}

/// The event types of a comparison.
#[derive(Clone, Copy)]
pub enum EventTypes<'a> {
    Only(&'a str),
    AllExcept(&'a [&'a str]),
}

fn hash_name(name: &str) -> u32 {
    (xxh3_64(name.as_bytes()) as u32).max(UNSCOPED + 1)
}

impl Provenance {
    /// Keeps the parts of `inputs` that affect the event types and fields of `layout`.
    pub fn new(inputs: &Inputs, layout: &Layout) -> Self {
        let has_type = |name: &String| {
            layout.strands.iter().any(|strand| strand.event_type.as_ref().is_none_or(|own| own == name))
        };
        let has_field = |name: &String| {
            layout.key.contains(name) || layout.strands.iter().any(|strand| strand.fields.contains(name))
        };
        let sources = inputs.sources.iter().map(|source| {
            let mut digests = BTreeMap::<[u32; 2], u32>::new();
            for rule in &source.rules {
                if rule.event_type.as_ref().is_none_or(has_type) && rule.field.as_ref().is_none_or(has_field) {
                    let scope = [&rule.event_type, &rule.field].map(|name| name.as_deref().map_or(UNSCOPED, hash_name));
                    let digest = digests.entry(scope).or_default();
                    *digest = digest.wrapping_add(hash_name(&rule.text));
                }
            }
            digests.into_iter().map(|([event_type, field], digest)| [event_type, field, digest]).collect()
        });
        let sampling = inputs.sampling.iter().filter(|(name, _)| has_type(name));
        Self {
            sources: sources.collect(),
            sampling: sampling.map(|(name, steps)| (name.clone(), steps.clone())).collect(),
        }
    }

    /// Whether both give the same events of `event_types` the same `fields`. Either may have additional sources.
    pub fn is_compatible(&self, other: &Self, event_types: EventTypes<'_>, fields: &[&str]) -> bool {
        let mut lists = [self, other].map(|provenance| provenance.list_digests(event_types, fields));
        lists.sort_by_key(Vec::len);
        let [shorter, longer] = lists;
        let mut remaining = longer.iter();
        shorter.iter().all(|digest| remaining.any(|other| other == digest))
    }

    /// Returns one digest for each source, sorted.
    fn list_digests(&self, event_types: EventTypes<'_>, fields: &[&str]) -> Vec<u32> {
        let has_hash = |names: &[&str], hash| names.iter().any(|name| hash_name(name) == hash);
        let is_relevant = |[event_type, field, _]: &&[u32; 3]| {
            let has_type = match event_types {
                EventTypes::Only(name) => has_hash(&[name], *event_type),
                EventTypes::AllExcept(names) => !has_hash(names, *event_type),
            };
            (*event_type == UNSCOPED || has_type) && (*field == UNSCOPED || has_hash(fields, *field))
        };
        let sum_digests = |rules: &Vec<[u32; 3]>| {
            rules.iter().filter(is_relevant).fold(0, |sum: u32, rule| sum.wrapping_add(rule[2]))
        };
        let mut digests: Vec<_> = self.sources.iter().map(sum_digests).collect();
        digests.sort_unstable();
        digests
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        out.put_list(&self.sources, |out, rules| {
            out.put_list(rules, |out, rule| rule.iter().for_each(|hash| out.put_fixed::<4>((*hash).into())));
        });
        out.put_list(&Vec::from_iter(&self.sampling), |out, (event_type, steps)| {
            out.put_bytes(event_type.as_bytes());
            out.put_list(steps, |out, (from, rate)| {
                out.put_unsigned((*from).max(0) as u64);
                out.put_fixed::<8>(rate.to_bits());
            });
        });
    }

    pub(super) fn read(input: &mut Input<'_>) -> Result<Self, Malformed> {
        let read_hash = |input: &mut Input<'_>| input.array().map(u32::from_le_bytes);
        let read_step = |input: &mut Input<'_>| {
            let from = Millis::try_from(input.unsigned()?).map_err(|_| Malformed::Range)?;
            Ok((if from == 0 { Millis::MIN } else { from }, f64::from_le_bytes(input.array()?)))
        };
        let sources =
            input.list(|input| input.list(|input| Ok([read_hash(input)?, read_hash(input)?, read_hash(input)?])))?;
        let sampling = input.list(|input| Ok((input.string()?.to_owned(), input.list(read_step)?)))?;
        Ok(Self { sources, sampling: sampling.into_iter().collect() })
    }
}
