//! The expected bytes are those that Feast 0.69 makes for the same keys, names and values.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{add_view, assert_get_agrees, check, get, with_every_type};
use crate::{
    oracle::Stored,
    support::{
        eventually,
        kafka::Kafka,
        now,
        pipeline::Pipeline,
        store::Store,
        throughout,
        traffic::{Record, click, clicks},
    },
};

const USER: &[u8] = b"\x01\0\0\0\x02\0\0\0\x07\0\0\0user_id\x02\0\0\0\x03\0\0\0a|bshop";
const ITEM: &[u8] = b"\x01\0\0\0\x02\0\0\0\x07\0\0\0item_id\x04\0\0\0\x08\0\0\0\xf9\xff\xff\xff\xff\xff\xff\xffshop";
const PAIR: &[u8] = b"\x02\0\0\0\x02\0\0\0\x07\0\0\0item_id\x02\0\0\0\x07\0\0\0user_id\
    \x04\0\0\0\x08\0\0\0\xf9\xff\xff\xff\xff\xff\xff\xff\x02\0\0\0\x03\0\0\0a|bshop";
/// How far into a user's key the user's name begins.
const USER_NAME: usize = 27;
/// `user:clicks_24h`
const CLICKS: &[u8] = b"\x33\xf7\x0d\xcb";

type Hash = BTreeMap<Vec<u8>, Vec<u8>>;

pub fn sink(pipeline: &Pipeline) -> Value {
    let mut sink = pipeline.store.sink();
    (sink["type"], sink["project"]) = (json!("feast"), json!("shop"));
    sink
}

pub fn hashes(pipeline: &Pipeline) -> Result<BTreeMap<Vec<u8>, Hash>> {
    let mut hashes = BTreeMap::new();
    for master in pipeline.store.masters() {
        let mut connection = pipeline.store.nodes[master].connect()?;
        for key in redis::cmd("KEYS").arg("*shop").query::<Vec<Vec<u8>>>(&mut connection)? {
            if key[0] < b' ' {
                hashes.insert(key.clone(), redis::cmd("HGETALL").arg(key).query(&mut connection)?);
            }
        }
    }
    Ok(hashes)
}

/// Each user's `clicks_24h`, which must be below 128.
pub fn counts(pipeline: &Pipeline) -> Result<BTreeMap<String, Stored>> {
    let row = |(key, hash): (Vec<u8>, Hash)| {
        let Some([0x20, count]) = hash.get(CLICKS).map(Vec::as_slice) else { anyhow::bail!("no count in {hash:?}") };
        let user = String::from_utf8(key[USER_NAME..key.len() - "shop".len()].to_vec())?;
        Ok((user, Stored::from([("clicks_24h".into(), count.to_string())])))
    };
    hashes(pipeline)?.into_iter().map(row).collect()
}

#[track_caller]
fn expect_fields(pipeline: &Pipeline, key: &[u8], fields: &[(&[u8], &[u8])]) -> Hash {
    eventually(|| {
        let hash = hashes(pipeline)?.remove(key).context("no hash")?;
        ensure!(fields.iter().all(|(name, value)| hash.get(*name).is_some_and(|own| own == value)), "{hash:x?}");
        Ok(hash)
    })
}

#[test]
fn keys_and_values_are_the_bytes_that_feast_reads() {
    let mut pipeline = with_every_type();
    add_view(&mut pipeline, "item", &["item_id"], "24h");
    add_view(&mut pipeline, "pair", &["user_id", "item_id"], "24h");
    let mut feast = sink(&pipeline);
    feast["key_types"] = json!({ "item_id": "int64" });
    pipeline.config["sink"] = json!([feast]);
    pipeline.command(&["check"]).succeeded();
    let of = |user: &str, item: &str| Record { item: item.into(), ..click(user) };
    pipeline.send([of("x", "sku"), of("x", "-07"), of("x", "9223372036854775808"), of("a|b", "-7")]);
    let worker = pipeline.start();

    let fields: [(&[u8], &[u8]); 6] = [
        (CLICKS, b"\x20\x01"),
        (b"\x4a\x0a\xf3\x46", b"\x29\0\0\0\0\0\0\0\0"),
        (b"\xd8\x59\x34\x2e", b""),
        (b"\x50\x6a\xd9\xec", b"\x12\x04feed"),
        (b"\x97\x1c\xb5\x7d", b"\x62\x06\x0a\x04feed"),
        (b"\x9c\xbe\x37\x8f", b"\xa2\x01\x0c\x0a\x0a\x0a\x04feed\x12\x02\x20\x01"),
    ];
    let hash = expect_fields(&pipeline, USER, &fields);
    let seconds = hash[&b"_ts:user"[..]][1..6].iter().rev().fold(0, |sum, byte| sum << 7 | i64::from(byte & 0x7f));
    assert!((0..600).contains(&(now() / 1_000 + 1 - seconds)), "{seconds}");
    expect_fields(&pipeline, ITEM, &[(b"\x68\xa5\x29\xbb", b"\x20\x01")]);
    expect_fields(&pipeline, PAIR, &[(b"\x1b\x8f\xb6\x0c", b"\x20\x01")]);
    assert_eq!(get(&pipeline, "pair", r"a\|b|-7"), json!({ "clicks_24h": 1 }));

    // The keys that are no int64 hold nothing up, and are not tried again and again.
    pipeline.expect_progress();
    assert_eq!(hashes(&pipeline).unwrap().len(), 4);
    worker.expect_total(6, "freshet_unfit_rows_total", &[("sink", "feast")]);
    pipeline.command(&["get", "item", "sku"]).refused(&["int64"]);

    pipeline.send_traffic(2_000);
    assert_get_agrees(&pipeline);
}

