//! When a missing message is looked for in Stores, when others are asked, and when it is given up.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use waku_proto::sds::{Entry, MessageId};
use waku_proto::{MessageHash, Timestamp};

use super::assembly::Assemblies;
use super::boundary::Fetch;
use super::config::Config;
use super::context::Context;
use super::step::StepKind;
use super::{held, past, pieces};
use crate::backoff::Backoff;
use crate::config::STORE_RETENTION;
use crate::time::Instant;
use crate::timers::Timers;

/// The most bytes that a message's repair requests take on the wire: half as much as a history.
pub(super) const REQUEST_BYTES: usize = 8 << 10;
/// The wait between rounds grows to this many times `answer_wait`.
const MAX_WAIT_FACTOR: u32 = 8;
/// The first query by time reaches this far to either side of the message that named the missing
/// one.
const FIRST_MARGIN: Duration = Duration::from_secs(60);
/// Each further query by time reaches this many times as far back as the one before.
const MARGIN_GROWTH: u32 = 16;
/// The margin grows this many times. It then covers nearly three days, which is more than Stores
/// keep.
const MAX_MARGIN_STEPS: u32 = 3;
/// A message from before the first join is given up after this many times `answer_wait`.
const PAST_PATIENCE_FACTOR: u32 = 15;
/// The parts of a large message are slow to come, so its waits are this many times as long.
const LARGE_WAIT_FACTOR: u32 = 3;
/// A query by time would bring all parts of a large message again. So its author is asked for the
/// missing ones in this many rounds first.
const LARGE_ROUNDS_BEFORE_TIME: u32 = 2;

/// The times of the message that named a missing one. A query by time looks around them.
#[derive(Clone, Copy, Debug)]
pub(super) struct NamedAt {
    /// When its author made it, going by its Lamport time.
    pub(super) made: Timestamp,
    /// The timestamp of the Waku message that brought it.
    pub(super) published: Timestamp,
    /// The channel had no message at all when it came.
    pub(super) is_first: bool,
}

/// The search for one missing message. It goes in rounds, and each round asks for the message once
/// more.
#[derive(Debug)]
struct Search {
    /// The id and retrieval hint of the message, from the history that named it.
    entry: Entry,
    named_at: NamedAt,
    /// The message is from before the first join.
    is_past: bool,
    /// The growing wait between rounds. Its count of failures is the number of rounds so far.
    rounds: Backoff,
    /// How long it has been searched for. Time in which no answer could reach us does not count.
    waited: Duration,
    /// The length of the current wait between two rounds.
    wait: Duration,
    /// Somebody else has asked for it during this wait.
    is_asked_for: bool,
}

impl Search {
    /// Where a query by time starts. It reaches further back as the rounds go by.
    fn earliest(&self) -> Timestamp {
        // Queries by time are made in rounds 1, 2, 4 and so on, so this counts the earlier ones.
        let steps = self.rounds.failures().ilog2().min(MAX_MARGIN_STEPS);
        let margin = FIRST_MARGIN * MARGIN_GROWTH.pow(steps);
        self.made().min(self.named_at.published) - margin
    }

    /// When the message was made at the latest.
    fn made(&self) -> Timestamp {
        self.entry.clock.map_or(self.named_at.made, past::time_of)
    }

    /// The wait after the first round.
    fn first_wait(&self, config: &Config) -> Duration {
        let factor = if pieces::is_large(&self.entry.id) { LARGE_WAIT_FACTOR } else { 1 };
        config.answer_wait * factor
    }

    /// How long it is searched for. The short time for the past does not end during a query.
    fn patience(&self, config: &Config, hearing: Hearing) -> Duration {
        if self.is_past && !hearing.is_fetching && !pieces::is_large(&self.entry.id) {
            config.give_up.min(config.answer_wait * PAST_PATIENCE_FACTOR)
        } else {
            config.give_up
        }
    }

    /// Where a query by time ends.
    fn latest(&self) -> Timestamp {
        self.named_at.published + FIRST_MARGIN
    }
}

/// Whether an answer to a search can come.
#[derive(Clone, Copy, Debug)]
pub(super) struct Hearing {
    /// An answer could have reached us during the last wait.
    pub(super) could_hear: bool,
    /// A Store query for missing messages is running.
    pub(super) is_fetching: bool,
}

