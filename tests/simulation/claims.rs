//! Orders of claims and answers that are too rare for the seeded runs to find.

use freshet::port::{Action, Body, Request, Verdict};
use freshet::shard::{Checkpoint, Clock, Counts, Options, Shard};

use crate::fake::store::done;
use crate::formats::block_of_this_release;
use crate::pipeline::plan;
use crate::world::START;

const CLOCK: Clock = Clock { time: START, broker: START, steady: 0, is_trusted: true };

fn owners<const COUNT: usize>() -> [Shard; COUNT] {
    std::array::from_fn(|seed| Shard::new(&plan(1), 0, Checkpoint::default(), Options::seeded(seed as u64)))
}

/// All the records have one append time, as when the broker's clock has gone back.
fn catch_up(shard: &mut Shard, journal: &[Vec<u8>]) {
    for (record, offset) in journal.iter().zip(0..).skip(shard.next_offset() as usize) {
        shard.read(offset, START, record, CLOCK, &mut [Counts::default(); 2]).unwrap();
    }
    shard.advance(CLOCK);
}

/// With the proof of membership, if it needs one. Returns all that it then has to send.
fn claim(shard: &mut Shard, journal: &mut Vec<Vec<u8>>) -> Vec<Request> {
    shard.commit_sent(1);
    shard.commit_answered(1, true);
    journal.push(shard.take_claim_record().unwrap());
    catch_up(shard, journal);
    std::iter::from_fn(|| shard.request(0)).collect()
}

fn answer(shard: &mut Shard, request: &Request, verdict: Verdict) {
    shard.acknowledge(&request.receipt(verdict, 0), drop);
}

#[test]
fn a_refusal_that_comes_before_its_claim_gives_no_two_owners_one_epoch() {
    let ([mut first, mut second, mut third], mut journal) = (owners(), Vec::new());
    let refused = claim(&mut first, &mut journal).remove(0);
    let mut epoch_of = |shard: &mut Shard| claim(shard, &mut journal)[0].version.epoch;
    let epoch = epoch_of(&mut second);
    answer(&mut first, &refused, Verdict::Fenced { epoch });
    let epochs = [refused.version.epoch, epoch, epoch_of(&mut first), epoch_of(&mut third)];
    assert!(epochs.is_sorted_by(|earlier, later| earlier < later), "{epochs:?}");
}

/// No later request names it, so a second failover could take it unnoticed.
#[test]
fn a_row_that_was_in_flight_when_an_earlier_request_failed_is_checked() {
    let ([mut owner], mut journal) = (owners(), vec![block_of_this_release(&plan(1))]);
    let mut unanswered = claim(&mut owner, &mut journal);
    answer(&mut owner, &unanswered.remove(0), Verdict::Failed);
    assert_is_checked_before_it_is_trusted(&mut owner, unanswered);
}

#[test]
fn a_row_that_was_in_flight_while_another_owner_came_and_went_is_checked() {
    let ([mut owner, mut usurper], mut journal) = (owners(), vec![block_of_this_release(&plan(1))]);
    let mut unanswered = claim(&mut owner, &mut journal);
    claim(&mut usurper, &mut journal);
    catch_up(&mut owner, &journal);
    unanswered.extend(claim(&mut owner, &mut journal));
    assert_is_checked_before_it_is_trusted(&mut owner, unanswered);
}

fn assert_is_checked_before_it_is_trusted(owner: &mut Shard, mut unanswered: Vec<Request>) {
    let mut is_checked = false;
    for steady in (0..10_000).step_by(100) {
        unanswered.extend(owner.request(steady));
        for request in unanswered.extract_if(.., |_| steady > 3_000) {
            answer(owner, &request, done());
            let Body::Rows(rows) = &request.body else { continue };
            let mut checks = rows.changes.iter().filter(|change| matches!(change.action, Action::Check));
            is_checked |= checks.any(|change| rows.key(change) == Some(b"ann"));
        }
        assert!(is_checked || owner.is_healing(), "it trusts a row that it has not checked");
    }
    assert!(!owner.is_healing());
}
