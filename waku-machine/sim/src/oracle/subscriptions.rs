//! Checks that subscriptions deliver every message that they should, once, and nothing else.
//!
//! This module keeps the records, and checks each item as it is delivered. [`gaps`] checks the gaps that
//! are reported. At the end of a run, [`late`] looks for messages that came too late, and [`missing`]
//! for those that never came.

mod gaps;
mod late;
mod listing;
mod missing;
mod topic;

use std::rc::Rc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use waku_machine::proto::{ContentTopic, MessageHash, PubsubTopic, Timestamp, filter, store};
use waku_machine::{Interest, Item, Received, Service, SubscriptionId};

use self::listing::Listing;
use self::topic::{Listed, SubscribedTopic};
use super::queries::Queries;
use super::{CheckResult, Exit, View, check_genuine, ensure, fail};
use crate::ledger::{MessageIndex, MessageRecord, excerpt};
use crate::names::secs;
use crate::tap::{Request, Seen};
use crate::topics::TopicPair;

/// How long an acknowledgement or a new subscription may take to reach storage.
const TIME_TO_SAVE: Duration = secs(10);
/// How long a push may take to arrive, when nothing is wrong.
const TIME_TO_PUSH: Duration = secs(5);
/// For this long after a restart, messages that the previous process sent may still enter the network.
const PREVIOUS_RUN_OVERLAP: Duration = secs(120);

#[derive(Debug, Default)]
pub(crate) struct Subscriptions {
    has_storage: bool,
    /// When the client's present process started.
    started_at: Duration,
    /// One record for each topic of each subscription.
    topics: Vec<SubscribedTopic>,
    /// The topics of subscriptions that the application has ended. Storage still has their positions.
    ended: Vec<SubscribedTopic>,
    /// The content topics for which storage may hold a position.
    saved_positions: FxHashSet<ContentTopic>,
    /// When each message first reached the client live.
    pushed_at: FxHashMap<MessageIndex, Duration>,
    /// The messages that have been pushed, and have not been fetched from a Store since.
    last_came_live: FxHashSet<MessageIndex>,
    listings: Vec<Listing>,
}

/// What the application and the process do.
impl Subscriptions {
    pub(super) fn new(has_storage: bool) -> Self {
        Self { has_storage, ..Self::default() }
    }

    /// The subscription `id`, which was made with `interest`, has been given these `content_topics`.
    /// `since` is the time from which the application wants their past messages, if it wants any.
    pub(crate) fn topics_added(
        &mut self,
        view: View,
        id: SubscriptionId,
        interest: &Interest,
        content_topics: &[ContentTopic],
        since: Option<Timestamp>,
    ) {
        for content in content_topics {
            let Some(pair) = view.resolve(interest.get_pubsub_topic(), content) else { continue };
            if self.index_of(id, &pair.pubsub, &pair.content).is_some() {
                continue;
            }
            if let Some(restored) = self.awaiting_subscription(&pair) {
                restored.resubscribed(view.now(), id);
                // Positions are saved by topic, so another subscription may have had this one.
                restored.recovery_window = restored.recovery_window.min(interest.get_recovery());
                continue;
            }
            let mut topic = SubscribedTopic::new(view, id, pair, interest.get_recovery());
            if self.saved_positions.contains(content) {
                // A saved position takes the place of `since`.
                topic.has_inherited_position = true;
            } else if let Some(since) = since {
                topic.reach_back_to(since);
            }
            self.topics.push(topic);
            if self.has_storage {
                self.saved_positions.insert(content.clone());
            }
        }
    }

    pub(crate) fn topics_removed(&mut self, id: SubscriptionId, content_topics: &[ContentTopic]) {
        self.topics.retain(|topic| {
            topic.subscription != Some(id) || !content_topics.contains(&topic.pair.content)
        });
    }

    pub(crate) fn unsubscribed(&mut self, id: SubscriptionId) {
        for topic in self.topics.extract_if(.., |topic| topic.subscription == Some(id)) {
            if self.has_storage {
                self.ended.push(topic);
            }
        }
    }

    pub(super) fn started(&mut self, now: Duration) {
        self.started_at = now;
    }

    /// The client's process has ended. It last ran without sleeping from `awake_since` to `last_ran`.
    pub(super) fn exited(&mut self, exit: Exit, awake_since: Duration, last_ran: Duration) {
        // Whether something that happened at this time must have reached storage. Nothing is saved
        // while the device sleeps.
        let is_saved =
            |at: Duration| exit == Exit::Clean || at.max(awake_since) + TIME_TO_SAVE <= last_ran;
        // Exception: a subscription that storage may not have starts afresh in the next process.
        self.topics.retain(|topic| self.has_storage && is_saved(topic.subscribed_at));
        for topic in &mut self.topics {
            topic.exited(is_saved, &self.ended);
        }
    }

