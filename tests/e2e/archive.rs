//! `archive`, and reading what it wrote.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{bail, ensure};
use arrow_array::{
    Array,
    cast::AsArray,
    types::{Int32Type, Int64Type, TimestampMillisecondType},
};
use freshet::archive::{ArchiveCoverage, read_coverage};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use prost::Message as _;
use rdkafka::{
    Message,
    message::{Header, OwnedHeaders},
    producer::{BaseRecord, Producer},
};
use serde_json::json;

use crate::{
    oracle::{Aggregate, Feature, differences, stored_form},
    support::{
        HOUR, PATIENCE, eventually, now,
        pipeline::Pipeline,
        process::{Process, scratch, tethered},
        registry::Gate,
        s3::S3,
        seed,
        traffic::{Record, click, event},
        worker::{Ended, Worker},
    },
};

/// Topic, partition and offset.
type Place = (String, i32, i64);

#[derive(Debug)]
struct Row {
    place: Place,
    file: PathBuf,
    value: Option<Vec<u8>>,
    time: Option<i64>,
    texts: BTreeMap<String, String>,
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// As any Parquet reader sees them: it passes over the files whose names start with `_`.
fn rows(lake: &Path) -> Vec<Row> {
    let mut rows = Vec::new();
    for file in files(lake).into_iter().filter(|file| !file.file_name().unwrap().to_str().unwrap().starts_with('_')) {
        for batch in ParquetRecordBatchReaderBuilder::try_new(File::open(&file).unwrap()).unwrap().build().unwrap() {
            let batch = batch.unwrap();
            for row in 0..batch.num_rows() {
                let names = batch.schema_ref().fields().iter().map(|field| field.name());
                let texts = names
                    .filter(|name| batch[name].is_valid(row))
                    .filter_map(|name| Some((name.clone(), batch[name].as_string_opt::<i32>()?.value(row).to_owned())));
                let texts: BTreeMap<_, _> = texts.collect();
                let (values, times) =
                    (batch["_value"].as_binary::<i32>(), batch["time"].as_primitive::<TimestampMillisecondType>());
                rows.push(Row {
                    place: (
                        texts["_topic"].clone(),
                        batch["_partition"].as_primitive::<Int32Type>().value(row),
                        batch["_offset"].as_primitive::<Int64Type>().value(row),
                    ),
                    file: file.clone(),
                    value: values.is_valid(row).then(|| values.value(row).into()),
                    time: times.is_valid(row).then(|| times.value(row)),
                    texts,
                });
            }
        }
    }
    rows.sort_by(|left, right| left.place.cmp(&right.place));
    rows
}

/// At no moment is a record there twice, and in the end each is there with its bytes.
#[track_caller]
fn expect_each_once(pipeline: &Pipeline, lake: &Path) -> Vec<Row> {
    pipeline.flush();
    let sent = pipeline.sources().into_iter().flat_map(|topic| pipeline.kafka.read(&topic));
    let sent: BTreeMap<Place, _> = sent
        .map(|sent| ((sent.topic().into(), sent.partition(), sent.offset()), sent.payload().map(Vec::from)))
        .collect();
    eventually(|| {
        let rows = rows(lake);
        assert!(rows.is_sorted_by(|one, next| one.place < next.place), "a record has landed twice");
        ensure!(rows.len() == sent.len(), "{} of {} records have landed", rows.len(), sent.len());
        assert!(rows.iter().all(|row| sent[&row.place] == row.value));
        Ok(rows)
    })
}

fn once(pipeline: &Pipeline, lake: &Path, options: &[&str]) -> Ended {
    pipeline.command(&[&["archive", "--once", "--out", lake.to_str().unwrap()], options].concat())
}

pub fn archiver(pipeline: &Pipeline, lake: &Path, every: &str) -> Worker {
    let words = ["archive", "--out", lake.to_str().unwrap(), "--every", every];
    Worker::start_listening(&words, pipeline.config.clone())
}

fn send_recent(pipeline: &mut Pipeline, count: usize) {
    let users = (0..count).map(|user| format!("u{}", user % 97));
    pipeline.send(
        users.map(|user| event(["item_click", "item_exposure"][user.len() % 2], &user, now() - fastrand::i64(0..HOUR))),
    );
}

#[test]
fn an_archive_has_every_record_by_hour_and_is_read_with_no_registry_for_a_new_field() {
    let (mut pipeline, lake) = (Pipeline::new(), scratch());
    let (lake, records) = (lake.path(), pipeline.traffic.some(3_000));
    pipeline.oracles[0]
        .view
        .features
        .push(Feature::new("depth", Aggregate::Max, &["item_click"], &["7d"]).of("position"));
    for record in &records {
        pipeline.produce(record);
        let mut event = record.event();
        event.fields.insert("position".into(), record.extra["position"].clone());
        pipeline.oracles[0].add(&event);
    }
    pipeline.flush();
    pipeline.config["source"][0]["fields"]["Event_Date"] = json!("device_id");
    assert!(once(&pipeline, lake, &[]).succeeded().starts_with("archived 3000 records"));
    let topic = pipeline.topic("custom");
    pipeline.send_raw(BaseRecord::to(&topic).key(&b"gone"[..]));
    pipeline.send_raw(BaseRecord::to(&topic).payload(&b"no frame"[..]));
    pipeline.send_raw(BaseRecord::to(&topic).payload(&b"\0\x7f\0\0\0"[..]).timestamp(now() - HOUR));
    assert!(once(&pipeline, lake, &[]).succeeded().starts_with("archived 3 records"));
    assert!(once(&pipeline, lake, &[]).succeeded().starts_with("archived 0 records"));

    let rows = expect_each_once(&pipeline, lake);
    let (decoded, odd): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.texts["_status"] == "decoded");
    assert_eq!(
        odd.iter().map(|row| &row.texts["_status"]).collect::<Vec<_>>(),
        ["tombstone", "not_framed", "unknown_schema"]
    );
    let by_id: BTreeMap<_, _> = records.iter().map(|record| (&record.id, record)).collect();
    for row in &decoded {
        let record = by_id[&row.texts["event_id"]];
        let (event, time) = (record.event(), jiff::Timestamp::from_millisecond(record.time).unwrap().to_string());
        assert_eq!(
            (row.time, &row.texts["event_type"], &row.texts["Event_Date_"]),
            (Some(record.time), &event.kind, &record.device)
        );
        for field in ["user_id", "item_id", "price", "dwell_ms"] {
            assert_eq!(row.texts.get(field).cloned(), event.text(field));
        }
        assert_eq!(
            row.file.parent().unwrap(),
            lake.join(format!("event_date={}/event_hour={}", &time[..10], &time[11..13]))
        );
    }
    let count = |of: fn(&Path) -> &Path| decoded.iter().map(|row| of(&row.file)).collect::<BTreeSet<_>>().len();
    assert_eq!(
        count(|file| file),
        count(|file| file.parent().unwrap()),
        "twelve partitions should share an hour's file"
    );