/// A search that has ended without its message.
#[derive(Debug)]
pub(super) struct Ended {
    pub(super) entry: Entry,
    /// When the message was made at the latest.
    pub(super) made: Timestamp,
    /// The message is from before the first join.
    pub(super) is_past: bool,
}

/// All messages that are missing. Searches are numbered in the order in which they start,
/// and the timers and sets hold those numbers.
#[derive(Debug, Default)]
pub(super) struct Missing {
    searches: BTreeMap<u64, Search>,
    /// The number of the search for each id.
    numbers: BTreeMap<MessageId, u64>,
    last_number: u64,
    /// When the next round of each search starts.
    timers: Timers<u64>,
    /// The searches for which a Store query by hash is due.
    by_hint: BTreeSet<u64>,
    /// The searches for which a Store query by time is due.
    by_time: BTreeSet<u64>,
    /// The searches for which the next sync message asks the other participants.
    to_request: BTreeSet<u64>,
}

impl Missing {
    /// When searches that start now have their first round. It comes after a short wait, so that a
    /// message which is merely late can arrive by itself.
    pub(super) fn first_round(cx: &mut Context) -> Instant {
        cx.random_deadline(cx.config.answer_wait / 4, cx.config.answer_wait / 2)
    }

    /// Starts a search with its first round `at`. If there is one, it only takes the new hint.
    pub(super) fn start(
        &mut self,
        cx: &mut Context,
        entry: Entry,
        named_at: NamedAt,
        is_past: bool,
        at: Instant,
    ) {
        if let Some(search) = self.search(&entry.id) {
            if !entry.hint.is_empty() {
                search.entry.hint = entry.hint;
            }
            return;
        }
        cx.steps.add(&entry.id, || StepKind::Missing(MessageHash::try_from(&entry.hint[..]).ok()));
        self.last_number += 1;
        self.numbers.insert(entry.id.clone(), self.last_number);
        self.timers.set(self.last_number, at);
        let search = Search {
            entry,
            named_at,
            is_past,
            rounds: Backoff::default(),
            waited: Duration::ZERO,
            wait: Duration::ZERO,
            is_asked_for: false,
        };
        self.searches.insert(self.last_number, search);
    }

    /// A piece of a large message has come, so its search starts anew if no further one follows.
    pub(super) fn handle_piece(&mut self, cx: &Context, id: &MessageId) {
        let Some(&number) = self.numbers.get(id) else { return };
        self.cancel_round(number);
        let Some(search) = self.search(id) else { return };
        search.rounds.reset();
        search.waited = Duration::ZERO;
        search.wait = Duration::ZERO;
        let next_round = cx.now.mono + search.first_wait(&cx.config);
        self.timers.set(number, next_round);
    }

    fn cancel_round(&mut self, number: u64) {
        self.timers.cancel(&number);
        for set in [&mut self.by_hint, &mut self.by_time, &mut self.to_request] {
            set.remove(&number);
        }
    }

    fn search(&mut self, id: &MessageId) -> Option<&mut Search> {
        self.searches.get_mut(self.numbers.get(id)?)
    }

    /// Ends the search for a message.
    pub(super) fn remove(&mut self, id: &MessageId) -> Option<Ended> {
        let number = self.numbers.remove(id)?;
        self.cancel_round(number);
        let search = self.searches.remove(&number)?;
        let made = search.entry.clock.map_or(search.named_at.published, past::time_of);
        Some(Ended { entry: search.entry, made, is_past: search.is_past })
    }

    /// Another participant has asked for `id`. The answer will reach us too, so we skip our next
    /// request for it.
    pub(super) fn handle_request(&mut self, id: &MessageId) {
        let Some(number) = self.numbers.get(id) else { return };
        if self.to_request.contains(number) {
            self.to_request.remove(number);
        } else if let Some(search) = self.search(id) {
            search.is_asked_for = true;
        }
    }