#[test]
fn a_row_that_goes_is_emptied_and_the_rest_of_its_hash_stays() {
    let mut pipeline = Pipeline::new().counting_clicks(&["24h"]);
    add_view(&mut pipeline, "brief", &["user_id"], "10s");
    pipeline.config["sink"] = json!([sink(&pipeline)]);
    let mut redis = pipeline.store.master().connect().unwrap();
    redis::cmd("HSET").arg(USER).arg("theirs").arg("kept").exec(&mut redis).unwrap();
    let worker = pipeline.start().ready();
    pipeline.send([click("a|b")]);

    let brief = murmur3::murmur3_32_of_slice(b"brief:clicks_10s", 0).to_le_bytes();
    for count in [b"\x20\x01", b"\x20\x00"] {
        expect_fields(&pipeline, USER, &[(&brief, count), (CLICKS, b"\x20\x01"), (b"theirs", b"kept")]);
        assert_eq!(redis::cmd("TTL").arg(USER).query(&mut redis), Ok(-1));
    }
    assert!(pipeline.command(&["get", "brief", "a|b"]).succeeded().contains("has no row"));
    throughout(3, || assert_eq!(worker.total("freshet_rows_repaired_total", &[]).unwrap(), 0.0));
}

fn heals_after_a_flush(store: Store) {
    let mut pipeline = Pipeline::on(Kafka::shared(), store).counting_clicks(&["24h"]);
    add_view(&mut pipeline, "item", &["item_id"], "24h");
    let mut feast = sink(&pipeline);
    feast["views"] = json!(["user"]);
    pipeline.config["sink"] = json!([feast, pipeline.store.sink()]);
    let _worker = pipeline.start();
    for _ in 0..2 {
        pipeline.send(clicks(300));
        eventually(|| check(&pipeline, counts));
    }
    pipeline.store.masters().into_iter().for_each(|master| pipeline.store.nodes[master].run(&["FLUSHALL"]));
    eventually(|| check(&pipeline, counts));
    pipeline.expect_rows();
    pipeline.expect_progress();
    assert_eq!(pipeline.hash("item:sku_1")["clicks_24h"], "600");
}

#[test]
fn it_heals_after_a_flush_beside_a_redis_sink() {
    heals_after_a_flush(Store::standalone());
}

#[test]
fn it_heals_after_a_flush_on_a_cluster() {
    heals_after_a_flush(Store::cluster());
}

#[test]
fn the_definitions_have_each_type_and_quote_what_users_wrote() {
    let mut pipeline = with_every_type();
    pipeline.command(&["feast"]).refused(&["no Feast sink"]);
    let odd = "a\")\nprint(\"b\\";
    pipeline.config["source"][0]["fields"][odd] = json!("item_id");
    add_view(&mut pipeline, "class", &["user_id", odd], "1h");
    let mut feast = sink(&pipeline);
    feast["key_types"] = json!({ "user_id": "int64" });
    pipeline.config["sink"] = json!([feast]);
    let python = pipeline.command(&["feast"]).succeeded();
    for line in [
        r#"user_id_entity = Entity(name="user_id", join_keys=["user_id"], value_type=ValueType.INT64)"#,
        r#"Field(name="a\")\nprint(\"b\\", dtype=types.String),"#,
        r#"Field(name="clicks_24h", dtype=types.Int64),"#,
        r#"Field(name="spend_24h", dtype=types.Float64),"#,
        r#"Field(name="pages_24h", dtype=types.Array(types.String)),"#,
        r#"Field(name="by_page_24h", dtype=types.Map),"#,
        r#""lowest_24h": None,"#,
        "class_view = FeatureView(",
    ] {
        assert_eq!(python.lines().filter(|own| own.trim() == line).count(), 1, "{line} in {python}");
    }
    assert!(!python.contains("\nprint"), "{python}");
}
