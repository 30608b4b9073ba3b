//! Reports what the input files lack: event types that never occur, and history for the start of a window.

use std::collections::BTreeSet;

use hashbrown::HashSet;

use crate::config::suggestion;
use crate::feature::{View, Window};
use crate::time::{Millis, TIME_BITS, format_time};

/// Limits on the event type names that are retained for suggestions.
const MAX_OBSERVED_TYPES: usize = 1024;
const MAX_TYPE_NAME_BYTES: usize = 256;

/// Summarizes every valid event, including those that are sampled out, expired or in another `--part`.
#[derive(Clone, Debug, Default)]
pub struct InputCoverage {
    oldest_event_time: Option<Millis>,
    /// The types named in the view's `events` that have not occurred.
    missing_types: Vec<String>,
    /// Only updated while `missing_types` is not empty.
    observed_types: HashSet<Box<[u8]>>,
}

impl InputCoverage {
    pub fn new(view: &View) -> Self {
        let missing_types = view.kinds.iter().filter_map(|kind| kind.event_type.clone()).collect();
        Self { missing_types, ..Self::default() }
    }

    #[inline(always)]
    pub fn record_event(&mut self, event_type: &[u8], time: Millis) {
        self.oldest_event_time = Some(self.oldest_event_time.map_or(time, |oldest| oldest.min(time)));
        if !self.missing_types.is_empty() && !self.observed_types.contains(event_type) {
            self.record_new_type(event_type);
        }
    }

    #[cold]
    fn record_new_type(&mut self, event_type: &[u8]) {
        self.missing_types.retain(|missing_type| missing_type.as_bytes() != event_type);
        if self.observed_types.len() < MAX_OBSERVED_TYPES && event_type.len() <= MAX_TYPE_NAME_BYTES {
            self.observed_types.insert(event_type.into());
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.oldest_event_time = self.oldest_event_time.into_iter().chain(other.oldest_event_time).min();
        self.missing_types.retain(|missing_type| other.missing_types.contains(missing_type));
        self.observed_types.extend(other.observed_types);
    }

    /// Returns one warning per missing type. `is_filtered` is true if a source's `where` or `--exclude` may have
    /// dropped events before they were recorded.
    pub fn format_warnings(&self, is_filtered: bool) -> Vec<String> {
        // Control characters from the input must not reach the terminal.
        let sanitize_name = |name| String::from_utf8_lossy(name).replace(char::is_control, "\u{fffd}");
        let observed_types: BTreeSet<_> = self.observed_types.iter().map(|name| sanitize_name(name)).collect();
        let qualifier = if is_filtered { " after the source's `where` and --exclude" } else { "" };
        let format_warning = |name: &String| {
            let hint = suggestion(name, observed_types.iter().map(String::as_str));
            format!("warning: event type `{name}` in `events` never occurs in the files{qualifier}: {hint}")
        };
        self.missing_types.iter().map(format_warning).collect()
    }
}

/// Counts the output rows in which a column's window starts before the oldest event.
#[derive(Clone, Debug, Default)]
pub struct IncompleteRowCounter {
    oldest_event_time: Millis,
    /// Sorted by `complete_from`, latest first.
    groups: Vec<ColumnGroup>,
}

#[derive(Clone, Debug)]
struct ColumnGroup {
    /// The earliest evaluation time at which these columns' windows start at or after the oldest event.
    complete_from: Millis,
    column_names: Vec<String>,
    incomplete_row_count: u64,
}

impl IncompleteRowCounter {
    pub fn new(view: &View, coverage: &InputCoverage) -> Self {
        let Some(oldest_event_time) = coverage.oldest_event_time else { return Self::default() };
        let mut complete_times: Vec<_> =
            view.columns.iter().map(|column| find_first_complete_time(&column.window, oldest_event_time)).collect();
        for formula in &view.formulas {
            complete_times.push(formula.sql.reads.iter().map(|cell| complete_times[*cell]).max().unwrap_or(0));
        }
        let mut groups = Vec::<ColumnGroup>::new();
        for (name, complete_from) in view.cell_names().zip(complete_times) {
            match groups.iter_mut().find(|group| group.complete_from == complete_from) {
                Some(group) => group.column_names.push(name.into()),
                None => {
                    groups.push(ColumnGroup { complete_from, column_names: vec![name.into()], incomplete_row_count: 0 })
                }
            }
        }
        groups.sort_by_key(|group| std::cmp::Reverse(group.complete_from));
        Self { oldest_event_time, groups }
    }

    #[inline]
    pub fn record_row(&mut self, evaluation_time: Millis) {
        for group in self.groups.iter_mut().take_while(|group| evaluation_time < group.complete_from) {
            group.incomplete_row_count += 1;
        }
    }

    /// `other` must be a clone of the same counter.
    pub fn merge(&mut self, other: &Self) {
        for (group, other_group) in self.groups.iter_mut().zip(&other.groups) {
            group.incomplete_row_count += other_group.incomplete_row_count;
        }
    }

    /// Returns one warning per group of columns. `delay` converts an evaluation time back to a label's `time`.
    pub fn format_warnings(&self, total_row_count: u64, delay: Millis) -> Vec<String> {
        let format_warning = |group: &ColumnGroup| {
            format!(
                "warning: in {} of {total_row_count} rows, the window of `{}` starts before the oldest event ({}), so \
                 events may be missing: add older files, or use times from {}",
                group.incomplete_row_count,
                group.column_names.join("`, `"),
                format_time(self.oldest_event_time),
                format_time(group.complete_from.saturating_add(delay)),
            )
        };
        self.groups.iter().filter(|group| group.incomplete_row_count > 0).map(format_warning).collect()
    }
}

/// Binary search over the supported time range. [`Window::start`] is monotonic.
fn find_first_complete_time(window: &Window, oldest_event_time: Millis) -> Millis {
    let (mut low, mut high): (Millis, Millis) = (0, 1 << TIME_BITS);
    while low < high {
        let middle = low.midpoint(high);
        if window.start(middle) < oldest_event_time {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    low
}
