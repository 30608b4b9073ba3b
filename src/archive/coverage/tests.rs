//! Commits to a local directory, and reads the coverage back.

use std::fs;
use std::path::{Path, PathBuf};

use super::*;
use crate::archive::commits::{Advance, Commits, path_of};
use crate::clock::now;
use crate::config::{self, Plan};
use crate::feature::Span;
use crate::files::Place;
use crate::port::Partition;
use crate::time::HOUR;

const CONFIG: &str = r#"
name = "test"
kafka = { brokers = "localhost:9092" }
sink = [{ type = "redis", url = "redis://localhost:6379" }]
[[source]]
topics = ["events"]
format = "json"
aliases = { tap = "click" }
fields = { event_id = "id", event_type = "type", time = "at", user_id = "user", price = "price", page = "page" }
[[view]]
name = "user"
key = "user_id"
feature = [{ name = "spend", aggregate = "sum", value = "price", events = ["order"], windows = ["1h"] }]
"#;

fn parse_plan(text: &str) -> Plan {
    config::parse(text, Path::new("freshet.toml"), &|_| None).unwrap()
}

/// Lists `events` at `time_ms`, and reports on some of its partitions.
fn build_update(partition_count: i32, reported_partitions: &[i32], time_ms: Millis) -> SourceCoverage {
    let mut update = SourceCoverage::default();
    let topic = update.get_topic_mut("events");
    topic.record_partition_count(partition_count, time_ms);
    reported_partitions.iter().for_each(|number| topic.record_end(*number, time_ms));
    update
}

fn build_rows_without_raw(config: &str, event_type: &str, max_time: Millis) -> RowsWithoutRaw {
    let plan = parse_plan(config);
    RowsWithoutRaw {
        mapping: FieldMapping::new(&plan, &plan.sources[0]),
        event_types: [event_type.into()].into(),
        max_time,
    }
}

struct TestArchive(tempfile::TempDir);

impl TestArchive {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Returns the staging path and final path of a file for each of `hour_indexes`.
    fn commit_update(&self, update: &SourceCoverage, hour_indexes: &[i64]) -> Vec<(PathBuf, PathBuf)> {
        let root = self.0.path();
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let number = runtime.block_on(async {
            let mut commits = Commits::open(Place::from(root.to_owned()).store().unwrap()).await.unwrap();
            let (partition, mut files) = (Partition { topic: "events".into(), number: 0 }, Vec::new());
            let from = commits.position(&partition);
            for index in hour_indexes {
                files.push(commits.stage((&partition, from), index * HOUR, vec!["rows".into()]).await.unwrap());
            }
            let advances = [(partition.clone(), Advance { from, to: from.next.unwrap_or(0) + 1 })].into();
            assert!(commits.land(&advances, &files, update).await.unwrap());
            commits.position(&partition).commit
        });
        let files: BTreeMap<String, String> = serde_json::from_value(self.read_commit(number)["files"].take()).unwrap();
        let mut paths: Vec<_> = files.iter().map(|(staged, moved)| (root.join(staged), root.join(moved))).collect();
        paths.sort_by(|left, right| left.1.cmp(&right.1));
        paths
    }

    fn get_commit_path(&self, number: u64) -> PathBuf {
        self.0.path().join(path_of(number).as_ref())
    }

    fn read_commit(&self, number: u64) -> serde_json::Value {
        serde_json::from_slice(&fs::read(self.get_commit_path(number)).unwrap()).unwrap()
    }

    fn get_location(&self) -> String {
        self.0.path().display().to_string()
    }

    fn read_range(&self, config: &str) -> Result<(Millis, Millis), String> {
        match read_coverage(&parse_plan(config), &[self.get_location()]).unwrap() {
            ArchiveCoverage::Covered(range) => Ok((range.oldest, range.newest)),
            ArchiveCoverage::Uncovered(reason) => Err(reason),
            ArchiveCoverage::NotAnArchive => panic!("expected an archive"),
        }
    }

    #[track_caller]
    fn assert_uncovered(&self, config: &str, expected_text: &str) {
        let reason = self.read_range(config).unwrap_err();
        assert!(reason.contains(expected_text), "{reason}");
    }
}

