use fastrand::Rng;
use freshet::decode::Schema;
use freshet::decode::protobuf::parse_file;
use freshet::wire::Malformed;
use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor};

use crate::query::{Compiled, Query};
use crate::random_protobuf::{any_bytes, any_file, as_prost_reads};
use crate::trees::{corrupted, for_seeds};

/// Several records of one random message, each with a query.
fn for_cases(seeds: u64, check: impl Fn(&mut Rng, &MessageDescriptor, &[u8], &Query, &Compiled)) {
    for_seeds(seeds, |random| {
        let text = any_file(random);
        let message = parse_file(&text, &[]).unwrap().messages().next().unwrap();
        for _ in 0..8 {
            let records = [(); 2].map(|()| any_bytes(random, &message));
            let [own, other] = records.each_ref().map(|record| as_prost_reads(&message, record).unwrap());
            let query = Query::any(random, &[&own, &own, &other]);
            check(random, &message, &records[0], &query, &query.compile(&Schema::Message(message.clone())));
        }
    });
}

#[test]
fn any_message_reads_as_in_prost_reflect_and_without_allocating() {
    for_cases(400, |_, message, record, query, compiled| {
        let tree = as_prost_reads(message, record).unwrap();
        assert_eq!(compiled.answer(record), Ok(query.answer(&tree)), "{query:?} in {tree}");
        assert_eq!(compiled.allocations(record), 0);
    });
}

/// prost-reflect writes again what it read, with the fields that it did not know. That evens out where it is laxer.
#[test]
fn a_cut_or_corrupted_message_that_prost_reflect_reads_gives_the_same_values() {
    for_cases(100, |random, message, record, query, compiled| {
        let cut = &record[..random.usize(..=record.len())];
        if let (Some(tree), ours) = (as_prost_reads(message, cut), compiled.answer(cut)) {
            assert_eq!(ours, Ok(query.answer(&tree)));
        }
        for _ in 0..8 {
            let record = corrupted(random, record);
            if let (Ok(read), Ok(_)) = (DynamicMessage::decode(message.clone(), &record[..]), compiled.answer(&record))
            {
                let record = read.encode_to_vec();
                let tree = as_prost_reads(message, &record).unwrap();
                assert_eq!(compiled.answer(&record), Ok(query.answer(&tree)), "{query:?} in {tree}");
            }
        }
    });
}

const FILE: &str = r#"syntax = "proto3";
    import "shop/who.proto"; import "confluent/meta.proto"; import "google/type/money.proto";
    import "google/protobuf/wrappers.proto";
    message Click { int32 position = 1 [(confluent.field_meta) = { doc: "from 0" }]; shop.Who who = 2; }
    message Order {
      google.type.Money total = 1; google.protobuf.Int32Value count = 2;
      message Line { string position = 7; }
    }"#;

fn framed(paths: &[&str]) -> Compiled {
    let who = r#"syntax = "proto3"; package shop; message Who { uint64 id = 1; }"#;
    Query::of(paths).compile(&Schema::ProtoFile(parse_file(FILE, &[("shop/who.proto", who)]).unwrap()))
}

#[test]
fn indexes_pick_the_message() {
    let compiled = framed(&["position", "who.id", "total.units", "count", "count.value"]);
    assert_eq!(compiled.texts(b"\x00").unwrap(), "0 - - - -");
    assert_eq!(compiled.texts(b"\x02\x00\x08\x03\x12\x00").unwrap(), "3 0 - - -");
    assert_eq!(compiled.texts(b"\x02\x02\x0a\x02\x10\x09\x12\x02\x08\x04").unwrap(), "- - 9 4 4");
    assert_eq!(compiled.texts(b"\x04\x02\x00\x3a\x01x").unwrap(), "x - - - -");
    assert_eq!(compiled.texts(b"\x02\x04"), Err(Malformed::Choice));
    assert_eq!(compiled.texts(b"\x01\x00"), Err(Malformed::Choice));
}

#[test]
fn bytes_of_another_schema_are_refused() {
    let compiled = framed(&["position"]);
    assert_eq!(compiled.texts(b"\x00\x0a\x01x"), Err(Malformed::WireType));
    assert_eq!(compiled.texts(b"\x00\x1a\x05x"), Err(Malformed::Cut));
    assert_eq!(compiled.texts(&[vec![0], vec![0x1b; 100_000]].concat()), Err(Malformed::Depth));
}

#[test]
fn a_schema_that_cannot_be_used_says_why() {
    assert!(parse_file(FILE, &[]).unwrap_err().contains("shop/who.proto"));
    assert!(parse_file(&"message A {".repeat(100_000), &[]).unwrap_err().contains("nested"));
}