    let gate = Gate::start();
    gate.refuse(503);
    pipeline.config["registry"]["url"] = json!(gate.url);
    pipeline.config["kafka"]["start"] = json!("latest");
    pipeline.config["source"][0]["fields"]["position"] = json!("extra.position");
    let depth = json!({ "name": "depth", "aggregate": "max", "value": "position", "events": ["item_click"], "windows": ["7d"] });
    pipeline.config["view"][0]["feature"].as_array_mut().unwrap().push(depth);
    let import = ["import", lake.to_str().unwrap()];
    pipeline.command(&import).refused(&[".parquet, row ", "2 bad rows", "nothing was imported"]);
    pipeline.command(&[&import[..], &["--skip-bad"]].concat()).succeeded();
    let _worker = pipeline.start();
    pipeline.expect_rows();
    assert_eq!(gate.refused(), 0);

    pipeline.produce(&click("late"));
    pipeline.flush();
    once(&pipeline, lake, &[]).refused(&["registry", "503"]);
    fs::remove_dir_all(lake.join("_commits")).unwrap();
    once(&pipeline, lake, &[]).refused(&["_commits", "twice"]);
}

#[test]
fn archivers_share_the_work_and_a_kill_or_a_pause_lands_nothing_twice() {
    let (mut pipeline, lake) = (Pipeline::new().with_protocol("classic"), scratch());
    let lake = lake.path();
    let mut archivers = [(); 2].map(|()| archiver(&pipeline, lake, "200ms"));
    let landed = |archiver: &Worker| archiver.total("freshet_archive_records_total", &[]).unwrap_or(0.0);
    eventually(|| {
        let before = archivers.each_ref().map(landed);
        send_recent(&mut pipeline, 200);
        expect_each_once(&pipeline, lake);
        ensure!(archivers.iter().zip(before).all(|(archiver, before)| landed(archiver) > before));
        Ok(())
    });
    // It wakes with a batch that the other has landed meanwhile.
    send_recent(&mut pipeline, 500);
    std::thread::sleep(std::time::Duration::from_millis(100));
    archivers[0].process.signal("STOP");
    send_recent(&mut pipeline, 500);
    eventually(|| {
        ensure!(rows(lake).len() as i64 == pipeline.kafka.unread("nobody", &pipeline.sources()));
        Ok(())
    });
    archivers[0].process.signal("CONT");
    send_recent(&mut pipeline, 500);
    archivers[1].process.kill();
    send_recent(&mut pipeline, 500);
    expect_each_once(&pipeline, lake);
    pipeline.command(&["remove"]).refused(&["is running", ".archive."]);
}

