//! Takes dead letters through ingest again, straight into the journal.

use std::io::{Write, stdout};
use std::sync::Arc;

use anyhow::Context;
use tokio::runtime::Handle;

use super::{Causes, Choice};
use crate::clock::now;
use crate::config::{Plan, Side};
use crate::deployment::require_running_definitions;
use crate::feed::{Feeder, IMPORT_RATE, Load};
use crate::ingest::{Aside, Bounds, Letter, Outcome, Reader, Tally};
use crate::kafka::{Inspector, JournalReader, Runs, Scan, looking};
use crate::port::{OwnedRecord, Record};
use crate::registry::{Finder, Shelf};

const LETTERS_AT_ONCE: u64 = 1_000;

pub(super) fn replay(plan: &Arc<Plan>, choice: &Choice, dry_run: bool, runtime: &Handle) -> anyhow::Result<()> {
    let mut replay = Replay {
        plan,
        readers: (0..plan.sources.len()).map(|source| Reader::new(plan, source)).collect(),
        schemas: Shelf::new(Finder::new(plan)?, runtime.clone()),
        load: Load::new(plan),
        clock: Bounds { earliest: now().wall, latest: now().wall },
        tally: Tally::default(),
        rejected: Causes::default(),
    };
    let (mut feeder, mut read) = (None, 0);
    choice.visit(plan, |letter| {
        if read % LETTERS_AT_ONCE == 0 {
            if feeder.is_none() && !dry_run {
                let journal = JournalReader::open(plan)?;
                journal.iter().try_for_each(|journal| require_running_definitions(&journal.plan))?;
                feeder = Some(Feeder::connect(plan, journal.as_ref(), IMPORT_RATE, runtime)?);
            }
            replay.pass_on(feeder.as_mut())?;
        }
        read += 1;
        replay.read(letter)
    })?;
    feeder.iter_mut().try_for_each(|feeder| feeder.finish(&mut replay.load))?;

    let mut out = stdout().lock();
    let counts = Outcome::NAMES.iter().zip(replay.tally.outcomes).take(Outcome::DeadLetter as usize);
    let counts = counts.chain([(&"still rejected", replay.rejected.total())]).filter(|(_, count)| *count > 0);
    let counts: String = counts.map(|(name, count)| format!(", {count} {name}")).collect();
    writeln!(out, "{} {read} dead letters{counts}", if dry_run { "would replay" } else { "replayed" })?;
    Ok(replay.rejected.write(&mut out)?)
}

struct Replay<'r> {
    plan: &'r Plan,
    /// By source.
    readers: Vec<Reader>,
    schemas: Shelf,
    load: Load,
    clock: Bounds,
    tally: Tally,
    rejected: Causes,
}

impl Replay<'_> {
    fn pass_on(&mut self, feeder: Option<&mut Feeder>) -> anyhow::Result<()> {
        match feeder {
            Some(feeder) => {
                feeder.send(&mut self.load)?;
                self.clock = feeder.clock()?;
            }
            None => self.load = Load::new(self.plan),
        }
        Ok(())
    }

    fn read(&mut self, mut letter: Letter) -> anyhow::Result<()> {
        let topic = Arc::clone(&letter.partition.topic);
        let Some(source) = self.plan.source_of(&topic) else {
            self.reject(letter, "no_source", "no source reads this topic any more: add it to `topics`".into());
            return Ok(());
        };
        // The start of a Protobuf record can read well, and mean something else.
        if letter.is_truncated {
            let Some(whole) = fetch_whole(self.plan, &letter)? else {
                let detail =
                    "only its start was kept, and its source topic has deleted it: `import` it from an archive";
                self.reject(letter, "truncated", detail.into());
                return Ok(());
            };
            letter.record = whole;
        }
        let (records, mut aside) = (std::slice::from_ref(&letter.record), None);
        let tally =
            self.readers[source]
                .read(&topic, records, self.clock, &mut self.schemas, &mut self.load, |_, why| aside = Some(why));
        self.tally.include(&tally);
        if let Some(Aside::Rejected(rejection)) = aside {
            self.reject(letter, rejection.reason.name(), rejection.detail);
        }
        self.schemas.check().context("cannot fetch a schema; replay again once it can be")
    }

    fn reject(&mut self, letter: Letter, reason: &str, detail: String) {
        self.rejected.add(Letter { reason: reason.into(), detail, ..letter });
    }
}

/// From its source topic, if that still has it.
fn fetch_whole(plan: &Plan, letter: &Letter) -> anyhow::Result<Option<OwnedRecord>> {
    let config = looking(plan, Side::Source);
    let (partition, offset, mut whole) = (&letter.partition, letter.record.offset, None);
    if Inspector::with(&config)?.held([&partition.topic])?.get(partition).is_some_and(|held| held.contains(&offset)) {
        Scan::new(&config, Runs::from([(partition.clone(), offset..offset + 1)]))?.finish(|_, records| {
            whole = records.first().map(Record::to_owned);
            Ok(())
        })?;
    }
    // The topic may have been made again since.
    let start = letter.record.value().unwrap_or_default();
    Ok(whole.filter(|whole| whole.value().unwrap_or_default().starts_with(start)))
}
