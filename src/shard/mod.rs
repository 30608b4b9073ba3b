//! One shard and the recovery protocol that it keeps. `docs/guarantees.md` gives each rule its reason.

mod agenda;
mod audit;
mod checkpoint;
mod erasure;
mod exchange;
mod intake;
mod leftovers;
mod progress;
mod publish;
mod reader;
mod size;
mod sweep;
mod table;
mod withholding;

use std::collections::VecDeque;
use std::sync::Arc;

pub use audit::{Audit, Fault, Finding, Sample};
pub use checkpoint::Checkpoint;
use exchange::Flight;
pub use intake::Counts;
use intake::{Intake, Treatment};
use leftovers::{Keepers, Leftovers};
use progress::Progress;
pub use size::Size;
use sweep::Sweep;
use table::{Table, Urgency};
use withholding::Withholding;

use crate::config::Plan;
use crate::coverage::Coverage;
use crate::journal::{
    Account, Block, Claim, EncodedManifest, Entries, Entry, Forget, Mark, Unreadable, encode_manifest,
};
use crate::ledger::Ledger;
use crate::port::Version;
use crate::state::HOT_AFTER;
use crate::time::{Every, MINUTE, Millis, SECOND};

/// Behind by this much, a row waits for more events before it is written: nobody gains from a row that is stale anyway.
const BEHIND: Millis = SECOND;
const LONGEST_HOLD: Millis = 5 * SECOND;
/// With no late block for this long, the backlog is over and held rows go out.
const QUIET: Millis = 150;

/// What a shard is told of the time.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    /// The time to compute rows for.
    pub time: Millis,
    /// The broker's time is at least this.
    pub broker: Millis,
    pub steady: Millis,
    /// Whether the worker's clock and the broker's agree. Timers are held while they do not.
    pub is_trusted: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// For hashers and claims.
    pub seed: u64,
    pub hot_after: usize,
}

impl Options {
    pub fn seeded(seed: u64) -> Self {
        Self { seed, hot_after: HOT_AFTER }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// Publishes nothing until it reads its own claim.
    Claiming {
        nonce: u64,
        is_sent: bool,
    },
    Serving,
    /// Another worker has claimed since. Only a commit, this one by number, can prove that the group still chose us.
    /// New definitions begin here too: the next owner must learn of them, however soon after their first write we die.
    Fenced {
        proof: Option<u64>,
    },
}

pub struct Shard {
    plan: Arc<Plan>,
    number: u32,
    phase: Phase,
    random: fastrand::Rng,
    /// The offset where the former owner left off, until the replay has reached our first claim.
    restoring: Option<i64>,
    keepers: Keepers,
    /// While restoring under other definitions than the former owner's.
    leftovers: Option<Leftovers>,
    coverage: Coverage,
    withholding: Withholding,
    /// Records for the journal, each with its shard.
    outgoing_records: Vec<(u32, Vec<u8>)>,
    /// The latest manifest that was read. Only shard 0 has any.
    latest_manifest: Vec<u8>,
    /// Depends on the journal alone, so that every reader gives a claim the same epoch.
    latest_epoch: u64,
    /// The highest epoch in a store's refusal.
    refused_for: u64,
    /// The epoch of the latest request that the sinks accepted.
    acknowledged_epoch: u64,
    next_offset: i64,
    last_appended: Option<Millis>,
    /// The journal has lost records up to this time, and the next claim records that.
    unrecorded_loss: Option<Millis>,
    /// Never goes back.
    time: Millis,
    timers_through: Millis,
    intake: Intake,
    /// Those of the plan's views, then those of views that were removed.
    tables: Vec<Table>,
    next_table: usize,
    /// While there is a backlog: the steady time at which it counts as over, unless another late block comes.
    backlog_ends: Option<Millis>,
    progress: Progress,
    ledger: Books,
    safe: Checkpoint,
    safe_progress: Option<Millis>,
    second: Every,
    owes_progress: bool,
    owes_empty_rows: usize,
    sweep: Sweep,
    version: Version,
    follows: Option<Version>,
    /// The last request before the store was last in doubt.
    doubted: Version,
    flights: VecDeque<Flight>,
}

impl Shard {
    pub fn new(plan: &Arc<Plan>, number: u32, resume: Checkpoint, options: Options) -> Self {
        let mut random = fastrand::Rng::with_seed(options.seed);
        let (former, keepers) = (resume.keepers.as_ref(), leftovers::keepers(plan));
        let mut tables: Vec<_> =
            plan.views.iter().map(|view| Table::new(view, options.hot_after, random.u64(..))).collect();
        for erasure in plan.stored.erasures.iter() {
            let request = Forget::from_erasure(erasure);
            tables.iter_mut().for_each(|table| _ = table.add_erasure((plan, number), &request, erasure.until));
        }
        let safe = Checkpoint { keepers: former.map(|former| leftovers::together(former, &keepers)), ..resume };
        let claiming = Phase::Claiming { nonce: random.u64(..), is_sent: false };
        Self {
            plan: Arc::clone(plan),
            number,
            phase: if safe == resume { claiming } else { Phase::Fenced { proof: None } },
            random,
            restoring: Some(resume.offset),
            leftovers: Leftovers::new(plan, former, &keepers, options.seed),
            keepers,
            coverage: Coverage::new(plan),
            withholding: Withholding::new(&resume),
            outgoing_records: Vec::new(),
            latest_manifest: Vec::new(),
            latest_epoch: 0,
            refused_for: 0,
            acknowledged_epoch: 0,
            next_offset: 0,
            last_appended: None,
            unrecorded_loss: None,
            time: resume.timers,
            timers_through: resume.timers,
            intake: Intake::new(plan),
            tables,
            next_table: 0,
            backlog_ends: None,
            progress: Progress::default(),
            ledger: Ledger::default(),
            safe,
            safe_progress: None,
            second: Every::new(SECOND),
            owes_progress: false,
            owes_empty_rows: 0,
            sweep: Sweep::new(plan.shards),
            version: Version::default(),
            follows: None,
            doubted: Version::default(),
            flights: VecDeque::new(),
        }
    }

