//! Takes a run of source records through decoding and routing.

use std::sync::Arc;

use bumpalo::Bump;

use super::getter::Decoded;
use super::unpack::Unpacker;
use super::{Bounds, Destination, FieldMap, Outcome, Rejection, Router, Tally, family};
use crate::config::Plan;
use crate::port::{Record, Schemas};

/// What one large record made the arena take is given back.
const LARGEST_IDLE_ARENA: usize = 4 << 20;

/// Reads one source's records.
pub struct Reader {
    pub(super) fields: FieldMap,
    unpacker: Unpacker,
    pub(super) router: Router,
    pub(super) arena: Bump,
}

/// Why a record is handed back to the caller.
#[derive(Debug)]
pub enum Aside {
    Rejected(Box<Rejection>),
    /// Its schema is not known yet. It has no outcome until it is read again.
    Waiting,
}

impl Reader {
    pub fn new(plan: &Arc<Plan>, source: usize) -> Self {
        let (fields, router) = (FieldMap::new(plan, source), Router::new(plan, source));
        Self { unpacker: Unpacker::new(source, &fields), fields, router, arena: Bump::new() }
    }

    pub fn read<R: Record>(
        &mut self,
        topic: &str,
        records: &[R],
        clock: Bounds,
        schemas: &mut impl Schemas,
        destination: &mut impl Destination,
        mut set_aside: impl FnMut(&R, Aside),
    ) -> Tally {
        let Self { fields, unpacker, router, arena } = self;
        router.set_clock(clock);
        unpacker.ask_again();
        let mut tally = Tally::default();
        let mut count = |record: &R, result: Result<(Outcome, u64), Aside>| match result {
            Ok((outcome, skewed)) => {
                tally.outcomes[outcome as usize] += 1;
                tally.skewed += skewed;
            }
            Err(aside) => {
                tally.outcomes[Outcome::DeadLetter as usize] += u64::from(matches!(aside, Aside::Rejected(_)));
                set_aside(record, aside);
            }
        };
        if fields.is_plain() {
            let (arena, mut found) = (&*arena, fields.blank(arena));
            for record in records {
                let result = match unpacker.unpack(record, schemas, &mut found) {
                    Ok(true) => {
                        let decoded = Decoded { slots: found.slots, batch: &[], record, topic, arena };
                        let routed = router.route(
                            #[inline(always)]
                            |field| fields.get(field, &decoded),
                            || record.timestamp(),
                            arena,
                            destination,
                        );
                        routed.map(|(outcome, skewed)| (outcome, skewed.into())).map_err(Aside::Rejected)
                    }
                    Ok(false) => Ok((Outcome::Tombstone, 0)),
                    Err(aside) => Err(aside),
                };
                count(record, result);
            }
        } else {
            for record in records {
                // Lists can take far more room than the record that holds them.
                arena.reset();
                let mut found = fields.blank(arena);
                let result = unpacker.unpack(record, schemas, &mut found).and_then(|has_bytes| {
                    let whole = Decoded { slots: found.slots, batch: found.slots, record, topic, arena };
                    if !has_bytes {
                        return Ok((Outcome::Tombstone, 0));
                    }
                    family::route_all((fields, router), &found, &whole, destination).map_err(Aside::Rejected)
                });
                count(record, result);
            }
        }
        arena.reset();
        if arena.allocated_bytes() > LARGEST_IDLE_ARENA {
            *arena = Bump::new();
        }
        tally
    }
}