    /// Whether the client is subscribed to anything on `shard`.
    pub(super) fn is_subscribed_on(&self, shard: &PubsubTopic) -> bool {
        self.topics.iter().any(|topic| topic.is_active() && topic.pair.pubsub == *shard)
    }

    /// The index of the record by which subscription `id` gets messages that have these topics.
    fn index_of(
        &self,
        id: SubscriptionId,
        pubsub: &PubsubTopic,
        content: &ContentTopic,
    ) -> Option<usize> {
        let mut topics = self.topics.iter();
        topics.position(|it| it.subscription == Some(id) && it.pair.covers(pubsub, content))
    }

    /// A record from before a restart, for which the application has not subscribed again.
    fn awaiting_subscription(&mut self, pair: &TopicPair) -> Option<&mut SubscribedTopic> {
        self.topics.iter_mut().find(|topic| !topic.is_active() && topic.pair == *pair)
    }

    /// The records of all present subscriptions that get `message`.
    fn receivers_of(
        &mut self,
        message: &MessageRecord,
    ) -> impl Iterator<Item = &mut SubscribedTopic> {
        self.topics.iter_mut().filter(|topic| topic.is_active() && topic.matches(message))
    }
}

/// What reaches the client from the network.
impl Subscriptions {
    pub(super) fn observe(&mut self, view: View, seen: &Seen, queries: &Queries) {
        match seen {
            Seen::Pushed(push) => self.observe_push(view, push),
            Seen::Answered(request, status, entries, _) if status.is_success() => {
                self.observe_response(view, request, entries, queries);
            }
            _ => {}
        }
    }

    fn observe_push(&mut self, view: View, push: &filter::Push) {
        let named = push.pubsub_topic.as_ref();
        let Some(pair) = view.resolve(named, push.message.content_topic()) else { return };
        let Some(copy) = view.ledger().find_copy(push.message.hash(&pair.pubsub)) else { return };
        let message = view.ledger().message_of(copy);
        self.pushed_at.entry(message.index).or_insert(view.now());
        self.last_came_live.insert(message.index);
        for topic in self.receivers_of(message) {
            // Exception: a message from before the subscription need not be delivered. An earlier
            // subscription may have had it, and then the client takes it for a duplicate.
            if topic.subscribed_at < message.published_at {
                topic.pushed.insert(message.index);
            }
        }
    }

    fn observe_response(
        &mut self,
        view: View,
        request: &Rc<Request>,
        entries: &[store::Entry],
        queries: &Queries,
    ) {
        let bodies = entries.iter().filter(|entry| entry.data.is_some());
        for copy in bodies.filter_map(|entry| view.ledger().find_copy(entry.hash)) {
            self.last_came_live.remove(&copy.message_index);
        }
        let Some(listing) = Listing::of(view, request, entries) else { return };
        let listed = Listed {
            store: listing.store,
            asked_at: listing.asked_at(),
            is_from_comparison: listing.is_comparison(),
        };
        self.listings.push(listing);
        // Exception: the application's own queries look the same on the wire, and what they find is
        // not for a subscription.
        if queries.is_any_open() {
            return;
        }
        for copy in entries.iter().filter_map(|entry| view.ledger().find_copy(entry.hash)) {
            let message = view.ledger().message_of(copy);
            // Exception: with two subscriptions to a topic, the listing may have been for either.
            if self.receivers_of(message).count() > 1 {
                continue;
            }
            for topic in self.receivers_of(message) {
                if topic.must_recover(view, copy) && topic.subscribed_at <= listed.asked_at {
                    let latest = topic.listed.entry(message.index).or_insert(listed);
                    if listed.is_from_comparison || !latest.is_from_comparison {
                        *latest = listed;
                    }
                }
            }
        }
    }
}

/// What the client delivers.
impl Subscriptions {
    /// Checks an item that subscription `id` has yielded to the application, and not to a channel.
    pub(crate) fn shown(&mut self, view: View, id: SubscriptionId, item: &Item) -> CheckResult {
        self.delivered(view, id, item)?;
        if let Item::Message(received) = item {
            let may_be_shown = view.config.get_own_messages() || !received.is_ours();
            ensure!(may_be_shown, Genuine, "showed its own {}", excerpt(received.payload()));
        }
        Ok(())
    }

    /// Checks an item that subscription `id` has yielded.
    pub(crate) fn delivered(&mut self, view: View, id: SubscriptionId, item: &Item) -> CheckResult {
        let index = match item {
            Item::Message(it) => self.index_of(id, it.pubsub_topic(), it.content_topic()),
            Item::Gap(gap) => self.index_of(id, &gap.pubsub_topic, &gap.content_topic),
            _ => return Ok(()),
        };
        let Some(index) = index else {
            fail!(Genuine, "delivered {item:?}, which was not subscribed to");
        };
        match item {
            Item::Message(received) => {
                let message = check_genuine(view, received)?;
                let is_excused = self.topics[index].delivered.contains_key(&message.index)
                    && self.may_be_pushed_again(view, message, received);
                self.topics[index].check_not_repeated(view, message, received, is_excused)?;
                self.check_description(view, message, received)
            }
            Item::Gap(gap) => {
                self.topics[index].gaps.push(gap.clone());
                let topic = &self.topics[index];
                gaps::check(view, topic, gap, self.has_withheld_message(view, topic))
            }
            _ => Ok(()),
        }
    }