    pub fn is_restoring(&self) -> bool {
        self.restoring.is_some()
    }

    pub fn is_serving(&self) -> bool {
        self.phase == Phase::Serving
    }

    pub fn is_healing(&self) -> bool {
        self.sweep.is_in_doubt()
    }

    pub fn next_offset(&self) -> i64 {
        self.next_offset
    }

    /// What may be committed: every row and timer before it is in every sink.
    pub fn checkpoint(&self) -> Checkpoint {
        self.safe.clone()
    }

    /// The time up to which the stored rows reflect the sources, when that is known.
    pub fn progress(&self) -> Option<Millis> {
        self.safe_progress
    }

    /// Returns the record of a claim, once each time that one must be appended to the journal.
    pub fn take_claim_record(&mut self) -> Option<Vec<u8>> {
        let Phase::Claiming { nonce, is_sent: is_sent @ false } = &mut self.phase else { return None };
        *is_sent = true;
        let mut record = Claim { nonce: *nonce, above: self.latest_epoch.max(self.refused_for) }.record();
        self.unrecorded_loss.inspect(|time| Account::of_loss(*time).append_to(&mut record));
        Some(record)
    }

    /// The journal has lost records up to `time`. The restore goes on until a claim has recorded that for later owners,
    /// so no commit replaces the evidence before then.
    pub fn report_truncation(&mut self, time: Millis) {
        self.unrecorded_loss = Some(time);
        self.withholding.require_orphan_scan();
        self.restart_claim();
    }

    pub fn is_claim_pending(&self) -> bool {
        matches!(self.phase, Phase::Claiming { is_sent: true, .. })
    }

    /// Ignores any claim that was sent, and makes another once a commit has proved the group membership.
    pub fn restart_claim(&mut self) {
        self.phase = Phase::Fenced { proof: None };
    }

    /// Makes this worker's definitions the running ones, if it serves shard 0. Retention deletes older manifests.
    pub fn refresh_manifest(&mut self) {
        if let Some(own) = self.plan.stored.manifest.as_deref().filter(|_| self.number == 0 && self.is_serving()) {
            let latest = EncodedManifest(&self.latest_manifest).decode().unwrap_or_else(|_| own.clone());
            self.outgoing_records.push((0, encode_manifest(&latest.with_definitions(own.definitions.clone()))));
        }
    }

