//! Takes the rows of a file through the routing that records take.

use super::getter::Decoded;
use super::{Bounds, Destination, Outcome, Reader, Rejection, Tally, family};
use crate::config::FieldId;
use crate::decode::Found;
use crate::port::OwnedRecord;
use crate::value::Value;

/// Rows that decode themselves, from data that lives for `'d`.
pub trait Rows<'d> {
    /// Fills `found` with the next row, and returns that row's number.
    fn next<'a>(&mut self, found: &mut Found<'a>) -> Option<(u64, Result<(), Box<Rejection>>)>
    where
        'd: 'a;
}

impl Reader {
    /// For an event whose fields are known already.
    pub fn read_fields<'v>(
        &mut self,
        field: impl Fn(FieldId) -> Value<'v>,
        clock: Bounds,
        destination: &mut impl Destination,
    ) -> Result<Outcome, Box<Rejection>> {
        self.arena.reset();
        self.router.set_clock(clock);
        self.router
            .route(|id| -> Value<'_> { field(id) }, || None, &self.arena, destination)
            .map(|(outcome, _)| outcome)
    }

    /// Reads at most so many rows. `begin` comes before each one's events. Paths into Kafka's own fields have no value.
    pub fn read_rows<'d, D: Destination>(
        &mut self,
        (rows, most): (&mut impl Rows<'d>, usize),
        clock: Bounds,
        destination: &mut D,
        mut begin: impl FnMut(&mut D, u64),
        mut reject: impl FnMut(u64, Rejection),
    ) -> Tally {
        let Self { fields, router, arena, .. } = self;
        router.set_clock(clock);
        let (record, is_plain, mut tally) = (&OwnedRecord::default(), fields.is_plain(), Tally::default());
        // Lists can take far more room than the row that holds them, so such rows do not share the arena.
        let (turns, rows_a_turn) = if is_plain { (1, most) } else { (most, 1) };
        for _ in 0..turns {
            arena.reset();
            let (arena, mut found) = (&*arena, fields.blank(arena));
            for _ in 0..rows_a_turn {
                let Some((number, decoded)) = rows.next(&mut found) else { return tally };
                begin(destination, number);
                let whole = Decoded { slots: found.slots, batch: found.slots, record, topic: "", arena };
                let routed = match decoded {
                    Ok(()) if is_plain => {
                        let routed = router.route(
                            #[inline(always)]
                            |field| fields.get(field, &whole),
                            || None,
                            arena,
                            destination,
                        );
                        routed.map(|(outcome, skewed)| (outcome, skewed.into()))
                    }
                    Ok(()) => family::route_all((fields, router), &found, &whole, destination),
                    Err(rejection) => Err(rejection),
                };
                let (outcome, skewed) = routed.unwrap_or_else(|rejection| {
                    reject(number, *rejection);
                    (Outcome::DeadLetter, 0)
                });
                tally.outcomes[outcome as usize] += 1;
                tally.skewed += skewed;
            }
        }
        tally
    }
}
