//! Each released version of all that outlives a worker. Every later release must still read these bytes: never change them.

use std::sync::Arc;

use freshet::config::Plan;
use freshet::config::definitions::Definitions;
use freshet::feature::Span;
use freshet::ingest::{Bounds, Reader};
use freshet::journal::{
    Blocks, Claim, Declaration, Entries, Entry, Forget, GapCause, Kept, Mark, MarkedTopic, RangeStart, Roster,
    SourceRange, shard_of,
};
use freshet::port::{Body, Committed, OwnedRecord};
use freshet::shard::{Checkpoint, Clock, Counts, Options, Shard};
use freshet::sink::redis::{Encoder, Fencing};
use freshet::stage::SourceCommit;

use crate::fake::FakeRegistry;
use crate::oracle::Event;
use crate::pipeline::{encode, parse};
use crate::world::START;

const DEFINITIONS: &str = "
    [[view]]
    name = 'user'
    key = 'user'
    feature = [
        { name = 'views', aggregate = 'count', events = ['view'], windows = ['1h'] },
        { name = 'spend', aggregate = 'sum', value = 'price', events = ['order'], windows = ['1h'] },
        { name = 'refund', aggregate = 'mean', value = 'price', events = ['refund'], windows = ['1h'] },
        { name = 'items', aggregate = 'recent', k = 3, value = 'item', events = ['order'], windows = ['1h'] },
    ]
    [[sink]]
    type = 'redis'
    url = 'redis://localhost:1'";

/// Ann's events, as [`block_of_this_release`] has them.
const BLOCK: &str = "\
    0101ef00000053047573657201047573657203056f7264657200600f000003086576656e745f6964046974656d0570726963650672656675\
    6e6400600f000002086576656e745f6964057072696365047669657701600f0000000000b064029a0300b064029a0300fbaf64029a0345f9\
    af64029a03b60e70148bd519030203616e6e0e05026f3105037465610503322e35fbaf64029a03f71f0ea668e702030203616e6e0f05026f\
    320505636166c3a90502343002f7af64029a0339f7af64029a03782293fdceb808030403616e6ef7af64029a03b69bc22a14cd8203040361\
    6e6ef7af64029a038384667d84843d030403616e6e";
const CLAIM: &str = "01020a000000efcdab8967452301ac02";
const MARK: &str = "01031a000000e0a0a5a6c0e60180c0a5a6c0e60101066576656e747303020002";
const ACCOUNT: &str = "01041a000000f7af64029a03fbaf64029a0301021a2b010100b064029a030102";
const ACCOUNT_WITH_SUFFIX: &str = "\
    010439000000f7af64029a03fbaf64029a0301021a2b0000\
    01066576656e7473020005030001070003f7af64029a03\
    000000000000fbaf64029a0309010102";
const FORGET: &str = "01050f0000000104757365720203616e6e03626f62";
const ROSTER: &str = "01060d00000001047573657202016103623168";
const TICK: &str = "01";
/// Format, epoch and sequence, offset, digest.
const ROW_VERSION: &str = "1:39a0264b001000000002a:6:b06bed002350";

