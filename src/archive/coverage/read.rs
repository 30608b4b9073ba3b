//! Computes the covered range from an archive's latest commit and the files that exist. These calls block.

use anyhow::Context;

use super::{SourceCoverage, TopicCoverage};
use crate::archive::commits::{COMMITS, Commit, parse_commit_number, path_of};
use crate::config::{Plan, Source};
use crate::feature::Span;
use crate::files::Place;
use crate::time::{Millis, format_time};

const RUN_ARCHIVER: &str = "run `freshet archive --once` on it with this config";

#[derive(Clone, Debug)]
pub enum ArchiveCoverage {
    /// The files contain every event whose time is in this inclusive range. `oldest` is 0 if the start is unbounded.
    Covered(Span),
    /// No location is the root directory of an archive.
    NotAnArchive,
    /// A sentence for the user that says why the archive covers nothing.
    Uncovered(String),
}

/// `locations` are the FILES of `import`. Call this before listing them: a later listing has every file counted here.
/// Of several archives, the result is the latest range, extended by those that overlap or adjoin it.
pub fn read_coverage(plan: &Plan, locations: &[String]) -> anyhow::Result<ArchiveCoverage> {
    let (mut ranges, mut fallback) = (Vec::new(), ArchiveCoverage::NotAnArchive);
    for location in locations {
        let root: Place = location.parse()?;
        match read_archive(plan, &root, location).with_context(|| format!("cannot read the coverage of {root}"))? {
            Some(Ok(range)) => ranges.push(range),
            Some(Err(why)) => {
                fallback = ArchiveCoverage::Uncovered(format!("the archive {root} covers nothing: {why}"))
            }
            None => {}
        }
    }
    ranges.sort_by_key(|range| range.newest);
    let merged = ranges.into_iter().rev().reduce(|mut merged, range| {
        if range.newest >= merged.oldest - 1 {
            merged.cover(range);
        }
        merged
    });
    Ok(merged.map_or(fallback, ArchiveCoverage::Covered))
}

/// `None` if `root`, which was parsed from `location`, has no commits.
fn read_archive(plan: &Plan, root: &Place, location: &str) -> anyhow::Result<Option<Result<Span, String>>> {
    if root.file()?.is_some() {
        return Ok(None);
    }
    let resolve_path = |path: &str| format!("{}/{path}", location.trim_end_matches('/')).parse::<Place>();
    let read_commit = |number: u64| {
        let path = path_of(number);
        resolve_path(path.as_ref())?.read()?.map(|bytes| Commit::parse(&path, &bytes)).transpose()
    };
    let commit_files = resolve_path(COMMITS)?.list()?;
    let Some(number) = commit_files.iter().filter_map(|(name, _)| parse_commit_number(name)).max() else {
        return Ok(None);
    };
    let mut commit = read_commit(number)?.with_context(|| format!("commit {number} was deleted while it was read"))?;
    let paths: Vec<_> = root.list()?.into_iter().map(|(path, _)| path).collect();
    if commit.files.keys().any(|staged_path| paths.binary_search(staged_path).is_ok()) {
        // The previous commit's files were all moved before this commit was created.
        let previous = read_commit(number.saturating_sub(1))?;
        let Some(mut previous) = previous.filter(|previous| previous.coverage.is_some()) else {
            return Ok(Some(Err(format!("files of commit {number} are still in `_staging`; {RUN_ARCHIVER}"))));
        };
        // Some of this commit's files may be imported too.
        if let (Some(earlier), Some(later)) = (&mut previous.coverage, commit.coverage) {
            for (name, topic) in later.sources.topics {
                let earlier_topic = earlier.sources.get_topic_mut(&name);
                topic.without_raw.iter().for_each(|rows| earlier_topic.record_rows_without_raw(rows));
            }
        }
        commit = previous;
    }
    Ok(Some(compute_range(plan, &commit, &paths)))
}

fn compute_range(plan: &Plan, commit: &Commit, paths: &[String]) -> Result<Span, String> {
    let coverage =
        commit.coverage.as_ref().ok_or_else(|| format!("its latest commit records no coverage; {RUN_ARCHIVER}"))?;
    let range = compute_source_range(plan, &coverage.sources)?;
    let counted_commits = coverage.first_commit..=commit.number;
    let files = paths.iter().filter_map(|path| commit.parse_data_path(path));
    let file_hours = files.filter(|(_, number)| counted_commits.contains(number)).map(|(hour, _)| hour);
    let complete_range = coverage.file_counts.find_complete_range(range, file_hours.collect());
    if complete_range.is_empty() {
        let (oldest, newest) = (format_time(range.oldest), format_time(range.newest));
        return Err(format!("data files are missing throughout its range, {oldest} to {newest}"));
    }
    Ok(complete_range)
}

fn compute_source_range(plan: &Plan, sources: &SourceCoverage) -> Result<Span, String> {
    let is_archived = |name: &str| sources.topics.get(name).is_some_and(|topic| topic.partition_count > 0);
    if let Some(name) = plan.source_topics().find(|name| !is_archived(name)) {
        return Err(format!("it has no coverage of the source topic `{name}`; {RUN_ARCHIVER}"));
    }
    let mut end = Millis::MAX;
    for pattern in plan.sources.iter().flat_map(|source| &source.patterns) {
        let listed_at = sources.patterns.get(pattern.as_str());
        end =
            end.min(*listed_at.ok_or_else(|| format!("it has no coverage of the topics `{pattern}`; {RUN_ARCHIVER}"))?);
    }
    let mut starts = Vec::new();
    for (name, topic) in &sources.topics {
        let Some(source) = plan.source_of(name) else { continue };
        starts.push(compute_topic_start(plan, &plan.sources[source], name, topic));
        end = end.min(topic.listed_at);
        for number in 0..topic.partition_count {
            end = end.min(*topic.ends.get(&number).ok_or_else(|| {
                format!("no archiver has reached the end of {name}[{number}] yet, which an open transaction prevents")
            })?);
        }
    }
    let (start, cause) = starts.into_iter().max().unwrap_or_default();
    if start >= end {
        return Err(format!("{cause} before {}, and it ends at {}", format_time(start), format_time(end)));
    }
    Ok(Span { oldest: start, newest: end - 1 })
}

/// Also returns the reason why the start is not earlier.
fn compute_topic_start(plan: &Plan, source: &Source, name: &str, topic: &TopicCoverage) -> (Millis, String) {
    let incompatible_rows = topic.without_raw.iter().filter_map(|rows| {
        let input = rows.find_missing_input(plan, source)?;
        Some((rows.max_time.saturating_add(1), format!("`--without-raw` rows of `{name}` cannot supply {input}")))
    });
    incompatible_rows.fold((topic.start.max(0), format!("records of `{name}` may be missing")), Ord::max)
}
