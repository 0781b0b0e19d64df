//! One DNS tree (EIP-1459): reads its TXT records, and decides when to walk it again.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::time::Duration;

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use waku_proto::NodeRecord;
use waku_proto::enrtree::{Entry, EntryHash, Root, TreeUrl};

use super::Demand;
use super::walk::{Depth, LookupIds, Target, Walk};
use crate::backoff::Backoff;
use crate::boundary::ErrandId;
use crate::context::Context;
use crate::notification::{Notification, Warning};
use crate::peer_info::Origin;
use crate::peers::book::Source;
use crate::peers::locality::Subnet;
use crate::peers::timing::BackoffRange;
use crate::time::Instant;

/// While peers are needed urgently, these are the waits after a walk that failed at or near the
/// root. Trying that again costs little.
const CHEAP_FAILURE_WAITS: BackoffRange = BackoffRange::from_secs(1, 30);
/// The same after a walk that read much of the tree and still gave no peer.
const COSTLY_FAILURE_WAITS: BackoffRange = BackoffRange::from_secs(1, 600);
/// The same after a walk that gave peers. Another will probably give the same ones.
const SUCCESS_WAITS: BackoffRange = BackoffRange::from_secs(30, 600);
/// The wait while no peer is needed urgently. Such a walk costs one lookup unless the tree has
/// changed.
const ROUTINE_WAIT: Duration = Duration::from_secs(1800);

/// Who has told us of a tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum NamedBy {
    /// The user has named it, and so vouches for any private address in it.
    User,
    /// A preset has named it, or another tree links to it.
    Others,
}

/// What a leaf of a tree holds.
#[derive(Debug)]
pub(super) enum Leaf {
    /// The record of a node.
    Record(NodeRecord),
    /// The URL of another tree.
    Link(TreeUrl),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Tree {
    url: TreeUrl,
    named_by: NamedBy,
    /// The highest sequence number that its root has had in this run.
    sequence: Option<u64>,
    /// The walk that is under way.
    walk: Option<Walk>,
    /// When the next walk is due if peers are needed urgently.
    next_urgent_walk: Instant,
    /// When the next walk is due otherwise.
    next_routine_walk: Instant,
    backoff: Backoff,
    /// Why the last walk gave no peer, if it gave none.
    last_failure: Option<String>,
}

/// Deciding when to walk.
impl Tree {
    /// The first walk of a new tree is due at once.
    pub(super) fn new(url: TreeUrl, named_by: NamedBy) -> Self {
        Self {
            url,
            named_by,
            sequence: None,
            walk: None,
            next_urgent_walk: Instant::ZERO,
            next_routine_walk: Instant::ZERO,
            backoff: Backoff::default(),
            last_failure: None,
        }
    }

    pub(super) fn url(&self) -> &TreeUrl {
        &self.url
    }

    pub(super) fn is_walking(&self) -> bool {
        self.walk.is_some()
    }

    /// Starts, continues or ends a walk, as is due. Returns when it must be driven again.
    pub(super) fn drive(
        &mut self,
        cx: &mut Context,
        ids: &mut LookupIds,
        demand: Demand,
    ) -> Instant {
        if self.walk.is_none() && self.next_walk(demand) <= cx.now.mono {
            let needs_records = demand == Demand::Urgent || self.last_failure.is_some();
            let depth = if needs_records { Depth::Full } else { Depth::OnlyIfChanged };
            self.walk = Some(Walk::new(depth));
        }
        if let Some(walk) = &mut self.walk {
            if let Some(deadline) = walk.drive(cx, ids, &self.url) {
                return deadline;
            }
            self.finish_walk(cx, demand);
        }
        self.next_walk(demand)
    }

    fn next_walk(&self, demand: Demand) -> Instant {
        match demand {
            Demand::Urgent => self.next_urgent_walk,
            Demand::Spare | Demand::Satisfied => self.next_routine_walk,
        }
    }

