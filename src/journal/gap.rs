//! Why the journal lacks events, and which columns are withheld as a result.

use serde::{Deserialize, Serialize};

use crate::time::{Millis, format_time};

/// Why the journal lacks the events of a time range. A later variant is harder to repair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GapCause {
    /// A writer read the events under definitions that dropped them, or that gave them another meaning.
    OtherDefinitions,
    /// Ingest began after the first record of a source partition, because of `start` or an offset reset.
    SourceSkipped,
    /// The journal was truncated, corrupted, or cut by retention.
    JournalLoss,
    /// Source records were deleted or corrupted before ingest read them.
    SourceLoss,
    /// A source topic was recreated or truncated.
    SourceReset,
}

impl GapCause {
    /// The name in JSON and in metric labels.
    pub fn name(self) -> &'static str {
        match self {
            Self::OtherDefinitions => "other_definitions",
            Self::SourceSkipped => "source_skipped",
            Self::JournalLoss => "journal_loss",
            Self::SourceLoss => "source_loss",
            Self::SourceReset => "source_reset",
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::OtherDefinitions => "workers with other definitions did not keep the events",
            Self::SourceSkipped => "`start` or an offset reset skipped source records",
            Self::JournalLoss => "the journal lost records",
            Self::SourceLoss => "source records were deleted or corrupted before they were read",
            Self::SourceReset => "a source topic was recreated or truncated",
        }
    }

    /// Whether the source topics may still contain the missing events.
    pub fn is_reprocessable(self) -> bool {
        self < Self::SourceLoss
    }

    /// The commands that end the withholding.
    pub fn hint(self) -> &'static str {
        if self.is_reprocessable() {
            "run `freshet reprocess`; for times that the source topics no longer have, run `freshet import FILES --coverage \
             FROM..TO`, or `freshet import --complete` to serve partial windows"
        } else {
            "run `freshet import FILES --coverage FROM..TO` to load the history, or `freshet import --complete` to \
             serve partial windows"
        }
    }
}

/// The columns of one view that are withheld for the same cause until the same time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WithheldColumns {
    pub view: String,
    pub columns: Vec<String>,
    pub cause: GapCause,
    /// No event after this epoch ms is missing.
    pub gap_end: Millis,
    /// The epoch ms from which the columns are served, unless more events go missing.
    pub until: Millis,
}

impl std::fmt::Display for WithheldColumns {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (view, columns, until) = (&self.view, self.columns.join(", "), format_time(self.until));
        let (description, gap_end, hint) = (self.cause.description(), format_time(self.gap_end), self.cause.hint());
        write!(
            formatter,
            "view {view}: {columns}: withheld until {until}, because {description}, up to {gap_end}: {hint}"
        )
    }
}
