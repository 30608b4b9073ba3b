//! Why a stage has lag. `docs/runbook.md` says what to do about each cause.

use serde::Serialize;

/// Of those that workers report, the one that a person should hear of first comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "&str")]
pub enum Cause {
    NoWorker,
    OutOfMemory,
    RegistryFailing,
    StoreSlow,
    JournalSlow,
    Restoring,
    Rebalancing,
    TooFewPartitions,
    HotPartition,
    TooFewWorkers,
    Uneven,
    Stalled,
    OpenTransaction,
    CatchingUp,
    Measuring,
    Healthy,
}

impl Cause {
    /// Its name, what it means, and what to do.
    fn texts(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::NoWorker => ("no_worker", "no worker is running", "Start one, or find out why they exit."),
            Self::OutOfMemory => {
                ("out_of_memory", "state has outgrown a worker's memory", "Add workers, or raise their memory.")
            }
            Self::RegistryFailing => (
                "registry_failing",
                "the schema registry is failing",
                "Mend it, or our access to it. More workers will not help.",
            ),
            Self::StoreSlow => (
                "store_slow",
                "the store is slow or down",
                "A worker's log has any error, as of a login. Else check its CPU, memory and network. More workers will not help.",
            ),
            Self::JournalSlow => (
                "journal_slow",
                "Kafka is slow to take the journal's records",
                "Check brokers, replicas and quotas. More workers will not help.",
            ),
            Self::Restoring => ("restoring", "shards are being restored", "Wait: a restart begins the restore again."),
            Self::Rebalancing => (
                "rebalancing",
                "partitions are moving between workers",
                "Wait, and look for a worker that keeps restarting.",
            ),
            Self::TooFewPartitions => (
                "too_few_partitions",
                "most partitions get more than one thread can read",
                "Add partitions, or give each worker more CPU.",
            ),
            Self::HotPartition => (
                "hot_partition",
                "a hot partition gets more than one thread can read",
                "Find the key behind it. More workers will not help.",
            ),
            Self::TooFewWorkers => {
                ("too_few_workers", "too few workers", "Add some, or see why the autoscaler has not.")
            }
            Self::Uneven => (
                "uneven",
                "some workers have more than their share",
                "The wanted count rises with their backlog; or add a worker now.",
            ),
            Self::Stalled => (
                "stalled",
                "offsets do not move, and no worker says why",
                "A killed worker is replaced within 15 s. After that, read the owner's log, and check the group's ACLs.",
            ),
            Self::OpenTransaction => (
                "open_transaction",
                "an open transaction blocks a source partition",
                "Have its producer commit or abort it; `kafka-transactions.sh find-hanging` finds one that no producer owns. More workers will not help.",
            ),
            Self::CatchingUp => ("catching_up", "the workers are catching up", ""),
            Self::Measuring => ("measuring", "the workers' rate is not known yet", ""),
            Self::Healthy => ("healthy", "the workers keep up", ""),
        }
    }

    pub fn name(self) -> &'static str {
        self.texts().0
    }

    pub fn meaning(self) -> &'static str {
        self.texts().1
    }

    pub fn advice(self) -> &'static str {
        self.texts().2
    }

    /// Whether it lies outside the pool, where another worker would meet it too.
    pub fn is_dependency(self) -> bool {
        matches!(self, Self::RegistryFailing | Self::StoreSlow | Self::JournalSlow)
    }
}

impl From<Cause> for &str {
    fn from(cause: Cause) -> Self {
        cause.name()
    }
}
