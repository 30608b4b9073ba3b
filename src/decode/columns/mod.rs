//! Rows that are stored as columns, as in a Parquet file. Steps are bound to each batch's arrays, and borrow text from them.

mod leaf;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_buffer::NullBuffer;
use arrow_schema::{DataType, Fields};
pub use leaf::{Leaf, Marks};

use super::paths::Each;
use super::{Found, Offers, Want};
use crate::value::Value;
use crate::wire::{Malformed, same};

pub struct Columns<'d>(Steps<'d>);

type Steps<'d> = Vec<Step<'d>>;

struct Step<'d> {
    /// The rows for which it does nothing.
    nulls: Option<&'d NullBuffer>,
    action: Action<'d>,
}

enum Action<'d> {
    Read(usize, Leaf<'d>),
    Clear(&'d Want),
    LookInto(&'d Want, Leaf<'d>),
    Struct(Steps<'d>),
    List { offsets: &'d [i32], each: &'d Each, element: Steps<'d> },
    Map { offsets: &'d [i32], keys: Leaf<'d>, wanted: Vec<(&'d [u8], Steps<'d>)> },
}

impl<'d> Columns<'d> {
    pub fn bind(batch: &'d RecordBatch, want: &'d Want, marks: &Marks, offers: &mut Offers) -> Self {
        Self(Binder { marks, offers }.fields(batch.schema_ref().fields(), batch.columns(), want))
    }

    #[inline(always)]
    pub fn read<'a>(&self, row: usize, found: &mut Found<'a>) -> Result<(), Malformed>
    where
        'd: 'a,
    {
        found.start_record();
        run(&self.0, row, found)
    }
}

#[inline(always)]
fn run<'d: 'a, 'a>(steps: &[Step<'d>], row: usize, found: &mut Found<'a>) -> Result<(), Malformed> {
    for step in steps {
        if step.nulls.is_none_or(|nulls| nulls.is_valid(row)) {
            match &step.action {
                // In arms of their own, these go straight to the slot. Through the stack they would stall every row.
                Action::Read(slot, Leaf::Text(texts)) => match texts.value(row).as_bytes() {
                    [] => found.slots[*slot] = Value::None,
                    text => found.slots[*slot] = Value::Text(text),
                },
                Action::Read(slot, Leaf::Long(numbers)) => found.slots[*slot] = Value::Int(numbers[row]),
                other => run_other(other, row, found)?,
            }
        }
    }
    Ok(())
}

#[inline(never)]
fn run_other<'d: 'a, 'a>(action: &Action<'d>, row: usize, found: &mut Found<'a>) -> Result<(), Malformed> {
    let within = |offsets: &[i32]| offsets[row] as usize..offsets[row + 1] as usize;
    match action {
        Action::Read(slot, leaf) => found.slots[*slot] = leaf.value(row, found.arena),
        Action::Clear(want) => found.clear(want),
        Action::LookInto(want, leaf) => found.look_into(want, leaf.content(row), matches!(leaf, Leaf::Text(_)))?,
        Action::Struct(steps) => run(steps, row, found)?,
        Action::List { offsets, each, element } => {
            within(offsets).try_for_each(|item| found.add_element(each, |found| run(element, item, found)))?;
        }
        Action::Map { offsets, keys, wanted } => {
            for entry in within(offsets) {
                let key = match keys {
                    Leaf::Text(texts) => texts.value(entry).as_bytes(),
                    other => other.value(entry, found.arena).text(found.arena).unwrap_or_default(),
                };
                if let Some((_, steps)) = wanted.iter().find(|(wanted, _)| same(wanted, key)) {
                    run(steps, entry, found)?;
                }
            }
        }
    }
    Ok(())
}

struct Binder<'b> {
    marks: &'b Marks,
    offers: &'b mut Offers,
}

impl Binder<'_> {
    fn fields<'d>(&mut self, fields: &Fields, arrays: &'d [ArrayRef], want: &'d Want) -> Steps<'d> {
        let mut steps = Vec::new();
        for (key, want) in want.passes().into_iter().flatten() {
            if let Some((index, _)) = fields.find(key) {
                steps.extend(self.under(key, &arrays[index], want));
            }
        }
        steps
    }

    /// A key with dots replaces what its parts led to.
    fn under<'d>(&mut self, key: &str, array: &'d ArrayRef, want: &'d Want) -> Steps<'d> {
        let clear = key.contains('.').then_some(Step { nulls: None, action: Action::Clear(want) });
        clear.into_iter().chain(self.steps(key, array, want)).collect()
    }

    fn steps<'d>(&mut self, name: &str, array: &'d ArrayRef, want: &'d Want) -> Steps<'d> {
        let mut actions = Vec::new();
        if let Some(record) = array.as_struct_opt() {
            actions.push(Action::Struct(self.fields(record.fields(), record.columns(), want)));
        } else if let Some(map) = array.as_map_opt() {
            for keys in want.passes().into_iter().filter(|keys| !keys.is_empty()) {
                let wanted = keys.into_iter().map(|(key, want)| (key.as_bytes(), self.under(key, map.values(), want)));
                let (offsets, wanted) = (map.value_offsets(), wanted.collect());
                actions.extend(Leaf::of("", map.keys(), self.marks).map(|keys| Action::Map { offsets, keys, wanted }));
            }
        } else if let (Some(list), Some(each)) = (array.as_list_opt::<i32>(), &want.each) {
            self.offers.list(each);
            let element = self.steps(list.value_field().name(), list.values(), &each.element);
            actions.push(Action::List { offsets: list.value_offsets(), each, element });
        } else if let Some(leaf) = Leaf::of(name, array, self.marks) {
            self.offers.scalar(want);
            if want.goes_on() && matches!(leaf, Leaf::Text(_) | Leaf::Bytes(_)) {
                self.offers.anything(want);
                actions.push(Action::LookInto(want, leaf));
            }
            actions.extend(want.slot.map(|slot| Action::Read(slot, leaf)));
        }
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        actions.into_iter().map(|action| Step { nulls, action }).collect()
    }
}

/// For each leaf of the fields, in order, whether it must be read. A list or a map is read whole.
pub fn wanted_leaves(fields: &Fields, want: &Want) -> Vec<bool> {
    fn leaves(data_type: &DataType) -> usize {
        match data_type {
            DataType::Struct(fields) => fields.iter().map(|field| leaves(field.data_type())).sum(),
            DataType::List(inner) | DataType::Map(inner, _) => leaves(inner.data_type()),
            _ => 1,
        }
    }
    let of_field = |field: &arrow_schema::FieldRef| match (field.data_type(), want.key(field.name())) {
        (DataType::Struct(inner), Some(want)) => wanted_leaves(inner, want),
        (other, want) => vec![want.is_some(); leaves(other)],
    };
    fields.iter().flat_map(of_field).collect()
}