    /// Returns the records to append to the journal before any claim, each with its shard.
    pub fn take_outgoing_records(&mut self) -> Vec<(u32, Vec<u8>)> {
        std::mem::take(&mut self.outgoing_records)
    }

    pub fn needs_proof(&self) -> bool {
        self.phase == Phase::Fenced { proof: None }
    }

    /// Commits are numbered as they are sent.
    pub fn commit_sent(&mut self, commit: u64) {
        if self.needs_proof() {
            self.phase = Phase::Fenced { proof: Some(commit) };
        }
    }

    pub fn commit_answered(&mut self, commit: u64, accepted: bool) {
        if matches!(self.phase, Phase::Fenced { proof: Some(proof) } if proof <= commit) {
            let claiming = Phase::Claiming { nonce: self.random.u64(..), is_sent: false };
            self.phase = if accepted { claiming } else { Phase::Fenced { proof: None } };
        }
    }

    /// Takes the journal's next record, which the broker appended at `appended`.
    pub fn read(
        &mut self,
        offset: i64,
        appended: Millis,
        record: &[u8],
        clock: Clock,
        counts: &mut [Counts],
    ) -> Result<(), Unreadable> {
        let mut entries = Entries::of(record)?;
        self.coverage.begin_record(offset, appended);
        if offset > self.next_offset && self.is_serving() {
            // The lost records may include another worker's claim.
            self.restart_claim();
        }
        if self.restoring == Some(offset + 1) && self.safe.last_appended.is_some_and(|expected| expected != appended) {
            self.report_truncation(appended);
        }
        while let Some(entry) = entries.read()? {
            match entry {
                Entry::Block(block) => {
                    let treatment = self.treatment(offset, appended, &block, clock);
                    self.intake.apply(
                        block,
                        treatment,
                        &mut self.coverage,
                        &mut self.tables,
                        &mut self.ledger,
                        counts,
                    )?;
                    if let Some(leftovers) = &mut self.leftovers {
                        leftovers.find(block, self.time, &mut self.tables, &mut self.ledger)?;
                    }
                }
                Entry::Account(account) => self.coverage.apply_account(&account)?,
                Entry::Forget(request) => {
                    let is_news = self.restoring.is_none_or(|resume| offset >= resume);
                    for table in &mut self.tables {
                        table.forget((&self.plan, self.number), &request, appended, is_news, &mut self.ledger)?;
                    }
                }
                Entry::Roster(roster) => leftovers::apply_roster(&roster, self.leftovers.as_ref(), &mut self.tables),
                Entry::Manifest(manifest) => manifest.0.clone_into(&mut self.latest_manifest),
                Entry::Claim(claim) => self.read_claim(claim, offset, appended),
                Entry::Mark(_) if appended < self.timers_through - MINUTE && self.is_restoring() => {}
                Entry::Mark(mark) => self.progress.note(&Mark::read(mark)?),
            }
        }
        (self.next_offset, self.last_appended) = (offset + 1, Some(appended));
        Ok(())
    }

    fn treatment(&mut self, offset: i64, appended: Millis, block: &Block<'_>, clock: Clock) -> Treatment {
        let urgency = match self.restoring {
            Some(resume) if offset < resume => None,
            Some(_) => Some(Urgency::Slow),
            None => {
                let lateness = clock.time - if block.behind { block.appended.newest } else { appended };
                if lateness > BEHIND {
                    self.backlog_ends = Some(clock.steady + QUIET);
                    Some(Urgency::After(clock.steady + (lateness / 4).min(LONGEST_HOLD)))
                } else {
                    Some(Urgency::Fresh)
                }
            }
        };
        let (as_of, steady, restoring) = (self.time, clock.steady, self.is_restoring());
        Treatment { as_of, steady, urgency, restoring, appended: block.appended.oldest, journalled: appended }
    }

