//! Rows and columns that only other definitions kept. A replay finds their keys in the events that ours do not read, and deletes them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::Books;
use super::table::Table;
use crate::config::Plan;
use crate::feature::View;
use crate::journal::{Block, Layout, Roster};
use crate::state::HOT_AFTER;
use crate::time::{Millis, SECOND, TIME_BITS};
use crate::wire::Malformed;

/// In place of a hash: several definitions may have kept rows.
const MIXED: u32 = 0;
const MOST_LAYOUTS: usize = 1_024;

/// By view: what may have kept the rows that the sinks hold.
pub type Keepers = Arc<BTreeMap<String, Keeper>>;

/// A hash of the view's key, types and lifetimes, and the most seconds for which an event keeps a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keeper(u32, u32);

pub(super) fn keepers(plan: &Plan) -> Keepers {
    let keeper = |view: &View| {
        let mut layout = Layout::of(plan, view);
        for strand in &mut layout.strands {
            (strand.is_sampled, strand.fields) = (false, Vec::new());
        }
        let reach = view.columns.iter().map(|column| column.window.reach()).max().unwrap_or(0);
        Keeper((xxh3_64(&layout.bytes()) as u32).max(MIXED + 1), (reach / SECOND + 1) as u32)
    };
    Arc::new(plan.views.iter().map(|view| (view.name.clone(), keeper(view))).collect())
}

/// What holds from our first write until the leftovers are gone.
pub(super) fn together(former: &Keepers, own: &Keepers) -> Keepers {
    let mut all = BTreeMap::clone(former);
    for (view, own) in own.iter() {
        let keeper = all.entry(view.clone()).or_insert(*own);
        if keeper != own {
            *keeper = Keeper(MIXED, keeper.1.max(own.1));
        }
    }
    Arc::new(all)
}

/// Records the columns that another owner published and these definitions lack, so that writes delete them.
pub(super) fn apply_roster(roster: &Roster<'_>, leftovers: Option<&Leftovers>, tables: &mut Vec<Table>) {
    for (view, columns) in &roster.0 {
        // A view that never had an event still has its empty row.
        leftovers.map(|leftovers| leftovers.table_of(view, tables));
        let Some(table) = tables.iter_mut().find(|table| table.view.name == *view) else { continue };
        if !table.view.cell_names().eq(columns.iter().copied()) {
            let names = columns.iter().copied().chain(table.removed.iter().map(String::as_str));
            let removed: BTreeSet<_> = names.filter(|name| table.view.cell_names().all(|own| own != *name)).collect();
            table.removed = removed.into_iter().map(String::from).collect();
        }
    }
}

pub(super) struct Leftovers {
    plan: Arc<Plan>,
    /// When it is unknown, any event in the journal may have kept a row.
    former: Option<Keepers>,
    own: Keepers,
    seed: u64,
    /// By the bytes of a layout. `None` where it can have kept no other rows than ours.
    suspects: HashMap<Box<[u8]>, Option<Suspect>>,
}

struct Suspect {
    layout: Layout,
    table: usize,
    has_our_key: bool,
    reach: Millis,
}

impl Leftovers {
    /// `None` if the definitions are as they were.
    pub fn new(plan: &Arc<Plan>, former: Option<&Keepers>, own: &Keepers, seed: u64) -> Option<Self> {
        let (plan, suspects) = (Arc::clone(plan), HashMap::new());
        (former != Some(own)).then(|| Self { plan, former: former.cloned(), own: Arc::clone(own), seed, suspects })
    }

    /// The index of a view's table. One that was removed, and may have rows left, gets a table with no feature.
    pub fn table_of(&self, view: &str, tables: &mut Vec<Table>) -> Option<usize> {
        let known = tables.iter().position(|table| table.view.name == view);
        if known.is_some() || self.former.as_ref().is_some_and(|former| !former.contains_key(view)) {
            return known;
        }
        let view = View::new(view.into(), Vec::new(), Vec::new(), Vec::new(), Vec::new(), 0);
        tables.push(Table::new(&Arc::new(view), HOT_AFTER, self.seed));
        Some(tables.len() - 1)
    }

    fn suspect(&self, layout: Layout, tables: &mut Vec<Table>) -> Option<Suspect> {
        let table = self.table_of(&layout.view, tables)?;
        let ours = Layout::of(&self.plan, &tables[table].view);
        let reach = match &self.former {
            Some(former) => {
                let keeper = former.get(&layout.view).filter(|keeper| self.own.get(&layout.view) != Some(keeper))?;
                Millis::from(keeper.1) * SECOND
            }
            None => 1 << TIME_BITS,
        };
        Some(Suspect { has_our_key: layout.key == ours.key, layout, table, reach })
    }

    /// The sinks' rows are those of `as_of`, or of a later time.
    pub fn find(
        &mut self,
        mut block: Block<'_>,
        as_of: Millis,
        tables: &mut Vec<Table>,
        books: &mut Books,
    ) -> Result<(), Malformed> {
        if !self.suspects.contains_key(block.layout) {
            if self.suspects.len() >= MOST_LAYOUTS {
                self.suspects.clear();
            }
            self.suspects.insert(block.layout.into(), self.suspect(Layout::read(block.layout)?, tables));
        }
        let Some(Some(suspect)) = self.suspects.get(block.layout) else { return Ok(()) };
        let table = &mut tables[suspect.table];
        let view = Arc::clone(&table.view);
        // How long our own replay keeps an event of a type.
        let lifetime = |event_type: &[u8]| {
            view.kind_of(event_type).filter(|_| suspect.has_our_key).map(|kind| view.kinds[kind].lifetime)
        };
        while let Some(mut run) = block.next_run()? {
            let strand = suspect.layout.strands.get(run.strand).ok_or(Malformed::Choice)?;
            let (reach, name) = (suspect.reach, strand.event_type.as_deref());
            if run.latest + reach < as_of || name.is_some_and(|name| lifetime(name.as_bytes()) >= Some(reach)) {
                continue;
            }
            while let Some(event) = run.next_event(strand)? {
                let age = as_of - event.time;
                let is_ours = lifetime(name.map_or(event.event_type, str::as_bytes)) >= Some(age);
                if age <= reach && !is_ours {
                    table.delete_if_unknown(event.key, books)?;
                }
            }
        }
        Ok(())
    }
}
