use fastrand::Rng;
use freshet::decode::Schema;
use freshet::wire::Malformed;
use serde_json::json;

use crate::query::{Compiled, Query};
use crate::random_avro::{any_record, any_schema, as_apache_reads, long, sized};
use crate::trees::{corrupted, for_seeds};

fn compile(schema: &str, query: &Query) -> Compiled {
    query.compile(&Schema::avro(schema, &[]).unwrap())
}

/// A schema, a record of it, and a query with paths from that record and from another.
fn any_case(random: &mut Rng) -> (apache_avro::Schema, Vec<u8>, Query, Compiled) {
    freshet::decode::avro::allow_any_name();
    let text = any_schema(random);
    let schema = apache_avro::Schema::parse_str(&text).unwrap();
    let records = [(); 2].map(|()| any_record(random, &schema));
    let [own, other] = records.each_ref().map(|record| as_apache_reads(&schema, record).unwrap());
    let query = Query::any(random, &[&own, &own, &other]);
    let compiled = compile(&text, &query);
    (schema, records[0].clone(), query, compiled)
}

#[test]
fn any_record_reads_as_in_apache_avro() {
    for_seeds(3_000, |random| {
        let (schema, record, query, compiled) = any_case(random);
        let tree = as_apache_reads(&schema, &record).unwrap();
        assert_eq!(compiled.answer(&record), Ok(query.answer(&tree)), "{query:?} in {tree}");
    });
}

#[test]
fn a_record_that_is_cut_or_has_bytes_after_it_is_refused() {
    for_seeds(500, |random| {
        let (_, record, _, compiled) = any_case(random);
        assert_eq!(compiled.answer(&[&record[..], &[0]].concat()), Err(Malformed::Trailing));
        for _ in 0..record.len().min(6) {
            assert_eq!(compiled.answer(&record[..random.usize(..record.len())]), Err(Malformed::Cut));
        }
    });
}

/// What no path wants is skipped unchecked, so apache-avro refuses more than we do.
#[test]
fn a_corrupted_record_that_apache_avro_reads_gives_the_same_values() {
    for_seeds(700, |random| {
        let (schema, record, query, compiled) = any_case(random);
        for _ in 0..8 {
            let record = corrupted(random, &record);
            let ours = compiled.answer(&record);
            if let Some(tree) = as_apache_reads(&schema, &record) {
                // apache-avro puts a UUID's text in lower case.
                let lowered = |answer: serde_json::Value| answer.to_string().to_lowercase();
                assert_eq!(ours.map(lowered), Ok(lowered(query.answer(&tree))), "{query:?} in {tree}");
            }
        }
    });
}

#[test]
fn decoding_does_not_allocate() {
    for_seeds(300, |random| {
        let (_, record, _, compiled) = any_case(random);
        assert_eq!(compiled.allocations(&record), 0);
    });
}

#[test]
fn schemas_that_registries_hold_against_the_specification_are_read() {
    let schema = json!({ "type": "error", "name": "Value", "namespace": "my-db.x", "fields": [
        { "name": "user-id", "type": "string", "default": null },
        { "name": "id", "type": { "type": "string", "logicalType": "uuid" } },
        { "name": "kind", "type": { "type": "enum", "name": "2Kind", "symbols": ["a-b"], "default": "other" } },
        { "name": "sent.at", "type": ["null", "long"], "default": 0 },
    ]});
    let record = [sized("u1"), sized("no-uuid"), long(0), long(1), long(7)].concat();
    let compiled = compile(
        &format!("// A comment\n{schema} /* and another */"),
        &Query::of(&["user-id", "id", "kind", "sent.at"]),
    );
    assert_eq!(compiled.texts(&record).unwrap(), "u1 no-uuid a-b 7");
}

#[test]
fn what_only_javas_parser_takes_is_read() {
    let who = json!({ "type": "record", "name": "Who", "doc": null, "fields": [{ "name": "id", "type": "string" }] });
    let mut with_who = who.clone();
    with_who["namespace"] = json!("");
    let schema = json!({ "type": "record", "name": "shop.Order", "aliases": null, "fields": [
        { "name": "buyer", "type": "Who", "aliases": ["seller"] },
        { "name": "seller", "type": with_who, "aliases": null },
        { "name": "price", "type": { "type": "bytes", "logicalType": "decimal", "scale": "2" } },
        { "name": "count", "type": { "type": "long", "logicalType": null } },
    ]});
    let schema = Schema::avro(&schema.to_string(), &[&who.to_string(), &who.to_string()]).unwrap();
    let compiled = Query::of(&["buyer.id", "seller.id", "price", "count"]).compile(&schema);
    assert_eq!(compiled.texts(&[sized("a"), sized("b"), sized("{"), long(3)].concat()).unwrap(), "a b 1.23 3");
}

#[test]
fn a_schema_can_be_a_union_of_types_that_others_define() {
    let who = r#"{"type": "record", "name": "shop.Who", "fields": [{"name": "id", "type": "string"}]}"#;
    let click = r#"{"type": "record", "name": "shop.Click", "fields": [{"name": "who", "type": "Who"}]}"#;
    let compiled =
        Query::of(&["id", "who.id"]).compile(&Schema::avro(r#"["shop.Who", "shop.Click"]"#, &[who, click]).unwrap());
    assert_eq!(compiled.texts(&[long(0), sized("u1")].concat()).unwrap(), "u1 -");
    assert_eq!(compiled.texts(&[long(1), sized("u2")].concat()).unwrap(), "- u2");
    assert!(Schema::avro(click, &[]).unwrap_err().contains("Who"));
}

#[test]
fn a_small_record_cannot_ask_for_much_work() {
    let (nulls, billions) = (r#"{"type": "array", "items": "null"}"#, [long(i64::MAX), long(0)].concat());
    assert_eq!(compile(nulls, &Query::of(&["."])).texts(&billions).unwrap(), "-");
    assert_eq!(
        compile(nulls, &Query::of(&[]).with_list(".", Query::of(&[]))).texts(&billions),
        Err(Malformed::Elements)
    );
    let chain = r#"{"type": "record", "name": "Link", "fields": [{"name": "next", "type": ["null", "Link"]}]}"#;
    let chain = compile(chain, &Query::of(&["next"]));
    assert_eq!(chain.texts(&[vec![2; 100], vec![0]].concat()).unwrap(), "-");
    assert_eq!(chain.texts(&vec![2; 1_000_000]), Err(Malformed::Depth));
}