#[test]
fn once_goes_on_after_a_kill_at_any_point_of_a_landing() {
    let (mut pipeline, lake, mut random) = (Pipeline::new(), scratch(), fastrand::Rng::with_seed(seed()));
    let words = ["archive", "--once", "--size", "64KiB", "--out", lake.path().to_str().unwrap()];
    let count = |folder: &str| fs::read_dir(lake.path().join(folder)).map_or(0, Iterator::count);
    for round in 0..8 {
        pipeline.send_traffic(600);
        // While it stages files, and between a commit and the moves that follow it.
        let folder = ["_staging", "_commits"][round % 2];
        let (enough, mut run) =
            (count(folder) + 1 + usize::from(round == 0), Worker::start(&words, pipeline.config.clone()));
        while count(folder) < enough && run.process.is_running() {
            std::thread::sleep(std::time::Duration::from_micros(500));
        }
        std::thread::sleep(std::time::Duration::from_micros(random.u64(..5_000)));
    }
    let mut racing = [(); 2].map(|()| Worker::start(&words, pipeline.config.clone()));
    assert!(racing.iter_mut().all(|run| run.process.wait().success()));
    expect_each_once(&pipeline, lake.path());
}

#[test]
fn stopping_lands_what_is_held_and_an_outage_of_the_registry_only_delays() {
    let (mut pipeline, lake, gate) = (Pipeline::new().with_protocol("consumer"), scratch(), Gate::start());
    pipeline.config["registry"]["url"] = json!(gate.url);
    gate.refuse(503);
    send_recent(&mut pipeline, 300);
    let archiver = archiver(&pipeline, lake.path(), "1h");
    eventually(|| {
        ensure!(archiver.total("freshet_archive_failures_total", &[])? > 0.0);
        Ok(())
    });
    gate.open();
    archiver.expect_total(300, "freshet_archive_held_records", &[]);
    assert!(rows(lake.path()).is_empty());
    archiver.stop();
    assert!(expect_each_once(&pipeline, lake.path()).iter().all(|row| row.texts["_status"] == "decoded"));
}

