//! Runs a decoder's steps over a record.

use super::leaf::{sized, string};
use super::{Plan, Step};
use crate::decode::{DEEPEST, Found};
use crate::value::Value;
use crate::wire::{Input, Malformed, same};

impl Plan {
    #[inline]
    pub fn read<'a>(&self, body: &'a [u8], found: &mut Found<'a>) -> Result<(), Malformed> {
        let rest = self.read_first(body, found)?;
        // Bytes left over mean that another schema wrote the record, and so that the values are wrong.
        if rest.is_empty() { Ok(()) } else { Err(Malformed::Trailing) }
    }

    /// Returns what follows the record.
    #[inline(always)]
    pub fn read_first<'a>(&self, records: &'a [u8], found: &mut Found<'a>) -> Result<Input<'a>, Malformed> {
        Reading { plan: self, found }.run(&self.root, Input(records), 0)
    }
}

struct Reading<'r, 'a> {
    plan: &'r Plan,
    found: &'r mut Found<'a>,
}

impl<'a> Reading<'_, 'a> {
    /// The input goes in and out by value, which keeps it in registers.
    fn run(&mut self, steps: &[Step], mut input: Input<'a>, depth: u32) -> Result<Input<'a>, Malformed> {
        if depth > DEEPEST {
            return Err(Malformed::Depth);
        }
        for step in steps {
            match step {
                Step::SkipVarint => _ = input.unsigned()?,
                Step::SkipBytes => _ = sized(&mut input)?,
                Step::SkipFixed(length) => _ = input.take(*length)?,
                Step::SkipNamed(index) => input = self.run(&self.plan.named[*index], input, depth + 1)?,
                Step::String(slot) => self.found.slots[*slot] = string(&mut input)?,
                Step::Long(slot) => self.found.slots[*slot] = Value::Int(input.signed()?),
                Step::Read(slot, leaf) => (self.found.slots[*slot], input) = leaf.read(input, self.found.arena)?,
                Step::Clear(_) | Step::LookInto { .. } | Step::Element(_) | Step::Peek(_) => {
                    input = self.run_rare(step, input, depth)?;
                }
                Step::Union(variants) => {
                    let variant = usize::try_from(input.signed()?).ok().and_then(|index| variants.get(index));
                    input = self.nested(variant.ok_or(Malformed::Choice)?, input, depth)?;
                }
                Step::Array(item) => {
                    while let Some(count) = block(&mut input)? {
                        // Items that take no bytes can be counted in billions.
                        for _ in 0..if item.is_empty() { 0 } else { count } {
                            input = self.nested(item, input, depth)?;
                        }
                    }
                }
                Step::Map(map) => {
                    while let Some(count) = block(&mut input)? {
                        for _ in 0..count {
                            let key = sized(&mut input)?;
                            let wanted = map.wanted.iter().find(|(wanted, _)| same(wanted, key));
                            input = self.nested(wanted.map_or(&map.others, |(_, steps)| steps), input, depth)?;
                        }
                    }
                }
            }
        }
        Ok(input)
    }

    /// Apart, so that a job without such paths pays nothing for them.
    #[inline(never)]
    fn run_rare(&mut self, step: &Step, input: Input<'a>, depth: u32) -> Result<Input<'a>, Malformed> {
        match step {
            Step::Clear(want) => self.found.clear(want),
            Step::LookInto { want, is_text } => self.found.look_into(want, sized(&mut { input })?, *is_text)?,
            Step::Peek(steps) => _ = self.run(steps, input, depth + 1)?,
            Step::Element(element) => {
                let (plan, (each, steps)) = (self.plan, &**element);
                return self.found.add_element(each, |found| Reading { plan, found }.run(steps, input, depth + 1));
            }
            _ => {}
        }
        Ok(input)
    }

    /// Most unions and maps hold one plain value, which is not worth a call.
    #[inline(always)]
    fn nested(&mut self, steps: &[Step], mut input: Input<'a>, depth: u32) -> Result<Input<'a>, Malformed> {
        match steps {
            [] => {}
            [Step::SkipBytes] => _ = sized(&mut input)?,
            [Step::String(slot)] => self.found.slots[*slot] = string(&mut input)?,
            [Step::Long(slot)] => self.found.slots[*slot] = Value::Int(input.signed()?),
            _ => return self.run(steps, input, depth + 1),
        }
        Ok(input)
    }
}

/// How many items the next block of an array or map has, unless it was the last.
#[inline(always)]
fn block(input: &mut Input<'_>) -> Result<Option<u64>, Malformed> {
    let count = input.signed()?;
    if count < 0 {
        input.signed()?; // The block's size in bytes.
    }
    Ok((count != 0).then_some(count.unsigned_abs()))
}
