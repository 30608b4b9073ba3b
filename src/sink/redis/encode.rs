//! From a request to calls of the script in `write.lua`.

use std::sync::{Arc, LazyLock};

use redis::{Cmd, Script};

use super::feast::{FeastHashes, withheld_key};
use super::packer::{Packer, SET};
use super::plain::PlainHashes;
use crate::config::{Feast, Plan};
use crate::feature::{NO_ROW, View};
use crate::port::{Body, Change, Request, Rows};
use crate::sink::feast::Layout;
use crate::sink::stamp::{self, version_text};
use crate::time::Millis;

pub(super) const SOURCE: &str = include_str!("write.lua");
static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(SOURCE));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fencing {
    /// One call for a request, refused as a whole if a later owner has written any row of the shard.
    PerShard,
    /// One call for each row, since a Cluster's script may touch only one slot.
    PerRow,
}

/// How one view's rows lie in hashes.
pub(super) trait Hashes: Send {
    /// Starts a request, whose stamp is given as far as the digest.
    fn begin(&mut self, as_of: Millis, stamp: &[u8]);
    /// Packs each change, and then the name of the stamp's field unless that is `_v`.
    fn pack(&mut self, rows: &Rows, changes: &[Change], packed: &mut Packer);
    /// Replaces `out` with the name of the row's hash, if it has one. A row without one was packed to do nothing.
    fn key(&self, out: &mut Vec<u8>, rows: &Rows, change: &Change) -> bool;
}

pub(super) fn progress_key(prefix: &str) -> String {
    format!("{prefix}:_progress")
}

/// A Feast project has a fence of its own: another sink on the same server would seem to have overtaken it.
pub(super) fn fence_key(prefix: &str, project: Option<&str>, fencing: Fencing) -> String {
    let fence = format!("{prefix}:_fence{}", project.map(|project| format!(":{project}")).unwrap_or_default());
    match fencing {
        Fencing::PerShard => fence,
        // The braces put it in the slot of the progress hash.
        Fencing::PerRow => format!("{fence}{{{}}}", progress_key(prefix)),
    }
}

pub struct Encoder {
    progress: String,
    fence: String,
    cluster_fence: String,
    /// By view, and last for those that were removed. `None` for a view that this sink does not take.
    hashes: Vec<Option<Box<dyn Hashes>>>,
    packed: Packer,
    text: Vec<u8>,
}

impl Encoder {
    pub fn new(plan: &Plan, views: &[usize], prefix: &str) -> Self {
        let mut encoder =
            Self::of(plan, views, prefix, None, |view| Box::new(PlainHashes::new(view.cell_names(), prefix)));
        encoder.hashes[plan.views.len()] = Some(Box::new(PlainHashes::new(std::iter::empty(), prefix)));
        encoder
    }

    pub fn for_feast(plan: &Plan, views: &[usize], prefix: &str, feast: &Feast) -> Self {
        Self::of(plan, views, prefix, Some(&feast.project), |view| {
            Box::new(FeastHashes::new(view, Layout::new(plan, view, feast), withheld_key(prefix, &feast.project)))
        })
    }

    fn of(
        plan: &Plan,
        views: &[usize],
        prefix: &str,
        project: Option<&str>,
        hashes: impl Fn(&Arc<View>) -> Box<dyn Hashes>,
    ) -> Self {
        let hashes = plan.views.iter().enumerate().map(|(index, view)| views.contains(&index).then(|| hashes(view)));
        Self {
            progress: progress_key(prefix),
            fence: fence_key(prefix, project, Fencing::PerShard),
            cluster_fence: fence_key(prefix, project, Fencing::PerRow),
            hashes: hashes.chain([None]).collect(),
            packed: Packer::default(),
            text: Vec::new(),
        }
    }

    /// Gives each command with the index of the first change that it covers.
    pub fn encode(&mut self, request: &Request, fencing: Fencing, mut send: impl FnMut(Cmd, u32)) {
        let version = version_text(request.version);
        let rows = match &request.body {
            Body::Rows(rows) => rows,
            Body::Progress(through) => return send(self.progress(request, &version, *through, fencing), 0),
        };
        // Even a request with nothing for this sink is a link in the chain of versions.
        let mut changes = &[][..];
        let index = self.index_of(rows);
        if let Some(hashes) = &mut self.hashes[index] {
            stamp::begin(&mut self.text, request, &version);
            hashes.begin(request.as_of, &self.text);
            changes = &rows.changes;
        }
        match fencing {
            Fencing::PerShard => {
                let mut command = self.rows(rows, changes, 1);
                command.arg(&self.fence).arg(&version).arg(self.packed.bytes());
                command.arg(request.shard).arg(request.follows.map(version_text));
                send(command, 0);
            }
            Fencing::PerRow => {
                for (change, index) in changes.chunks(1).zip(0..) {
                    let mut command = self.rows(rows, change, 0);
                    command.arg(&version).arg(self.packed.bytes());
                    send(command, index);
                }
            }
        }
    }

    fn index_of(&self, rows: &Rows) -> usize {
        rows.index.min(self.hashes.len() - 1)
    }

    /// The command as far as the rows' keys. Their values are left in `packed`.
    fn rows(&mut self, rows: &Rows, changes: &[Change], more_keys: usize) -> Cmd {
        self.packed.restart();
        self.packed.list(changes.len());
        let index = self.index_of(rows);
        let hashes = &mut self.hashes[index];
        if let Some(hashes) = hashes {
            hashes.pack(rows, changes, &mut self.packed);
        }
        let mut command = Cmd::with_capacity(changes.len() + 8, self.packed.bytes().len() + 64 * changes.len() + 192);
        command.arg("EVALSHA").arg(SCRIPT.get_hash()).arg(changes.len() + more_keys);
        for change in changes {
            let has_key = hashes.as_ref().is_some_and(|hashes| hashes.key(&mut self.text, rows, change));
            // A row that does nothing still holds its place among the keys.
            command.arg(if has_key { &self.text } else { self.fence.as_bytes() });
        }
        command
    }

    fn progress(&mut self, request: &Request, version: &str, through: Option<i64>, fencing: Fencing) -> Cmd {
        let (fence, follows) = match fencing {
            Fencing::PerShard => (&self.fence, request.follows),
            // Rows do not pass this fence, so there is no chain.
            Fencing::PerRow => (&self.cluster_fence, None),
        };
        self.packed.restart();
        self.packed.list(1);
        self.packed.head(SET, NO_ROW, None, through.iter().len(), 0);
        for number in through.into_iter().flat_map(|through| [request.shard.into(), through]) {
            self.packed.text(itoa::Buffer::new().format(number).as_bytes());
        }
        let mut command = redis::cmd("EVALSHA");
        command.arg(SCRIPT.get_hash()).arg(2).arg(&self.progress).arg(fence).arg(version).arg(self.packed.bytes());
        command.arg(request.shard).arg(follows.map(version_text));
        command
    }
}