    /// Schedules the next walk, and warns of a failure unless the last walk failed in the same way.
    fn finish_walk(&mut self, cx: &mut Context, demand: Demand) {
        let Some(walk) = self.walk.take() else { return };
        let failure = walk.failure();

        let went_like_the_last = failure.is_some() == self.last_failure.is_some();
        if demand != Demand::Urgent || !went_like_the_last {
            self.backoff.reset();
        }
        let waits = match failure {
            Some(_) if walk.was_cheap() => CHEAP_FAILURE_WAITS,
            Some(_) => COSTLY_FAILURE_WAITS,
            None => SUCCESS_WAITS,
        };
        self.next_urgent_walk = cx.now.mono + waits.next_wait(&mut self.backoff, &mut cx.rng);
        self.next_routine_walk = cx.now.mono + ROUTINE_WAIT;

        if failure != self.last_failure
            && let Some(reason) = failure.clone()
        {
            let domain = self.url.domain().into();
            cx.notify(Notification::Warning(Warning::BadTree { domain, reason }));
        }
        self.last_failure = failure;
    }

    /// If the last walk failed, lets the next start as soon as peers are needed urgently.
    pub(super) fn retry_now(&mut self) {
        if self.last_failure.is_some() {
            self.next_urgent_walk = Instant::ZERO;
        }
    }

    /// Gives up the walk under way, and makes a new one due.
    pub(super) fn restart(&mut self, cx: &mut Context) {
        if let Some(walk) = self.walk.take() {
            walk.abandon(cx);
        }
        self.next_urgent_walk = Instant::ZERO;
        self.next_routine_walk = Instant::ZERO;
        self.backoff.reset();
    }
}

/// Reading TXT records.
impl Tree {
    /// Whether the lookup with this id is one of this tree's, and is still under way.
    pub(super) fn awaits(&self, lookup: ErrandId) -> bool {
        self.walk.as_ref().is_some_and(|walk| walk.awaits(lookup))
    }

    /// Reads the result of a lookup. If that is a leaf, returns what it holds.
    pub(super) fn handle_resolved(
        &mut self,
        rng: &mut Rng,
        lookup: ErrandId,
        texts: Result<Vec<String>, String>,
    ) -> Option<Leaf> {
        let walk = self.walk.as_mut()?;
        let target = walk.finish_lookup(lookup)?;
        let result = texts.and_then(|texts| match target {
            Target::Root => {
                self.sequence = Some(read_root(walk, &self.url, self.sequence, &texts)?);
                Ok(None)
            }
            Target::Entry(hash) => read_entry(walk, rng, hash, &texts),
        });
        match result {
            Ok(leaf) => leaf,
            Err(error) => {
                walk.last_error = Some(error);
                None
            }
        }
    }

    /// The address book has the peer whose record [`Self::handle_resolved`] has just returned.
    pub(super) fn count_usable_record(&mut self) {
        if let Some(walk) = &mut self.walk {
            walk.usable_leaves += 1;
        }
    }

    /// Describes the tree as the source of the records in it.
    pub(super) fn as_source(&self) -> Source {
        let domain = self.url.domain();
        Source {
            origin: Origin::Tree(domain.into()),
            subnet: Subnet::of_name(domain),
            may_name_local_addresses: self.named_by == NamedBy::User,
        }
    }
}

/// Checks the root of a tree, and has `walk` go on below it if need be. Returns the root's sequence
/// number, which must not be lower than the `highest_seen`.
fn read_root(
    walk: &mut Walk,
    url: &TreeUrl,
    highest_seen: Option<u64>,
    texts: &[String],
) -> Result<u64, String> {
    let root = Root::read(url, texts).map_err(|error| error.to_string())?;
    if let Some(highest) = highest_seen
        && root.sequence < highest
    {
        return Err(format!("its root is number {}, but number {highest} was seen", root.sequence));
    }
    let is_unchanged = highest_seen == Some(root.sequence);
    if is_unchanged && walk.depth == Depth::OnlyIfChanged {
        walk.has_stopped_at_root = true;
    } else {
        walk.enqueue([root.records, root.links]);
    }
    Ok(root.sequence)
}

/// Checks an entry against its hash. A leaf is returned, and the children of a branch are queued in
/// random order.
fn read_entry(
    walk: &mut Walk,
    rng: &mut Rng,
    hash: EntryHash,
    texts: &[String],
) -> Result<Option<Leaf>, String> {
    match Entry::read(hash, texts).map_err(|error| error.to_string())? {
        Entry::Branch(mut children) => {
            // fastrand's own shuffle draws a `usize`, and so differs between 32 and 64 bits.
            children.sort_by_cached_key(|_| rng.u64(..));
            walk.enqueue(children);
            Ok(None)
        }
        Entry::Record(record) => Ok(Some(Leaf::Record(record))),
        Entry::Link(url) => {
            walk.usable_leaves += 1;
            Ok(Some(Leaf::Link(url)))
        }
    }
}