    /// An epoch is the claim's append time, raised above all before it. Unlike an offset, that still rises when the
    /// journal is made again.
    fn read_claim(&mut self, claim: Claim, offset: i64, appended: Millis) {
        self.latest_epoch = self.latest_epoch.max(claim.above).saturating_add(1).max(appended.max(0) as u64);
        match self.phase {
            Phase::Claiming { nonce, .. } if nonce == claim.nonce => {
                if self.unrecorded_loss.take().is_some() {
                    (self.safe.offset, self.safe.last_appended) = (self.safe.offset.min(offset), None);
                } else if self.safe.offset > offset {
                    return self.report_truncation(appended);
                }
                self.phase = Phase::Serving;
                self.version = Version { epoch: self.latest_epoch, sequence: 0 };
                self.leftovers = None;
                if self.restoring.take().is_none() {
                    // Whoever claimed in between may have written any row.
                    self.tables.iter_mut().for_each(Table::forget_stored_rows);
                }
                self.doubt_the_store();
                self.refresh_manifest();
                self.second.hasten();
            }
            Phase::Serving => self.phase = Phase::Fenced { proof: None },
            Phase::Claiming { .. } | Phase::Fenced { .. } => {}
        }
    }

    /// Until every row has been checked, progress is not reported.
    fn doubt_the_store(&mut self) {
        (self.follows, self.doubted) = (None, self.version);
        self.sweep.doubt();
        self.safe_progress = None;
        self.ledger.waiting().for_each(|(_, progress)| *progress = None);
    }

    /// Moves time on, and fires the timers that are due. Call it between reading records and making requests.
    pub fn advance(&mut self, clock: Clock) {
        if self.is_restoring() {
            return;
        }
        self.time = self.time.max(clock.time);
        let has_caught_up = self.backlog_ends.take_if(|end| *end <= clock.steady).is_some();
        let mut through = self.time.min(clock.broker);
        self.update_withholding();
        for table in &mut self.tables {
            table.search_for_forgotten(&mut self.ledger);
            table.release_held(if has_caught_up { Millis::MAX } else { clock.steady });
            through = through.min(if clock.is_trusted { table.fire_timers(self.time, &mut self.ledger) } else { 0 });
        }
        self.timers_through = self.timers_through.max(through);
        if self.is_serving() && self.second.is_due(clock.steady) {
            self.tables.iter_mut().for_each(|table| table.tidy(self.time));
            self.seal();
            self.owes_progress = true;
            self.owes_empty_rows = if self.number == 0 { self.tables.len() } else { 0 };
        }
    }

    /// Takes a checkpoint, which may be committed once the rows changed before it are acknowledged.
    pub fn seal(&mut self) {
        if self.is_serving() {
            let progress = self.progress.through().filter(|_| !self.sweep.is_in_doubt());
            // A removed view stays in the commit until its empty row is gone, so that the next owner knows of it.
            let removed = &self.tables[self.plan.views.len()..];
            let is_clean = self.number != 0 || removed.iter().all(|table| table.has_sent_empty_row);
            let keepers = if is_clean { Some(Arc::clone(&self.keepers)) } else { self.safe.keepers.clone() };
            let (offset, last_appended, timers) = (self.next_offset, self.last_appended, self.timers_through);
            let has_orphan_rows = self.withholding.has_orphan_rows();
            self.ledger.seal((Checkpoint { offset, last_appended, has_orphan_rows, timers, keepers }, progress));
            self.release();
        }
    }

    fn release(&mut self) {
        if let Some(released) = self.ledger.release() {
            (self.safe, self.safe_progress) = released;
        }
    }

    /// Whether [`Self::request`] has rows to write now.
    pub fn has_rows_ready(&self) -> bool {
        self.is_serving() && self.tables.iter().any(Table::has_rows_ready)
    }

    /// Whether it will have something to send soon, with no new record.
    pub fn is_busy(&self) -> bool {
        self.is_serving()
            && (self.backlog_ends.is_some()
                || self.sweep.is_hurried()
                || self.tables.iter().any(|table| table.passed_over > 0))
    }

    pub fn is_settled(&self) -> bool {
        !self.is_serving() || self.ledger.is_settled()
    }

    /// Lets held rows go, as before a shutdown.
    pub fn hurry(&mut self) {
        self.tables.iter_mut().for_each(|table| table.release_held(Millis::MAX));
    }

    pub fn size(&self) -> Size {
        self.tables.iter().map(Table::size).sum()
    }
}

/// A shard's ledger: each checkpoint goes with the progress that the rows have reached by then.
type Books = Ledger<(Checkpoint, Option<Millis>)>;