#[test]
fn aborted_and_deleted_records_are_left_out_and_a_topic_that_is_made_again_is_read_whole() {
    let (pipeline, lake) = (Pipeline::new(), scratch());
    let (topic, producer) =
        (pipeline.topic("custom"), pipeline.kafka.producer(&[("transactional.id", &pipeline.name)]));
    producer.0.init_transactions(PATIENCE).unwrap();
    let send = |user: &str, commits: bool| {
        producer.0.begin_transaction().unwrap();
        producer.send(BaseRecord::to(&topic).payload(&click(user).bytes()[..]));
        producer.flush();
        if commits { producer.0.commit_transaction(PATIENCE) } else { producer.0.abort_transaction(PATIENCE) }.unwrap();
    };
    let expect_users = |users: &[&str]| {
        eventually(|| {
            let ended = once(&pipeline, lake.path(), &[]);
            assert_eq!(ended.code, Some(0), "{}", ended.stderr);
            let mut found: Vec<_> = rows(lake.path()).into_iter().map(|row| row.texts["user_id"].clone()).collect();
            found.sort();
            ensure!(found == users, "{found:?}");
            Ok(ended.stderr)
        })
    };
    [("a", true), ("aborted", false), ("b", true), ("aborted", false)]
        .into_iter()
        .for_each(|(user, commits)| send(user, commits));
    expect_users(&["a", "b"]);
    for user in ["deleted", "c"] {
        pipeline.send_raw(BaseRecord::to(&topic).payload(&click(user).bytes()[..]));
    }
    pipeline.kafka.delete_records(&topic, 0, pipeline.kafka.read(&topic).last().unwrap().offset());
    assert!(expect_users(&["a", "b", "c"]).contains("deleted before they were archived"));
    pipeline.kafka.delete(&topic);
    once(&pipeline, lake.path(), &[]).refused(&[&topic, "does not exist"]);
    pipeline.kafka.create(&topic, 1, &[]);
    let fresh = pipeline.kafka.producer(&[]);
    fresh.send(BaseRecord::to(&topic).payload(&click("d").bytes()[..]));
    fresh.flush();
    expect_users(&["a", "b", "c", "d"]);
}

#[test]
fn types_without_raw_bytes_are_read_from_their_columns_and_a_new_field_of_theirs_is_refused() {
    let (mut pipeline, lake) = (Pipeline::new(), scratch());
    pipeline.send_traffic(2_000);
    once(&pipeline, lake.path(), &["--without-raw", "item_exposure,item_click"]).succeeded();
    for row in rows(lake.path()) {
        assert_eq!(row.value.is_none(), ["item_exposure", "item_click"].contains(&&*row.texts["event_type"]));
    }
    let import = ["import", lake.path().to_str().unwrap()];
    pipeline.config["kafka"]["start"] = json!("latest");
    pipeline.command(&import).succeeded();
    let _worker = pipeline.start();
    pipeline.expect_rows();
    pipeline.config["source"][0]["fields"]["position"] = json!("extra.position");
    for (kind, is_read) in [("order", true), ("item_click", false)] {
        let depth =
            json!({ "name": kind, "aggregate": "max", "value": "position", "events": [kind], "windows": ["1h"] });
        pipeline.config["view"][0]["feature"].as_array_mut().unwrap().push(depth);
        let ended = pipeline.command(&[&import[..], &["--dry-run"]].concat());
        if is_read { drop(ended.succeeded()) } else { ended.refused(&["raw bytes", "`position`"]) }
    }
}

#[test]
fn descriptors_keys_headers_and_batches_come_back_from_an_archive() {
    let (mut pipeline, lake, folder) = (Pipeline::new().counting_clicks(&["5m", "24h"]), scratch(), scratch());
    for (version, fields) in [("v1", "string kind = 1;"), ("v2", "string kind = 2;")] {
        fs::write(folder.path().join("e.proto"), format!("syntax = 'proto3'; message E {{ {fields} }}")).unwrap();
        let set = protox::compile(["e.proto"], [folder.path()]).unwrap();
        fs::write(folder.path().join(format!("{version}.pb")), set.encode_to_vec()).unwrap();
    }
    let of_kafka = json!({ "event_id": "$kafka.key", "event_type": "kind", "time": "$kafka.timestamp", "user_id": "$header.user" });
    let of_batch = json!({ "event_id": "id", "event_type": "type", "time": "at", "user_id": "$record.user" });
    pipeline.config["source"] = json!([
        { "topics": pipeline.topic("click"), "format": "json", "each": "events", "fields": of_batch },
        { "topics": pipeline.topic("custom"), "format": "protobuf", "message": "E", "descriptors": folder.path(),
          "version_header": "version", "fields": of_kafka },
    ]);
    for (version, tag, age) in [("v1", 1 << 3 | 2, 0), ("v2", 2 << 3 | 2, HOUR)] {
        let (record, topic) = (Record { time: now() - age, ..click("ann") }, pipeline.topic("custom"));
        let headers = [("version", Some(version)), ("empty", None), ("user", Some("ann"))];
        let headers =
            headers.into_iter().fold(OwnedHeaders::new(), |all, (key, value)| all.insert(Header { key, value }));
        let value = [&[tag, 10][..], b"item_click"].concat();
        pipeline.send_raw(
            BaseRecord::to(&topic)
                .key(record.id.as_bytes())
                .payload(&value[..])
                .timestamp(record.time)
                .headers(headers),
        );
        pipeline.note(&record);
    }
    let clicks = [click("bob"), click("bob")];
    let events = clicks.each_ref().map(|click| json!({ "id": click.id, "type": click.kind, "at": click.time }));
    let batch = json!({ "user": "bob", "events": events }).to_string();
    pipeline.send_raw(BaseRecord::to(&pipeline.topic("click")).payload(batch.as_bytes()));
    clicks.iter().for_each(|click| pipeline.note(click));
    once(&pipeline, lake.path(), &["--without-raw", "other"]).succeeded();
    assert_eq!(rows(lake.path()).iter().map(|row| &row.texts["user_id"]).collect::<Vec<_>>(), ["bob", "ann", "ann"]);

    fs::remove_file(folder.path().join("v1.pb")).unwrap();
    pipeline.config["kafka"]["start"] = json!("latest");
    pipeline.command(&["import", lake.path().to_str().unwrap()]).succeeded();
    let _worker = pipeline.start();
    pipeline.expect_rows();
}