fn bytes(hex: &str) -> Vec<u8> {
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

pub fn block_of_this_release(plan: &Arc<Plan>) -> Vec<u8> {
    let views = (0..4).map(|number| Event::new(&format!("v{number}"), "view", START - 9, &[("user", "ann")]));
    let order =
        |id, time, item, price| Event::new(id, "order", time, &[("user", "ann"), ("item", item), ("price", price)]);
    let events = views.chain([order("o1", START - 7, "tea", "2.5"), order("o2", START - 5, "café", "40")]);
    let record =
        |event| OwnedRecord { timestamp: Some(START), value: Some(encode(&event, 1)), ..OwnedRecord::default() };
    let (records, mut blocks) = (events.map(record).collect::<Vec<_>>(), Blocks::new(plan));
    let (clock, mut registry) = (Bounds { earliest: START, latest: START }, FakeRegistry::default());
    Reader::new(plan, 0).read("events", &records, clock, &mut registry, &mut blocks, |_, aside| panic!("{aside:?}"));
    blocks.cut_all();
    blocks.take().next().unwrap().1
}

#[test]
fn a_block_gives_the_same_row_with_the_same_digest_and_version() {
    let plan = parse(1, DEFINITIONS);
    let mut shard = Shard::new(&plan, 0, Checkpoint::default(), Options::seeded(1));
    let (clock, mut counts) = (Clock { time: START, broker: START, steady: 0, is_trusted: true }, [Counts::default()]);
    let own_claim = shard.take_claim_record().unwrap();
    // The same events again must be known as copies, whichever release wrote each.
    let journal = [bytes(TICK), bytes(BLOCK), bytes(MARK), bytes(CLAIM), block_of_this_release(&plan), own_claim];
    for (record, offset) in journal.iter().zip(0..) {
        shard.read(offset, START, record, clock, &mut counts).unwrap();
    }
    assert_eq!(counts[0].duplicates * 2, counts[0].events);
    shard.advance(clock);

    let mut requests = std::iter::from_fn(|| shard.request(0));
    let request =
        requests.find(|request| matches!(&request.body, Body::Rows(rows) if rows.key(&rows.changes[0]).is_some()));
    let mut request = request.unwrap();
    let Body::Rows(rows) = &request.body else { unreachable!() };
    let names: Vec<_> = rows.view.cell_names().collect();
    let row = rows.written(rows.changes[0].action).map(|(cell, datum)| (names[cell], datum));
    assert_eq!(
        serde_json::to_string(&row.collect::<Vec<_>>()).unwrap(),
        r#"[["views_1h",6],["spend_1h",42.5],["items_1h",["café","tea"]]]"#
    );

    request.version.sequence = 0x2a;
    let mut sent = String::new();
    Encoder::new(&plan, &[0], "sim").encode(&request, Fencing::PerShard, |command, _| {
        sent += &String::from_utf8_lossy(&command.get_packed_command());
    });
    assert!([ROW_VERSION, "sim:user:ann", "sim:_fence"].iter().all(|text| sent.contains(text)), "{sent}");
}

#[test]
fn a_claim_and_a_mark_are_read() {
    let (claim, mark) = (bytes(CLAIM), bytes(MARK));
    let Some(Entry::Claim(claim)) = Entries::of(&claim).unwrap().read().unwrap() else { panic!("it is no claim") };
    assert_eq!(claim, Claim { nonce: 0x0123_4567_89ab_cdef, above: 300 });
    let Some(Entry::Mark(mark)) = Entries::of(&mark).unwrap().read().unwrap() else { panic!("it is no mark") };
    let topics = vec![MarkedTopic { name: "events".into(), partitions: 3, read: vec![0, 2] }];
    assert_eq!(Mark::read(mark).unwrap(), Mark { through: START - 2_000, surveyed: START, topics });
}

#[test]
fn an_account_a_request_to_forget_and_a_roster_are_read() {
    let records = [ACCOUNT, FORGET, ROSTER].map(bytes);
    let [Entry::Account(account), Entry::Forget(forget), Entry::Roster(roster)] =
        records.each_ref().map(|record| Entries::of(record).unwrap().read().unwrap().unwrap())
    else {
        panic!("they are other entries")
    };
    assert_eq!((account.read.oldest, account.read.newest), (START - 9, START - 5));
    assert_eq!(account.views, [Kept { layout: &[0x1a, 0x2b], too_old: vec![(1, START)], complete: vec![2] }]);
    assert_eq!(forget, Forget { fields: vec!["user"], keys: vec![b"ann", b"bob"] });
    assert_eq!(roster, Roster(vec![("user", vec!["a", "b1h"])]));
}

#[test]
fn a_commit_is_read() {
    let committed = Committed { offset: 7, metadata: r#"{"v":1,"timers":3960000000000}"#.into() };
    let checkpoint = Checkpoint::from_committed(&committed);
    assert_eq!((checkpoint.offset, checkpoint.timers), (7, START));
    let committed = Committed { offset: 7, metadata: r#"{"v":1,"timers":5,"views":{"user":[77,3932]}}"#.into() };
    assert_eq!(Checkpoint::from_committed(&committed).committed(), committed);
}

#[test]
fn an_account_with_ranges_and_a_declaration_is_read_and_written() {
    let record = bytes(ACCOUNT_WITH_SUFFIX);
    let Some(Entry::Account(account)) = Entries::of(&record).unwrap().read().unwrap() else {
        panic!("expected an account")
    };
    let loss = RangeStart::Discontinuous { cause: GapCause::SourceLoss, timestamp: START - 9 };
    let ranges = vec![
        SourceRange { partition: 0, from: 5, to: 8, start: RangeStart::Continued },
        SourceRange { partition: 1, from: 7, to: 7, start: loss },
    ];
    assert_eq!(account.source_ranges, [("events", ranges)]);
    assert_eq!(
        account.declaration,
        Some(Declaration { times: Span::until(START - 5), start_offset: 9, is_reprocessed: true })
    );
    assert_eq!((&account.views[0].complete, account.record()), (&vec![2], record.clone()));
}

#[test]
fn commits_with_a_fingerprint_are_read_and_written() {
    let committed = Committed { offset: 7, metadata: r#"{"v":2,"last_record":{"offset":5,"hash":9}}"#.into() };
    assert_eq!(SourceCommit::get_fetch_offset(&committed), 5);
    assert_eq!(SourceCommit::from_committed(&committed).to_committed(7), committed);
    let first_version = SourceCommit::from_committed(&Committed { offset: 7, metadata: r#"{"v":1}"#.into() });
    assert!(first_version.is_from_worker() && !first_version.is_accounted_for());
    let committed =
        Committed { offset: 7, metadata: r#"{"v":1,"timers":5,"last_appended":4,"has_orphan_rows":true}"#.into() };
    assert_eq!(Checkpoint::from_committed(&committed).committed(), committed);
}

/// If the text of a definition changed, an upgrade would report every such column as altered.
#[test]
fn the_stored_definitions_of_a_config_do_not_change() {
    let config = include_str!("stored_definitions.toml");
    let plan = freshet::config::parse(config, "stored_definitions.toml".as_ref(), &|_| None).unwrap();
    assert_eq!(Definitions::from_plan(&plan).compute_digest(), "8a20b9b6557fd36c");
}

#[test]
fn keys_keep_their_shards() {
    assert_eq!(["ann", "bob", "42", "café"].map(|key| shard_of(key.as_bytes(), 1_000)), [8, 701, 169, 375]);
}