    /// Starts the rounds that are due, and returns the ids to give up. The first round for a small
    /// message asks only Stores, and all others ask the other participants too.
    pub(super) fn handle_timeout(&mut self, cx: &mut Context, hearing: Hearing) -> Vec<MessageId> {
        let mut to_give_up = Vec::new();
        // All searches get the same jitter, so that those which started together share their
        // queries.
        let jitter = cx.rng.fork();
        while let Some(number) = self.timers.pop_due(cx.now.mono) {
            let search = self.searches.get_mut(&number).expect("a timer has its search");
            if hearing.could_hear {
                search.waited += search.wait;
            }
            let patience = search.patience(&cx.config, hearing);
            if search.waited >= patience {
                to_give_up.push(search.entry.id.clone());
                continue;
            }
            let is_large = pieces::is_large(&search.entry.id);
            if !search.is_asked_for && (is_large || search.rounds.failures() > 0) {
                self.to_request.insert(number);
            }
            search.is_asked_for = false;
            let first_wait = search.first_wait(&cx.config);
            search.wait =
                search.rounds.next(&mut jitter.clone(), first_wait, first_wait * MAX_WAIT_FACTOR);
            search.wait = search.wait.min(patience - search.waited);
            self.timers.set(number, cx.now.mono + search.wait);
            self.by_hint.insert(number);
            // A query by time can bring many messages, so it is made only in rounds 1, 2, 4, 8 and
            // so on.
            let skipped_rounds = if is_large { LARGE_ROUNDS_BEFORE_TIME } else { 0 };
            if search.rounds.failures().saturating_sub(skipped_rounds).is_power_of_two() {
                self.by_time.insert(number);
            }
        }
        to_give_up
    }

    /// Queries by hash come first. The hints of js-waku are not hashes that Stores know, so
    /// whatever is still missing afterwards is looked for by time.
    pub(super) fn poll_fetch(&mut self, cx: &mut Context, parts: &Assemblies) -> Option<Fetch> {
        let mut hashes = Vec::new();
        for number in mem::take(&mut self.by_hint) {
            let entry = &self.searches[&number].entry;
            // The hint of a large message is that of its head.
            if !parts.has_head(&entry.id)
                && let Ok(hash) = MessageHash::try_from(&entry.hint[..])
            {
                cx.steps.add(&entry.id, || StepKind::Searched);
                hashes.push(hash);
            }
        }
        if !hashes.is_empty() {
            cx.stats.fetches_by_hint += 1;
            return Some(Fetch::Hashes(hashes));
        }
        let due = mem::take(&mut self.by_time);
        let since = due.iter().map(|number| self.searches[number].earliest()).min()?;
        let until = due.iter().map(|number| self.searches[number].latest()).max()?;
        cx.stats.fetches_by_time += 1;
        for number in &due {
            cx.steps.add(&self.searches[number].entry.id, || StepKind::Searched);
        }
        Some(Fetch::Range { since: since.max(until - STORE_RETENTION), until })
    }

    pub(super) fn has_requests(&self) -> bool {
        !self.to_request.is_empty()
    }

    /// The repair requests for one message, oldest first, in at most `room` bytes. For a large
    /// message, they name the pieces that it lacks.
    pub(super) fn take_requests(
        &mut self,
        cx: &mut Context,
        parts: &Assemblies,
        mut room: usize,
    ) -> Vec<Entry> {
        let mut requests = Vec::new();
        while let Some(&number) = self.to_request.first() {
            let missing = &self.searches[&number].entry;
            let count_before = requests.len();
            for id in parts.lacking(&missing.id) {
                let mut request = Entry::new(id);
                request.sender = missing.sender.clone();
                if request.id == missing.id {
                    request.hint = missing.hint.clone();
                }
                let Some(rest) = room.checked_sub(held::wire_len(&request)) else { break };
                room = rest;
                requests.push(request);
            }
            if requests.len() == count_before {
                break;
            }
            cx.steps.add(&missing.id, || StepKind::RepairAsked);
            self.to_request.pop_first();
        }
        requests
    }

    /// The missing message that was made first, which is the one that holds up the most.
    pub(super) fn oldest(&self) -> Option<MessageId> {
        let oldest = self.searches.values().min_by_key(|search| search.made())?;
        Some(oldest.entry.id.clone())
    }

    /// The missing message that Stores know by `hash`, going by its hint.
    pub(super) fn with_hash(&self, hash: MessageHash) -> Option<MessageId> {
        let search = self.searches.values().find(|it| it.entry.hint == hash.as_bytes()[..])?;
        Some(search.entry.id.clone())
    }

    pub(super) fn has_past(&self) -> bool {
        self.searches.values().any(|search| search.is_past)
    }

    pub(super) fn len(&self) -> usize {
        self.searches.len()
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.timers.next()
    }
}
