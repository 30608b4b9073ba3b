//! An account: which events a writer has read, and by which layouts it kept them. What it dropped leaves no other trace.

use super::block::{put_time, time};
use super::{ACCOUNT, GapCause, put_entry, tick};
use crate::feature::Span;
use crate::time::Millis;
use crate::wire::{Input, Malformed, Output};

#[derive(Clone, Debug)]
pub struct Account<'a> {
    /// The times of the events, kept or not.
    pub read: Span,
    /// One for each of the writer's views. For any other view, it has kept nothing.
    pub views: Vec<Kept<'a>>,
    /// Every partition that an ingest thread is reading, by topic.
    pub source_ranges: Vec<(&'a str, Vec<SourceRange>)>,
    pub declaration: Option<Declaration>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kept<'a> {
    pub layout: &'a [u8],
    /// Strands, each with the latest time that was dropped for its age.
    pub too_old: Vec<(usize, Millis)>,
    /// The strands that the account's declaration applies to.
    pub complete: Vec<usize>,
}

/// The offsets `from..to` of a source partition, whose events precede the account in the journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourceRange {
    pub partition: i32,
    pub from: i64,
    pub to: i64,
    pub start: RangeStart,
}

/// What the writer knows about the records before [`SourceRange::from`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RangeStart {
    /// Every shard has acknowledged an account that reaches `from`.
    Continued,
    /// A version 1 commit says that the journal has them. Its writer reported no ranges.
    Committed,
    /// The writer did not read them, for `cause`. None has an event time after `timestamp`.
    Discontinuous { cause: GapCause, timestamp: Millis },
}

/// Says that the journal now has every event of `times`, for the strands in [`Kept::complete`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Declaration {
    pub times: Span,
    /// The shard's end offset when the writer began. Gaps that were recorded from there on may not have been filled.
    pub start_offset: i64,
    /// Whether the events came from the source topics, which cannot contain the records that those topics lost.
    pub is_reprocessed: bool,
}

/// The encodings of [`RangeStart`]. Those of `Discontinuous` follow, in the order of [`SOURCE_CAUSES`].
const CONTINUED: u8 = 0;
const COMMITTED: u8 = 1;
const DISCONTINUOUS: u8 = 2;
const SOURCE_CAUSES: [GapCause; 3] = [GapCause::SourceSkipped, GapCause::SourceLoss, GapCause::SourceReset];

impl<'a> Account<'a> {
    /// Says that the journal has lost records, with events up to this time, in every view.
    pub fn of_loss(through: Millis) -> Self {
        Self { read: Span::until(through), views: Vec::new(), source_ranges: Vec::new(), declaration: None }
    }

    /// Adds `declaration` for the strands in `strands_by_view`.
    pub fn declare(&mut self, declaration: Declaration, strands_by_view: &[Vec<usize>]) {
        self.declaration = Some(declaration);
        if declaration.is_reprocessed {
            // Ingest accounts for the same records, so a rollback lacks nothing more for their being read again.
            self.read = Span::EMPTY;
        }
        self.views.iter_mut().zip(strands_by_view).for_each(|(kept, strands)| kept.complete.clone_from(strands));
    }

    pub fn record(&self) -> Vec<u8> {
        let mut record = tick();
        self.append_to(&mut record);
        record
    }

    /// The ranges and the declaration are a suffix, which workers of the first release skip.
    pub fn append_to(&self, record: &mut Vec<u8>) {
        put_entry(record, ACCOUNT, |out| {
            write_span(out, self.read);
            out.put_list(&self.views, |out, kept| {
                out.put_bytes(kept.layout);
                out.put_list(&kept.too_old, |out, (strand, latest)| {
                    out.put_unsigned(*strand as u64);
                    put_time(out, *latest);
                });
                // The list of strands that are complete for the times in `read`.
                out.put_unsigned(0);
            });
            out.put_list(&self.source_ranges, |out, (topic, ranges)| {
                out.put_bytes(topic.as_bytes());
                out.put_list(ranges, |out, range| range.write(out));
            });
            if let Some(declaration) = self.declaration {
                write_span(out, declaration.times);
                out.put_unsigned(declaration.start_offset as u64);
                out.push(declaration.is_reprocessed.into());
                for kept in &self.views {
                    out.put_list(&kept.complete, |out, strand| out.put_unsigned(*strand as u64));
                }
            }
        })
    }

    pub(super) fn read(mut input: Input<'a>) -> Result<Self, Malformed> {
        let read = read_span(&mut input)?;
        let views = input.list(|input| {
            Ok(Kept {
                layout: input.bytes()?,
                too_old: input.list(|input| Ok((input.count()?, time(input)?)))?,
                complete: input.list(Input::count)?,
            })
        })?;
        let declaration = (views.iter().any(|kept| !kept.complete.is_empty())).then_some(Declaration {
            times: read,
            start_offset: i64::MAX,
            is_reprocessed: false,
        });
        let mut account = Self { read, views, source_ranges: Vec::new(), declaration };
        if !input.is_empty() {
            account.source_ranges = input.list(|input| Ok((input.string()?, input.list(SourceRange::read)?)))?;
        }
        if !input.is_empty() {
            let (times, start_offset) = (read_span(&mut input)?, read_offset(&mut input)?);
            account.declaration = Some(Declaration { times, start_offset, is_reprocessed: input.byte()? != 0 });
            for kept in &mut account.views {
                kept.complete = input.list(Input::count)?;
            }
        }
        Ok(account)
    }
}

impl SourceRange {
    fn write(&self, out: &mut Vec<u8>) {
        for number in [self.partition.into(), self.from, self.to - self.from] {
            out.put_unsigned(number as u64);
        }
        match self.start {
            RangeStart::Continued => out.push(CONTINUED),
            RangeStart::Committed => out.push(COMMITTED),
            RangeStart::Discontinuous { cause, timestamp } => {
                out.push(DISCONTINUOUS + SOURCE_CAUSES.iter().take_while(|known| **known != cause).count() as u8);
                put_time(out, timestamp);
            }
        }
    }

    fn read(input: &mut Input<'_>) -> Result<Self, Malformed> {
        let partition = i32::try_from(input.unsigned()?).map_err(|_| Malformed::Range)?;
        let from = read_offset(input)?;
        let to = from.checked_add(read_offset(input)?).ok_or(Malformed::Range)?;
        let start = match input.byte()? {
            CONTINUED => RangeStart::Continued,
            COMMITTED => RangeStart::Committed,
            tag => RangeStart::Discontinuous {
                cause: *SOURCE_CAUSES.get(usize::from(tag - DISCONTINUOUS)).ok_or(Malformed::Choice)?,
                timestamp: time(input)?,
            },
        };
        Ok(Self { partition, from, to, start })
    }
}

fn read_offset(input: &mut Input<'_>) -> Result<i64, Malformed> {
    i64::try_from(input.unsigned()?).map_err(|_| Malformed::Range)
}

fn write_span(out: &mut Vec<u8>, span: Span) {
    put_time(out, span.oldest);
    put_time(out, span.newest);
}

fn read_span(input: &mut Input<'_>) -> Result<Span, Malformed> {
    Ok(Span { oldest: time(input)?, newest: time(input)? })
}