#[test]
fn archivers_race_and_die_in_a_bucket_and_backfill_reads_each_record_once() {
    let (s3, mut pipeline, folder) = (S3::start(), Pipeline::new(), scratch());
    let (config, out) = (folder.path().join("freshet.toml"), folder.path().join("rows.jsonl"));
    fs::write(&config, toml::to_string(&pipeline.config).unwrap()).unwrap();
    let start = |words: &[&str]| {
        let mut command = tethered(env!("CARGO_BIN_EXE_freshet"));
        command.envs(s3.variables()).args(words).arg("--config").arg(&config);
        Process::start("freshet", command)
    };
    let once = |size| start(&["archive", "--once", "--out", "s3://lake/a b/events", "--size", size]);
    // More than one part of an upload.
    let noise = || std::iter::repeat_with(fastrand::alphanumeric).take(500_000).collect();
    pipeline.send((0..40).map(|user| Record { extra: [("noise", noise())].into(), ..click(user) }));
    assert!(once("128MiB").wait().success());
    for wait in [300, 600, 900] {
        send_recent(&mut pipeline, 2_000);
        let _killed = [once("64KiB"), once("64KiB")];
        std::thread::sleep(std::time::Duration::from_millis(wait));
    }
    assert!([once("64KiB"), once("64KiB")].iter_mut().all(|run| run.wait().success()));

    let at = now() + 1;
    let mut backfill =
        start(&["backfill", "s3://lake/a b/events", "--at", &at.to_string(), "--out", out.to_str().unwrap()]);
    assert!(backfill.wait().success());
    assert!(backfill.output().contains("(6040 rows read, 0 duplicates"), "{}", backfill.output());
    let (written, mut expected) = (fs::read_to_string(out).unwrap(), pipeline.oracles[0].rows(at));
    for mut row in written.lines().map(|line| stored_form(&serde_json::from_str(line).unwrap())) {
        let user = row.remove("user_id").unwrap();
        assert_eq!(differences(&expected.remove(&user).unwrap(), &row), [""; 0]);
    }
    assert!(expected.is_empty());
}

/// The inclusive range, or an error that has the reason why there is none.
fn read_covered_range(pipeline: &Pipeline, lake: &Path) -> anyhow::Result<(i64, i64)> {
    let plan = freshet::config::parse(&toml::to_string(&pipeline.config)?, Path::new("freshet.toml"), &|_| None)?;
    match read_coverage(&plan, &[lake.display().to_string()])? {
        ArchiveCoverage::Covered(range) => Ok((range.oldest, range.newest)),
        other => bail!("{other:?}"),
    }
}

