//! When a missing message is looked for in Stores, when others are asked, and when it is given up.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use waku_proto::sds::{Entry, MessageId};
use waku_proto::{MessageHash, Timestamp};

use super::boundary::Fetch;
use super::context::Context;
use super::held;
use super::saved::{Key, Record};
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
/// Lost ids are remembered up to this many times the number that may be missing.
const LOST_PER_MISSING: usize = 4;

/// The times of the message that named a missing one. A query by time looks around them.
#[derive(Clone, Copy, Debug)]
pub(super) struct NamedAt {
    /// When its author made it, going by its Lamport time.
    pub(super) made: Timestamp,
    /// The timestamp of the Waku message that brought it.
    pub(super) published: Timestamp,
}

/// The search for one missing message. It goes in rounds, and each round asks for the message once
/// more.
#[derive(Debug)]
struct Search {
    /// The id and retrieval hint of the message, from the history that named it.
    entry: Entry,
    named_at: NamedAt,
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
        self.named_at.made.min(self.named_at.published) - margin
    }

    /// Where a query by time ends.
    fn latest(&self) -> Timestamp {
        self.named_at.published + FIRST_MARGIN
    }
}

/// All messages that are missing or lost. Searches are numbered in the order in which they start,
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
    /// The messages that have been given up, and are not searched for again.
    lost: BTreeSet<MessageId>,
    /// The same ids, oldest first, under the numbers in their keys in storage.
    lost_in_order: BTreeMap<u64, MessageId>,
}

impl Missing {
    /// Starts a search for each of `entries` that has none. The first round comes after a short
    /// wait, so that a message which is merely late can arrive by itself.
    pub(super) fn start_searches(
        &mut self,
        cx: &mut Context,
        entries: Vec<Entry>,
        named_at: NamedAt,
    ) {
        let at = cx.random_deadline(cx.config.answer_wait / 4, cx.config.answer_wait / 2);
        for entry in entries {
            if let Some(search) = self.search(&entry.id) {
                if !entry.hint.is_empty() {
                    search.entry.hint = entry.hint;
                }
                continue;
            }
            self.last_number += 1;
            self.numbers.insert(entry.id.clone(), self.last_number);
            self.timers.set(self.last_number, at);
            let search = Search {
                entry,
                named_at,
                rounds: Backoff::default(),
                waited: Duration::ZERO,
                wait: Duration::ZERO,
                is_asked_for: false,
            };
            self.searches.insert(self.last_number, search);
        }
    }

    fn search(&mut self, id: &MessageId) -> Option<&mut Search> {
        self.searches.get_mut(self.numbers.get(id)?)
    }

    /// Ends the search for a message.
    pub(super) fn remove(&mut self, id: &MessageId) -> Option<Entry> {
        let number = self.numbers.remove(id)?;
        self.timers.cancel(&number);
        for set in [&mut self.by_hint, &mut self.by_time, &mut self.to_request] {
            set.remove(&number);
        }
        self.searches.remove(&number).map(|search| search.entry)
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

    /// Starts the rounds that are due, and returns the ids to give up. The first round asks only
    /// Stores, and later ones ask the other participants too. `could_hear` says whether an answer
    /// could have reached us during the last wait.
    pub(super) fn handle_timeout(&mut self, cx: &mut Context, could_hear: bool) -> Vec<MessageId> {
        let mut to_give_up = Vec::new();
        let first_wait = cx.config.answer_wait;
        // All searches get the same jitter, so that those which started together share their
        // queries.
        let jitter = cx.rng.fork();
        while let Some(number) = self.timers.pop_due(cx.now.mono) {
            let search = self.searches.get_mut(&number).expect("a timer has its search");
            if could_hear {
                search.waited += search.wait;
            }
            if search.waited >= cx.config.give_up {
                to_give_up.push(search.entry.id.clone());
                continue;
            }
            if !search.is_asked_for && search.rounds.failures() > 0 {
                self.to_request.insert(number);
            }
            search.is_asked_for = false;
            search.wait =
                search.rounds.next(&mut jitter.clone(), first_wait, first_wait * MAX_WAIT_FACTOR);
            search.wait = search.wait.min(cx.config.give_up - search.waited);
            self.timers.set(number, cx.now.mono + search.wait);
            self.by_hint.insert(number);
            // A query by time can bring many messages, so it is made only in rounds 1, 2, 4, 8 and
            // so on.
            if search.rounds.failures().is_power_of_two() {
                self.by_time.insert(number);
            }
        }
        to_give_up
    }

    /// Queries by hash come first. The hints of js-waku are not hashes that Stores know, so
    /// whatever is still missing afterwards is looked for by time.
    pub(super) fn poll_fetch(&mut self, cx: &mut Context) -> Option<Fetch> {
        let hint = |number| MessageHash::try_from(&self.searches[&number].entry.hint[..]).ok();
        let hashes: Vec<_> = mem::take(&mut self.by_hint).into_iter().filter_map(hint).collect();
        if !hashes.is_empty() {
            cx.stats.fetches_by_hint += 1;
            return Some(Fetch::Hashes(hashes));
        }
        let due = mem::take(&mut self.by_time);
        let since = due.iter().map(|number| self.searches[number].earliest()).min()?;
        let until = due.iter().map(|number| self.searches[number].latest()).max()?;
        cx.stats.fetches_by_time += 1;
        Some(Fetch::Range { since: since.max(until - STORE_RETENTION), until })
    }

    pub(super) fn has_requests(&self) -> bool {
        !self.to_request.is_empty()
    }

    /// The repair requests for one message, oldest first.
    pub(super) fn take_requests(&mut self) -> Vec<Entry> {
        let mut requests = Vec::new();
        let mut bytes = 0;
        while let Some(number) = self.to_request.first() {
            let entry = &self.searches[number].entry;
            bytes += held::wire_len(entry);
            if bytes > REQUEST_BYTES {
                break;
            }
            requests.push(entry.clone());
            self.to_request.pop_first();
        }
        requests
    }

    /// Ends the search for a message, and remembers not to start another.
    pub(super) fn give_up(&mut self, cx: &mut Context, id: &MessageId) -> Option<Entry> {
        let entry = self.remove(id)?;
        let number = self.lost_in_order.last_key_value().map_or(0, |(last, _)| last + 1);
        cx.records.put(Key::Lost(number), || Record::of_id(id));
        self.remember_lost(cx, number, id.clone());
        Some(entry)
    }

    /// Adds a lost id without saving it, and forgets the oldest one if there are too many.
    pub(super) fn remember_lost(&mut self, cx: &mut Context, number: u64, id: MessageId) {
        self.lost.insert(id.clone());
        self.lost_in_order.insert(number, id);
        if self.lost_in_order.len() / LOST_PER_MISSING >= cx.config.backlog.messages
            && let Some((number, id)) = self.lost_in_order.pop_first()
        {
            self.lost.remove(&id);
            cx.records.delete(Key::Lost(number));
        }
    }

    pub(super) fn is_lost(&self, id: &MessageId) -> bool {
        self.lost.contains(id)
    }

    /// The message that has been missing for the longest time.
    pub(super) fn oldest(&self) -> Option<MessageId> {
        self.searches.first_key_value().map(|(_, search)| search.entry.id.clone())
    }

    pub(super) fn len(&self) -> usize {
        self.searches.len()
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.timers.next()
    }
}
