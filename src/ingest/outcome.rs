//! What became of a record. The counts add up to the records read.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Kept,
    SampledOut,
    Ignored,
    Expired,
    Tombstone,
    DeadLetter,
}

impl Outcome {
    /// As the metrics' labels, in the order of the variants.
    pub const NAMES: [&str; 6] = ["kept", "sampled_out", "ignored", "expired", "tombstone", "dead_letter"];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// By [`Outcome`].
    pub outcomes: [u64; 6],
    pub skewed: u64,
}

impl Tally {
    pub fn records(&self) -> u64 {
        self.outcomes.iter().sum()
    }

    pub fn include(&mut self, other: &Self) {
        self.outcomes.iter_mut().zip(other.outcomes).for_each(|(count, more)| *count += more);
        self.skewed += other.skewed;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    NotFramed,
    UnknownSchema,
    UnreadableSchema,
    Malformed,
    MissingField,
    BadTime,
    FutureTime,
    NoKey,
    TooLarge,
}

impl Reason {
    pub const ALL: [Self; 9] = [
        Self::NotFramed,
        Self::UnknownSchema,
        Self::UnreadableSchema,
        Self::Malformed,
        Self::MissingField,
        Self::BadTime,
        Self::FutureTime,
        Self::NoKey,
        Self::TooLarge,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::NotFramed => "not_framed",
            Self::UnknownSchema => "unknown_schema",
            Self::UnreadableSchema => "unreadable_schema",
            Self::Malformed => "malformed",
            Self::MissingField => "missing_field",
            Self::BadTime => "bad_time",
            Self::FutureTime => "future_time",
            Self::NoKey => "no_key",
            Self::TooLarge => "too_large",
        }
    }

    #[cold]
    pub fn because(self, detail: impl Into<String>) -> Box<Rejection> {
        Box::new(Rejection { reason: self, detail: detail.into() })
    }
}

/// Why a record is a dead letter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub reason: Reason,
    pub detail: String,
}