#[test]
fn once_records_coverage_across_deleted_records_and_a_recreated_topic() {
    let (mut pipeline, lake) = (Pipeline::new(), scratch());
    let (lake, topic, first_timestamp) = (lake.path(), pipeline.topic("custom"), now() - HOUR);
    let send_click = |timestamp: i64| {
        let producer = pipeline.kafka.producer(&[]);
        producer.send(BaseRecord::to(&topic).payload(&click("ann").bytes()[..]).timestamp(timestamp));
        producer.flush();
    };
    let archive_and_get_start = |lake: &Path| {
        let before = now();
        once(&pipeline, lake, &[]).succeeded();
        let (oldest, newest) = read_covered_range(&pipeline, lake).unwrap();
        assert!((before - 1..now()).contains(&newest));
        oldest
    };
    // The first run after a gap at the end of a partition covers nothing. The second must not detect the gap again.
    let assert_coverage_restarts = || {
        let before = now();
        once(&pipeline, lake, &[]).succeeded();
        let after = now();
        assert!(read_covered_range(&pipeline, lake).unwrap_err().to_string().contains("may be missing"));
        assert!((before..=after + 1).contains(&archive_and_get_start(lake)));
    };
    send_click(first_timestamp);
    assert_eq!([archive_and_get_start(lake), archive_and_get_start(lake)], [0, 0]);

    (1..=2).for_each(|index| send_click(first_timestamp + index * 1_000));
    pipeline.kafka.delete_records(&topic, 0, 2);
    assert_eq!([archive_and_get_start(lake), archive_and_get_start(scratch().path())], [first_timestamp + 2_001; 2]);

    send_click(first_timestamp);
    pipeline.kafka.delete_records(&topic, 0, 4);
    assert_coverage_restarts();

    pipeline.kafka.delete(&topic);
    pipeline.kafka.create(&topic, 1, &[]);
    assert_coverage_restarts();
    // The topic grows past its former end offset, and is still read from offset 0.
    (0..5).for_each(|_| send_click(now()));
    assert!(once(&pipeline, lake, &[]).succeeded().starts_with("archived 5 records"));

    pipeline.send([click("bob")]);
    once(&pipeline, lake, &["--without-raw", "item_click"]).succeeded();
    read_covered_range(&pipeline, lake).unwrap();
    pipeline.config["source"][0]["fields"]["user_id"] = json!("device_id");
    assert!(read_covered_range(&pipeline, lake).unwrap_err().to_string().contains("`user_id`"));
}

#[test]
fn running_archivers_advance_coverage_while_idle_but_not_past_an_open_transaction() {
    let (mut pipeline, lake, once_lake) = (Pipeline::new(), scratch(), scratch());
    let topic = pipeline.topic("custom");
    pipeline.config["source"][0]["topics"] = json!([format!("^{}_(click|custom)$", pipeline.name)]);
    let _archivers = [(); 2].map(|()| archiver(&pipeline, lake.path(), "200ms"));
    let wait_until_covered = |pipeline: &Pipeline, time: i64| {
        eventually(|| {
            let (oldest, newest) = read_covered_range(pipeline, lake.path())?;
            ensure!(newest >= time, "the coverage ends at {newest}, expected {time}");
            Ok(oldest)
        })
    };
    assert_eq!(wait_until_covered(&pipeline, now()), 0);

    let producer = pipeline.kafka.producer(&[("transactional.id", &pipeline.name)]);
    producer.0.init_transactions(PATIENCE).unwrap();
    producer.0.begin_transaction().unwrap();
    producer.send(BaseRecord::to(&topic).payload(&click("ann").bytes()[..]));
    producer.flush();
    let appended_at = now();
    once(&pipeline, once_lake.path(), &[]).succeeded();
    assert!(read_covered_range(&pipeline, once_lake.path()).unwrap_err().to_string().contains(&format!("{topic}[0]")));
    let mut clicks_only = Pipeline::new();
    clicks_only.config["source"][0]["topics"] = json!([pipeline.topic("click")]);
    wait_until_covered(&clicks_only, appended_at + 3_000);
    assert!(read_covered_range(&pipeline, lake.path()).unwrap().1 < appended_at);

    // The commit marker is not a gap.
    producer.0.commit_transaction(PATIENCE).unwrap();
    assert_eq!(wait_until_covered(&pipeline, now()), 0);
    assert_eq!(rows(lake.path()).len(), 1);

    let deleted_at = now();
    pipeline.kafka.delete(&topic);
    pipeline.kafka.create(&topic, 1, &[]);
    assert!(wait_until_covered(&pipeline, now()) > deleted_at);
}