    /// Whether a Store has listed a message in a comparison for `topic`, and has been unsound since,
    /// and the client may still lack that message.
    fn has_withheld_message(&self, view: View, topic: &SubscribedTopic) -> bool {
        let reported_from = gaps::earliest_report(view);
        let is_dedup_full = self.may_dedup_be_full(view);
        // The client cannot recognize a hash that it has not delivered, or has had to forget.
        let is_lacking = |hash: &MessageHash| {
            let Some(copy) = view.ledger().find_copy(*hash) else { return true };
            let message = view.ledger().message_of(copy);
            let is_retimestamped = view.ledger().copies_of(message).count() > 1;
            let is_delivered = |it: &SubscribedTopic| {
                it.delivered.get(&message.index).is_some_and(|at| *at < reported_from)
            };
            let receivers = || self.topics.iter().filter(|it| it.matches(message));
            is_retimestamped
                || receivers().next().is_none()
                || !receivers().all(is_delivered)
                || is_dedup_full
        };
        self.listings.iter().any(|listing| {
            listing.is_comparison_for(&topic.pair)
                && listing.asked_at() >= topic.subscribed_at
                && listing.hashes.iter().any(is_lacking)
                && !view.is_sound(listing.store, Service::Store, listing.asked_at(), view.now())
        })
    }

    /// Exception: a message whose hash has been evicted may be pushed again. The client could prevent that
    /// only by dropping new messages too. It must not fetch such a message again, since it knows up to
    /// which timestamp it has evicted hashes. But a slow application reads a later push before an earlier
    /// fetched copy.
    fn may_be_pushed_again(&self, view: View, message: &MessageRecord, repeat: &Received) -> bool {
        let was_repeated_by_push =
            !repeat.is_recovered() || self.last_came_live.contains(&message.index);
        was_repeated_by_push && self.may_dedup_be_full(view)
    }

    /// Whether the client may have had to evict hashes from its dedup table. It needs one hash for each
    /// message that has arrived, read or not, and one more for each re-timestamped copy. Its own messages
    /// take one too when it hides them, and it may have fetched those unseen.
    fn may_dedup_be_full(&self, view: View) -> bool {
        let hides_own = !view.config.get_own_messages();
        let has_arrived = |topic: &SubscribedTopic, message: &MessageRecord| {
            topic.delivered.contains_key(&message.index)
                || topic.pushed.contains(&message.index)
                || (hides_own && message.author == Some(view.client) && topic.matches(message))
        };
        let messages = view.ledger().messages();
        let arrived_at = |topic| messages.iter().filter(|it| has_arrived(topic, it)).count();
        let arrived: usize = self.topics.iter().map(arrived_at).sum();
        let retimestamped = view.ledger().copies().len() - messages.len();
        arrived + retimestamped >= view.config.get_dedup_capacity()
    }

    /// The client must say truly whether a message came live, and whether it is its own.
    fn check_description(
        &self,
        view: View,
        message: &MessageRecord,
        received: &Received,
    ) -> CheckResult {
        let name = || excerpt(received.payload());
        let was_pushed = self.pushed_at.contains_key(&message.index);
        ensure!(was_pushed || received.is_recovered(), Genuine, "called {} live", name());

        let is_own = message.author == Some(view.client);
        // Exception: the client need not recognise what a previous process has sent, which a slow link
        // can deliver late. A client that starts with the world has had no previous process.
        let overlap = if self.started_at.is_zero() { Duration::ZERO } else { PREVIOUS_RUN_OVERLAP };
        let recognises_after = self.started_at + overlap;
        let must_recognise = is_own && message.published_at > recognises_after;
        let is_marked_truly = if received.is_ours() { is_own } else { !must_recognise };
        ensure!(is_marked_truly, Genuine, "mistook the author of {}", name());
        Ok(())
    }

    /// Checks every message of the run against every subscription. To be called when the client has had
    /// the time to fetch all that it can.
    pub(crate) fn finish(&self, view: View) -> CheckResult {
        for topic in self.topics.iter().filter(|topic| topic.is_active()) {
            for message in view.ledger().messages().iter().filter(|it| topic.matches(it)) {
                // Exception: the application has asked not to be shown its own messages.
                if message.author == Some(view.client) && !view.config.get_own_messages() {
                    continue;
                }
                self.check_timeliness(view, topic, message)?;
                if !topic.delivered.contains_key(&message.index) {
                    self.check_missing(view, topic, message)?;
                }
            }
        }
        Ok(())
    }
}
