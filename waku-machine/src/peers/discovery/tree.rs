//! Decides which TXT records of one DNS tree to ask for, and when to walk it again.

use alloc::collections::{BTreeSet, VecDeque};
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::NodeRecord;
use waku_proto::enrtree::{Entry, EntryHash, Root, TreeUrl};

use crate::backoff::Backoff;
use crate::boundary::{Command, ErrandId};
use crate::context::Context;
use crate::peers::book::found::PER_SOURCE;
use crate::time::Instant;

/// Lookups in one walk, repeats included. A larger tree yields a random sample.
const MAX_LOOKUPS: usize = 200;
/// Entries that are known and not yet asked for.
const MAX_PENDING: usize = 512;
const MAX_PARALLEL: usize = 4;
/// A datagram that is lost is asked for again, and each try waits this much longer.
const PATIENCE: Duration = Duration::from_secs(2);
const TRIES: u32 = 3;
/// After a walk that gave no peer, while a pool is short.
const RETRY_WAITS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));
/// After a walk that gave peers, while a pool is short all the same.
const EAGER_WAITS: (Duration, Duration) = (Duration::from_secs(30), Duration::from_secs(600));
const ROUTINE_WAIT: Duration = Duration::from_secs(1800);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Finding {
    Record(NodeRecord),
    Link(TreeUrl),
    /// Why a walk gave no peer, if the last one did not say the same.
    Failure(String),
}

#[derive(Clone, Copy, Debug)]
struct Target {
    /// `None` for the root.
    hash: Option<EntryHash>,
    tries: u32,
}

#[derive(Debug, Default)]
struct Walk {
    /// The last is next, so that the walk goes down to records before it goes wide.
    pending: Vec<Target>,
    asked: Vec<(ErrandId, Target, Instant)>,
    seen: BTreeSet<EntryHash>,
    lookups: usize,
    /// Something is short, so even a tree that has not changed is read.
    is_thorough: bool,
    is_needless: bool,
    usable: usize,
    problem: Option<String>,
}

#[derive(Debug)]
pub(super) struct Tree {
    pub(super) url: TreeUrl,
    /// The user named it, and so vouches for its addresses.
    pub(super) is_own: bool,
    sequence: Option<u64>,
    walk: Option<Walk>,
    /// When the next walk is due if a pool is short, and when otherwise.
    due: (Instant, Instant),
    backoff: Backoff,
    failure: Option<String>,
    findings: VecDeque<Finding>,
}

impl Tree {
    pub(super) fn new(url: TreeUrl, is_own: bool) -> Self {
        let (due, backoff, findings) = Default::default();
        Self { url, is_own, sequence: None, walk: None, due, backoff, failure: None, findings }
    }

    /// Does what is due, and returns when to come back. `count` numbers the lookups of all trees.
    pub(super) fn drive(&mut self, cx: &mut Context, count: &mut u64, is_urgent: bool) -> Instant {
        let now = cx.now.mono;
        let due = |tree: &Self| if is_urgent { tree.due.0 } else { tree.due.1 };
        if self.walk.is_none() && due(self) <= now {
            let pending = [Target { hash: None, tries: 0 }].into();
            let is_thorough = is_urgent || self.failure.is_some();
            self.walk = Some(Walk { pending, is_thorough, ..Walk::default() });
        }
        let Some(walk) = &mut self.walk else { return due(self) };

        for (errand, target, _) in walk.asked.extract_if(.., |(.., deadline)| *deadline <= now) {
            cx.streams.command(Command::Abandon { errand });
            if target.tries < TRIES {
                walk.pending.push(target);
            } else {
                walk.problem = Some("no name server answered".into());
            }
        }
        while walk.asked.len() < MAX_PARALLEL
            && walk.lookups < MAX_LOOKUPS
            && walk.usable < PER_SOURCE
            && let Some(Target { hash, tries }) = walk.pending.pop()
        {
            (*count, walk.lookups) = (*count + 1, walk.lookups + 1);
            cx.stats.dns_lookups += 1;
            let (errand, tries) = (ErrandId::lookup(*count), tries + 1);
            let name = hash.map_or_else(|| self.url.domain().into(), |it| self.url.name_of(it));
            cx.streams.command(Command::Resolve { errand, name });
            walk.asked.push((errand, Target { hash, tries }, now + PATIENCE * tries));
        }
        walk.asked.iter().map(|(.., deadline)| *deadline).min().unwrap_or_else(|| {
            self.finish(cx, is_urgent);
            due(self)
        })
    }

