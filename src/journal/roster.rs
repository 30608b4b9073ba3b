//! A roster: the names under which a shard's owner publishes, so that a later one can remove those that it lacks.

use super::{ROSTER, put_entry};
use crate::config::Plan;
use crate::wire::{Input, Malformed, Output};

/// Each view's name, and those of its cells.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Roster<'a>(pub Vec<(&'a str, Vec<&'a str>)>);

impl<'a> Roster<'a> {
    pub fn of(plan: &'a Plan) -> Self {
        Self(plan.views.iter().map(|view| (view.name.as_str(), view.cell_names().collect())).collect())
    }

    pub fn added_to(&self, mut record: Vec<u8>) -> Vec<u8> {
        put_entry(&mut record, ROSTER, |out| {
            out.put_list(&self.0, |out, (view, cells)| {
                out.put_bytes(view.as_bytes());
                out.put_list(cells, |out, cell| out.put_bytes(cell.as_bytes()));
            });
        });
        record
    }

    pub(super) fn read(mut input: Input<'a>) -> Result<Self, Malformed> {
        input.list(|input| Ok((input.string()?, input.list(Input::string)?))).map(Self)
    }
}
