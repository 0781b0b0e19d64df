//! One walk through a DNS tree: decides which TXT records to look up next, and when to give up.

use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::enrtree::{EntryHash, TreeUrl};

use crate::boundary::{Command, ErrandId};
use crate::context::Context;
use crate::peers::book::MAX_PER_SOURCE;
use crate::time::Instant;

/// How many lookups one walk makes, repeats included. That is about three for each record that the
/// address book takes from one source. A larger tree yields a random sample.
const MAX_LOOKUPS: usize = 200;
/// How many entries may wait for their lookup. This bounds the memory that a very wide tree takes.
const MAX_QUEUED: usize = 512;
/// How many lookups are under way at once, so that the name server sees no burst.
const MAX_IN_FLIGHT: usize = 4;
/// The timeout of the first attempt at a lookup. Each further attempt waits this much longer.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
/// A datagram may be lost, so a name is looked up this many times before it is given up.
const MAX_ATTEMPTS: u32 = 3;

/// Gives each lookup of every tree an id of its own.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct LookupIds {
    last: u64,
}

impl LookupIds {
    fn next(&mut self) -> ErrandId {
        self.last += 1;
        ErrandId::lookup(self.last)
    }
}

/// A TXT record of the tree.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Target {
    /// The signed root, at the tree's own domain.
    Root,
    /// The branch or leaf that has this hash.
    Entry(EntryHash),
}

#[derive(Debug, Serialize, Deserialize)]
struct QueuedLookup {
    target: Target,
    /// How many lookups of it have timed out.
    attempts: u32,
}

#[derive(Debug, Serialize, Deserialize)]
struct Lookup {
    id: ErrandId,
    target: Target,
    /// How many lookups of it have been made, including this one.
    attempts: u32,
    deadline: Instant,
}

/// How much of a tree a walk reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Depth {
    /// It reads the entries even if the root has not changed since the last walk.
    Full,
    /// It ends at the root if that has not changed.
    OnlyIfChanged,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Walk {
    pub(super) depth: Depth,
    /// Whether the walk has ended at a root that had not changed.
    pub(super) has_stopped_at_root: bool,
    /// How many links it has found, and how many records of peers that the address book now has.
    pub(super) usable_leaves: usize,
    /// The latest reason why a TXT record could not be read.
    pub(super) last_error: Option<String>,
    /// The last one is looked up next, so that the walk goes down to records before it goes wide.
    queue: Vec<QueuedLookup>,
    in_flight: Vec<Lookup>,
    /// Every entry that has been queued, so that none is read twice.
    seen: BTreeSet<EntryHash>,
    lookups_made: usize,
}

impl Walk {
    pub(super) fn new(depth: Depth) -> Self {
        Self {
            depth,
            has_stopped_at_root: false,
            usable_leaves: 0,
            last_error: None,
            queue: vec![QueuedLookup { target: Target::Root, attempts: 0 }],
            in_flight: Vec::new(),
            seen: BTreeSet::new(),
            lookups_made: 0,
        }
    }

    /// Gives up the lookups that have timed out, and starts further ones. Returns when the first of
    /// those under way times out, or `None` if the walk is over.
    pub(super) fn drive(
        &mut self,
        cx: &mut Context,
        ids: &mut LookupIds,
        url: &TreeUrl,
    ) -> Option<Instant> {
        self.expire_lookups(cx);
        while self.may_start_lookup() {
            let Some(queued) = self.queue.pop() else { break };
            self.start_lookup(cx, ids.next(), url, queued);
        }
        self.in_flight.iter().map(|lookup| lookup.deadline).min()
    }

    fn expire_lookups(&mut self, cx: &mut Context) {
        let now = cx.now.mono;
        for lookup in self.in_flight.extract_if(.., |lookup| lookup.deadline <= now) {
            cx.streams.command(Command::Abandon { errand: lookup.id });
            if lookup.attempts < MAX_ATTEMPTS {
                self.queue.push(QueuedLookup { target: lookup.target, attempts: lookup.attempts });
            } else {
                self.last_error = Some("no name server answered".into());
            }
        }
    }

    fn may_start_lookup(&self) -> bool {
        self.in_flight.len() < MAX_IN_FLIGHT
            && self.lookups_made < MAX_LOOKUPS
            && self.usable_leaves < MAX_PER_SOURCE
    }

    fn start_lookup(
        &mut self,
        cx: &mut Context,
        id: ErrandId,
        url: &TreeUrl,
        queued: QueuedLookup,
    ) {
        let name = match queued.target {
            Target::Root => url.domain().into(),
            Target::Entry(hash) => url.name_of(hash),
        };
        cx.stats.dns_lookups += 1;
        cx.streams.command(Command::Resolve { errand: id, name });

        let attempts = queued.attempts + 1;
        let deadline = cx.now.mono + LOOKUP_TIMEOUT * attempts;
        self.in_flight.push(Lookup { id, target: queued.target, attempts, deadline });
        self.lookups_made += 1;
    }

    /// Whether the lookup with this id is under way in this walk.
    pub(super) fn awaits(&self, id: ErrandId) -> bool {
        self.in_flight.iter().any(|lookup| lookup.id == id)
    }

    /// Ends a lookup that has been answered, and returns what it was for.
    pub(super) fn finish_lookup(&mut self, id: ErrandId) -> Option<Target> {
        let index = self.in_flight.iter().position(|lookup| lookup.id == id)?;
        Some(self.in_flight.remove(index).target)
    }

    /// Queues those of the entries that are new, as far as there is room.
    pub(super) fn enqueue(&mut self, hashes: impl IntoIterator<Item = EntryHash>) {
        for hash in hashes {
            if self.queue.len() >= MAX_QUEUED {
                return;
            }
            let is_new = self.seen.insert(hash);
            if is_new {
                self.queue.push(QueuedLookup { target: Target::Entry(hash), attempts: 0 });
            }
        }
    }

    /// Why the walk has given no peer, if it has failed. Call this when it is over.
    pub(super) fn failure(&self) -> Option<String> {
        if self.usable_leaves > 0 || self.has_stopped_at_root {
            return None;
        }
        let no_usable_node = || "it lists no node of this cluster that may be dialled".into();
        Some(self.last_error.clone().unwrap_or_else(no_usable_node))
    }

    /// Whether the walk has made no more lookups than the attempts at its root can take.
    pub(super) fn was_cheap(&self) -> bool {
        self.lookups_made <= MAX_ATTEMPTS as usize
    }

    /// Tells the adapter that the lookups under way are no longer wanted.
    pub(super) fn abandon(self, cx: &mut Context) {
        for lookup in self.in_flight {
            cx.streams.command(Command::Abandon { errand: lookup.id });
        }
    }
}