#[test]
fn range_ends_at_the_slowest_partition_and_requires_every_partition() {
    let archive = TestArchive::new();
    archive.commit_update(&build_update(2, &[0], 100), &[]);
    archive.assert_uncovered(CONFIG, "events[1]");
    archive.commit_update(&build_update(2, &[1], 200), &[]);
    assert_eq!(archive.read_range(CONFIG), Ok((0, 99)));
    archive.commit_update(&build_update(3, &[0, 1], 300), &[]);
    archive.assert_uncovered(CONFIG, "events[2]");
    // An older partition count is not a deletion.
    archive.commit_update(&build_update(2, &[], 250), &[]);
    archive.commit_update(&build_update(3, &[2], 400), &[]);
    assert_eq!(archive.read_range(CONFIG), Ok((0, 299)));
}

#[test]
fn range_requires_every_topic_and_pattern_and_restarts_after_a_topic_deletion() {
    let (archive, pattern_config) = (TestArchive::new(), CONFIG.replace(r#"["events"]"#, r#"["^ev.*"]"#));
    archive.commit_update(&build_update(1, &[0], 100), &[]);
    archive.assert_uncovered(&CONFIG.replace(r#"["events"]"#, r#"["events", "orders"]"#), "`orders`");
    archive.assert_uncovered(&pattern_config, "`^ev.*`");
    archive.commit_update(&build_update(0, &[], 200), &[]);
    archive.assert_uncovered(CONFIG, "`events`");
    archive
        .commit_update(&SourceCoverage { patterns: [("^ev.*".into(), 300)].into(), ..build_update(0, &[], 350) }, &[]);
    assert_eq!(archive.read_range(&pattern_config), Ok((201, 299)));
    archive.commit_update(&build_update(1, &[0], 400), &[]);
    archive.commit_update(&build_update(1, &[0], 500), &[]);
    assert_eq!(archive.read_range(CONFIG), Ok((401, 499)));
}

#[test]
fn only_archive_roots_have_coverage_and_adjoining_ranges_merge() {
    let (plan, older, newer) = (parse_plan(CONFIG), TestArchive::new(), TestArchive::new());
    let (_, file) = older.commit_update(&build_update(1, &[0], 100), &[0]).remove(0);
    for path in [&file, file.parent().unwrap(), &file.with_file_name("absent")] {
        let coverage = read_coverage(&plan, &[path.display().to_string()]).unwrap();
        assert!(matches!(coverage, ArchiveCoverage::NotAnArchive), "{path:?}: {coverage:?}");
    }
    for (gap_time, expected_oldest) in [(99, 0), (100, 101)] {
        let mut update = build_update(1, &[0], 200);
        update.get_topic_mut("events").record_gap(gap_time);
        newer.commit_update(&update, &[]);
        let coverage = read_coverage(&plan, &[newer.get_location(), older.get_location() + "/"]).unwrap();
        assert!(
            matches!(coverage, ArchiveCoverage::Covered(Span { oldest, newest: 199 }) if oldest == expected_oldest)
        );
    }
}

#[test]
fn deleted_files_shrink_the_range() {
    let archive = TestArchive::new();
    let first_files = archive.commit_update(&build_update(1, &[0], 4 * HOUR), &[0, 1, 2, 3]);
    let second_files = archive.commit_update(&build_update(1, &[0], 5 * HOUR), &[2, 4]);
    assert_eq!(archive.read_range(CONFIG), Ok((0, 5 * HOUR - 1)));
    for ((_, path), expected) in [(&first_files[0], (1, 5)), (&second_files[0], (3, 5)), (&second_files[1], (3, 4))] {
        fs::remove_file(path).unwrap();
        assert_eq!(archive.read_range(CONFIG), Ok((expected.0 * HOUR, expected.1 * HOUR - 1)));
    }
    [1, 3].iter().for_each(|index| fs::remove_file(&first_files[*index].1).unwrap());
    archive.assert_uncovered(CONFIG, "data files are missing");
}

#[test]
fn files_of_a_concurrent_commit_do_not_replace_deleted_files() {
    let archive = TestArchive::new();
    let files = archive.commit_update(&build_update(1, &[0], 2 * HOUR), &[0, 1]);
    archive.commit_update(&build_update(1, &[0], 3 * HOUR), &[0]);
    fs::remove_file(archive.get_commit_path(2)).unwrap();
    fs::remove_file(&files[0].1).unwrap();
    assert_eq!(archive.read_range(CONFIG), Ok((HOUR, 2 * HOUR - 1)));
}

#[test]
fn staged_files_limit_the_range_to_the_previous_commit() {
    let archive = TestArchive::new();
    archive.commit_update(&build_update(1, &[0], 2 * HOUR), &[0, 1]);
    let (staged_path, final_path) = archive.commit_update(&build_update(1, &[0], 3 * HOUR), &[0, 2]).remove(0);
    fs::rename(final_path, staged_path).unwrap();
    assert_eq!(archive.read_range(CONFIG), Ok((0, 2 * HOUR - 1)));
    fs::remove_file(archive.get_commit_path(1)).unwrap();
    archive.assert_uncovered(CONFIG, "`_staging`");
}

#[test]
fn file_counts_are_bounded_and_detect_a_deletion_at_any_age() {
    let (hours, mut counts): (Vec<_>, _) = ((0..9_000).map(|index| index * HOUR).collect(), FileCounts::default());
    hours.chunks(24).for_each(|day| counts.add_files(day.iter().copied()));
    assert!(serde_json::to_string(&counts).unwrap().len() < 16 << 10);
    let range = Span { oldest: 0, newest: 9_000 * HOUR - 1 };
    assert_eq!(counts.find_complete_range(range, hours.clone()).oldest, 0);
    for index in [0, 4_000, 8_280, 8_990] {
        let mut remaining_hours = hours.clone();
        let gap_end = remaining_hours.remove(index) + HOUR;
        let excess = counts.find_complete_range(range, remaining_hours).oldest - gap_end;
        assert!((0..=(range.newest - gap_end) / 10).contains(&excess), "hour {index}: {excess} ms");
    }
}

#[test]
fn coverage_starts_when_a_commit_without_coverage_is_continued() {
    let archive = TestArchive::new();
    let files = archive.commit_update(&build_update(1, &[0], HOUR), &[now().wall / HOUR]);
    let mut commit = archive.read_commit(1);
    commit.as_object_mut().unwrap().remove("coverage").unwrap();
    fs::write(archive.get_commit_path(1), commit.to_string()).unwrap();
    archive.assert_uncovered(CONFIG, "records no coverage");
    let before = now().wall;
    archive.commit_update(&build_update(1, &[0], before + 3 * HOUR), &[before / HOUR]);
    let (oldest, newest) = archive.read_range(CONFIG).unwrap();
    assert!((before + 1..=now().wall + 1).contains(&oldest));
    fs::remove_file(&files[0].1).unwrap();
    assert_eq!(archive.read_range(CONFIG), Ok((oldest, newest)));
}

#[test]
fn rows_without_raw_count_only_if_their_columns_match_the_plan() {
    let (archive, mut update) = (TestArchive::new(), build_update(1, &[0], 200));
    update.get_topic_mut("events").record_rows_without_raw(&build_rows_without_raw(CONFIG, "order", 100));
    archive.commit_update(&update, &[]);
    for (replacements, expected_oldest) in [
        (&[][..], 0),
        (&[(r#"page = "page""#, r#"page = "screen""#)], 0),
        (&[(r#"tap = "click""#, r#"tap = "click", buy = "order""#)], 0),
        (&[(r#"price = "price""#, r#"price = "total""#), (r#"["order"]"#, r#"["refund"]"#)], 0),
        (&[(r#"price = "price""#, r#"price = "total""#)], 101),
        (&[(r#"user_id = "user""#, r#"user_id = ["user", "device"]"#)], 101),
        (&[(r#"page = "page""#, r#"tax = "tax""#), (r#"value = "price""#, r#"value = "tax""#)], 101),
        (&[(r#"tap = "click""#, r#"tap = "order""#)], 101),
        (&[("format =", "timezone = 'Asia/Shanghai'\nformat =")], 101),
        (&[("format =", "each = 'items'\nformat =")], 101),
    ] {
        let config = replacements.iter().fold(CONFIG.to_owned(), |config, (from, to)| config.replace(from, to));
        assert_eq!(archive.read_range(&config), Ok((expected_oldest, 199)), "{replacements:?}");
    }
}

#[test]
fn evicted_field_mapping_becomes_a_gap() {
    let mut topic = TopicCoverage::default();
    for index in 1..=MAX_FIELD_MAPPINGS as i64 + 1 {
        let config = CONFIG.replace(r#"page = "page""#, &format!("page = 'page{index}'"));
        topic.record_rows_without_raw(&build_rows_without_raw(&config, "order", 100 * index));
    }
    assert_eq!((topic.start, topic.without_raw.len()), (101, MAX_FIELD_MAPPINGS));
}