    fn finish(&mut self, cx: &mut Context, is_urgent: bool) {
        let Some(walk) = self.walk.take() else { return };
        let failure = (walk.usable == 0 && !walk.is_needless).then(|| {
            walk.problem
                .unwrap_or_else(|| "it lists no node of this cluster that may be dialled".into())
        });
        if !is_urgent || failure.is_some() != self.failure.is_some() {
            self.backoff.reset();
        }
        // Reading a whole tree costs more than asking for its root.
        let (first, cap) = match failure {
            Some(_) if walk.lookups <= TRIES as usize => RETRY_WAITS,
            Some(_) => (RETRY_WAITS.0, EAGER_WAITS.1),
            None => EAGER_WAITS,
        };
        let wait = self.backoff.next(&mut cx.rng, first, cap);
        self.due = (cx.now.mono + wait, cx.now.mono + ROUTINE_WAIT);
        if core::mem::replace(&mut self.failure, failure) != self.failure {
            self.findings.extend(self.failure.clone().map(Finding::Failure));
        }
    }

    pub(super) fn awaits(&self, errand: ErrandId) -> bool {
        self.walk.iter().flat_map(|walk| &walk.asked).any(|(id, ..)| *id == errand)
    }

    pub(super) fn handle_answer(
        &mut self,
        cx: &mut Context,
        errand: ErrandId,
        texts: Result<Vec<String>, String>,
    ) {
        let Some(mut walk) = self.walk.take() else { return };
        let answered = walk.asked.extract_if(.., |(id, ..)| *id == errand).next();
        if let Some((_, target, _)) = answered {
            let read = texts.and_then(|texts| match target.hash {
                None => self.read_root(&mut walk, &texts),
                Some(hash) => self.read_entry(cx, &mut walk, hash, &texts),
            });
            walk.problem = read.err().or(walk.problem);
        }
        self.walk = Some(walk);
    }

    fn read_root(&mut self, walk: &mut Walk, texts: &[String]) -> Result<(), String> {
        let root = Root::read(&self.url, texts).map_err(|error| error.to_string())?;
        if let Some(newest) = self.sequence.filter(|newest| root.sequence < *newest) {
            return Err(format!(
                "its root is number {}, but number {newest} was seen",
                root.sequence
            ));
        }
        walk.is_needless =
            self.sequence.replace(root.sequence) == self.sequence && !walk.is_thorough;
        if !walk.is_needless {
            walk.add([root.records, root.links]);
        }
        Ok(())
    }

    fn read_entry(
        &mut self,
        cx: &mut Context,
        walk: &mut Walk,
        hash: EntryHash,
        texts: &[String],
    ) -> Result<(), String> {
        match Entry::read(hash, texts).map_err(|error| error.to_string())? {
            Entry::Branch(mut children) => {
                // fastrand's own shuffle draws a `usize`, and so differs between 32 and 64 bits.
                children.sort_by_cached_key(|_| cx.rng.u64(..));
                walk.add(children);
            }
            Entry::Record(record) => self.findings.push_back(Finding::Record(record)),
            Entry::Link(url) => {
                walk.usable += 1;
                self.findings.push_back(Finding::Link(url));
            }
        }
        Ok(())
    }

    pub(super) fn poll_finding(&mut self) -> Option<Finding> {
        self.findings.pop_front()
    }

    /// Hears whether a record that it found was of any use.
    pub(super) fn count(&mut self, is_usable: bool) {
        self.walk.iter_mut().for_each(|walk| walk.usable += usize::from(is_usable));
    }

    pub(super) fn is_walking(&self) -> bool {
        self.walk.is_some()
    }

    pub(super) fn hurry(&mut self) {
        if self.failure.is_some() {
            self.due.0 = Instant::ZERO;
        }
    }

    /// Makes a walk due, and returns the lookups of the one that it cuts short.
    pub(super) fn restart(&mut self) -> impl Iterator<Item = ErrandId> + use<> {
        (self.due, self.backoff) = Default::default();
        self.walk.take().into_iter().flat_map(|walk| walk.asked).map(|(errand, ..)| errand)
    }
}

impl Walk {
    fn add(&mut self, hashes: impl IntoIterator<Item = EntryHash>) {
        let room = MAX_PENDING.saturating_sub(self.pending.len());
        let new = hashes.into_iter().filter(|hash| self.seen.insert(*hash)).take(room);
        self.pending.extend(new.map(|hash| Target { hash: Some(hash), tries: 0 }));
    }
}
