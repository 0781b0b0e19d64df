//! Whether subscriptions get what they are owed, once, and nothing else.

mod debts;
mod gaps;

use std::rc::Rc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use waku_machine::proto::{ContentTopic, PubsubTopic, Timestamp, store};
use waku_machine::{Gap, Interest, Item, Received, SubscriptionId};

use super::{Promise, Verdict, View, ensure};
use crate::fault::{Fault, PagingBug};
use crate::ledger::{Copy, Message};
use crate::names::{NodeId, secs};
use crate::tap::{Body, Request, Seen};

/// How long an acknowledgement or a new subscription may take to reach storage.
const TIME_TO_SAVE: Duration = secs(10);
/// How long a push may take to arrive, when nothing is wrong.
const TIME_TO_PUSH: Duration = secs(5);
/// How long it may take to connect and ask the Stores what they hold, and to save that.
const TIME_TO_ANCHOR: Duration = secs(15);
/// With a shorter recovery window, what was missed may be too old before anyone could know of it.
const USEFUL_WINDOW: Duration = secs(3600);

/// One topic of one subscription. Messages go by their places in the ledger.
#[derive(Debug)]
struct Watch {
    /// `None` from a restart until the application subscribes again.
    subscription: Option<SubscriptionId>,
    topic: (PubsubTopic, ContentTopic),
    called_at: Duration,
    /// The earliest stamp that it is owed from Store.
    start: Timestamp,
    /// Whether the application has asked for the past.
    reaches_back: bool,
    /// When the application first subscribed, in this run or an earlier one.
    first_called_at: Duration,
    /// Storage may have given it the position of a subscription that had ended.
    has_inherited_position: bool,
    recovery: Duration,
    /// When each was delivered, which is also when it was acknowledged.
    delivered: FxHashMap<usize, Duration>,
    /// Delivered so shortly before a crash that they may come again.
    unsaved: FxHashSet<usize>,
    /// What has been pushed to this run of the client.
    pushed: FxHashSet<usize>,
    /// What a Store has listed to this run of the client, which Store, and when.
    listed: FxHashMap<usize, (NodeId, Duration)>,
    gaps: Vec<Gap>,
}

/// A query by topic and time that a Store has answered.
#[derive(Debug)]
struct Listing {
    request: Rc<Request>,
    /// Whether the Store left out messages in a way that nobody could notice.
    is_deceptive: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Receipts {
    watches: Vec<Watch>,
    /// Those that the application has ended, and whose positions storage keeps.
    ended: Vec<Watch>,
    /// The topics of which storage may hold a position.
    saved: FxHashSet<ContentTopic>,
    pushed_at: FxHashMap<usize, Duration>,
    listings: Vec<Listing>,
    started_at: Duration,
    pub(crate) has_storage: bool,
}

impl Receipts {
    pub(crate) fn subscribed(
        &mut self,
        view: View,
        id: SubscriptionId,
        interest: &Interest,
        (topics, since): (&[ContentTopic], Option<Timestamp>),
    ) {
        for content in topics {
            let routed = || view.config.network().route(content).ok();
            let Some(pubsub) = interest.get_pubsub_topic().cloned().or_else(routed) else {
                continue;
            };
            let topic = (pubsub, content.clone());
            let is_parked = |w: &&mut Watch| w.subscription.is_none() && w.topic == topic;
            let has_it = |w: &Watch| w.subscription == Some(id) && w.covers((&topic.0, content));
            if self.watches.iter().any(has_it) {
                continue;
            }
            if let Some(parked) = self.watches.iter_mut().find(is_parked) {
                (parked.subscription, parked.called_at) = (Some(id), view.now());
                continue;
            }
            let has_position = self.has_storage && !self.saved.insert(content.clone());
            let since = since.filter(|_| !has_position);
            self.watches.push(Watch {
                subscription: Some(id),
                topic,
                called_at: view.now(),
                first_called_at: view.now(),
                // It may know that its clock is behind, and then begins at the network's time.
                start: since.unwrap_or(view.wall.max(view.out.env.clocks().wall())),
                reaches_back: since.is_some(),
                has_inherited_position: has_position,
                recovery: interest.get_recovery(),
                delivered: FxHashMap::default(),
                unsaved: FxHashSet::default(),
                pushed: FxHashSet::default(),
                listed: FxHashMap::default(),
                gaps: Vec::new(),
            });
        }
    }

    /// Ends some topics of a subscription, or all.
    pub(crate) fn unsubscribed(&mut self, id: SubscriptionId, only: Option<&[ContentTopic]>) {
        let ended = self.watches.extract_if(.., |watch| {
            watch.subscription == Some(id) && only.is_none_or(|only| only.contains(&watch.topic.1))
        });
        self.ended.extend(ended.filter(|_| self.has_storage && only.is_none()));
    }

    /// The client's process has ended. If `is_clean`, all that it wanted saved has been.
    pub(crate) fn exited(&mut self, now: Duration, ran_since: Duration, is_clean: bool) {
        // Nothing is saved while the device sleeps.
        let is_saved = |at: Duration| is_clean || at.max(ran_since) + TIME_TO_SAVE <= now;
        self.watches.retain(|watch| self.has_storage && is_saved(watch.called_at));
        for watch in &mut self.watches {
            watch.subscription = None;
            watch
                .unsaved
                .extend(watch.delivered.iter().filter(|(_, at)| !is_saved(**at)).map(|(m, _)| m));
            // Subscriptions have no names, so the next may take the position of one that had ended.
            for twin in self.ended.iter().filter(|twin| twin.topic == watch.topic) {
                watch.has_inherited_position = true;
                let delivered = watch.delivered.keys();
                watch.unsaved.extend(delivered.filter(|it| !twin.delivered.contains_key(it)));
            }
            watch.pushed.clear();
            watch.listed.clear();
        }
    }

    pub(crate) fn restarted(&mut self, now: Duration) {
        self.started_at = now;
    }

    pub(super) fn observe(&mut self, view: View, seen: &Seen, has_query: bool) {
        let (ledger, now) = (&view.out.ledger, view.now());
        match seen {
            Seen::Pushed(push) => {
                let routed = || view.config.network().route(push.message.content_topic()).ok();
                let topic = push.pubsub_topic.clone().or_else(routed);
                let Some(copy) = topic.and_then(|t| ledger.find_copy(push.message.hash(&t))) else {
                    return;
                };
                self.pushed_at.entry(copy.of).or_insert(now);
                let message = &ledger.messages[copy.of];
                // An earlier subscription may have had an older message, which is then a duplicate.
                for watch in self.watching(message).filter(|w| w.called_at < message.published_at) {
                    watch.pushed.insert(copy.of);
                }
            }
            Seen::Answered(request, status, page) if status.is_success() => {
                let (Body::Store(query), Some(node)) = (&request.body, NodeId::of(request.peer))
                else {
                    return;
                };
                // A question for a shard's newest message is about the time, not the message.
                let is_about_time = query.content_topics.is_empty() && query.limit == Some(1);
                if query.hashes.is_empty() && !is_about_time {
                    // The application's own queries look the same, and owe a subscription nothing.
                    self.note_listing(view, node, request, if has_query { &[] } else { page });
                }
            }
            _ => {}
        }
    }

    pub(crate) fn delivered(&mut self, view: View, id: SubscriptionId, item: &Item) -> Verdict {
        let topic = match item {
            Item::Message(received) => (received.pubsub_topic(), received.content_topic()),
            Item::Gap(gap) => (&gap.pubsub_topic, &gap.content_topic),
            _ => return Ok(()),
        };
        // A hash is needed for each message that has come, read or not, and for each further stamp.
        let seen: usize =
            self.watches.iter().map(|it| it.delivered.len().max(it.pushed.len())).sum();
        let stamps = view.out.ledger.copies.len() - view.out.ledger.messages.len();
        let is_past_the_cap = seen + stamps >= view.config.get_dedup_capacity();
        let mut watches = self.watches.iter_mut().filter(|watch| watch.subscription == Some(id));
        let Some(watch) = watches.find(|watch| watch.covers(topic)) else {
            return Err((
                Promise::Genuine,
                format!("delivered {item:?}, which was not subscribed to"),
            ));
        };
        let received = match item {
            Item::Gap(gap) => return watch.note_gap(view, gap),
            Item::Message(received) => received,
            _ => return Ok(()),
        };
        let index = genuine(view, received)?;
        let (message, name) = (&view.out.ledger.messages[index], || excerpt(received.payload()));
        let is_new = watch.delivered.insert(index, view.now()).is_none();
        // Once the cap has evicted a hash, the floor keeps Store from repeating the message. Nothing
        // but dropping new messages could keep a push from doing so.
        let is_unknowable = is_past_the_cap && !received.is_recovered();
        ensure!(
            watch.unsaved.remove(&index) || is_new || is_unknowable,
            NoDuplicate,
            "delivered {} twice",
            name()
        );
        let was_pushed = self.pushed_at.contains_key(&index);
        ensure!(was_pushed || received.is_recovered(), Genuine, "called {} live", name());

        let is_own = message.author == Some(view.client);
        let must_know =
            is_own && message.published_at > self.started_at + secs(120).min(self.started_at);
        let is_marked_truly = if received.is_ours() { is_own } else { !must_know };
        ensure!(is_marked_truly, Genuine, "mistook the author of {}", name());
        ensure!(
            view.config.get_own_messages() || !received.is_ours(),
            Genuine,
            "showed its own {}",
            name()
        );
        Ok(())
    }

    fn note_listing(
        &mut self,
        view: View,
        node: NodeId,
        request: &Rc<Request>,
        page: &[store::Entry],
    ) {
        let (ledger, weather) = (&view.out.ledger, &view.out.weather);
        let skipping = Some(Fault::Paging(node, PagingBug::SkipsBoundary));
        self.listings.push(Listing {
            request: request.clone(),
            is_deceptive: weather
                .spells()
                .iter()
                .any(|s| s.fault == skipping && s.to >= request.at),
        });
        for entry in page {
            let Some(copy) = ledger.find_copy(entry.hash) else { continue };
            let message = &ledger.messages[copy.of];
            // The listing may have been for another subscription to the same topic.
            if self.watching(message).count() > 1 {
                continue;
            }
            for watch in self
                .watching(message)
                .filter(|w| w.is_owed(view, message, copy) && w.called_at <= request.at)
            {
                watch.listed.insert(copy.of, (node, request.at));
            }
        }
    }

    /// Whether pushes of `shard` come back over the client's link.
    pub(super) fn listens_on(&self, shard: &PubsubTopic) -> bool {
        self.watches.iter().any(|watch| watch.subscription.is_some() && watch.topic.0 == *shard)
    }

    fn watching(&mut self, message: &Message) -> impl Iterator<Item = &mut Watch> {
        self.watches
            .iter_mut()
            .filter(|watch| watch.subscription.is_some() && watch.matches(message))
    }
}

impl Watch {
    fn matches(&self, message: &Message) -> bool {
        self.covers((&message.topic, message.original.content_topic()))
    }

    fn covers(&self, (pubsub, content): (&PubsubTopic, &ContentTopic)) -> bool {
        (self.topic.1 == *content || is_everything(&self.topic.1)) && self.topic.0 == *pubsub
    }

    /// Whether it is to fetch this copy from a Store that has it.
    fn is_owed(&self, view: View, message: &Message, copy: &Copy) -> bool {
        let first_stamp = message.original.timestamp().unwrap_or_default();
        // A message from before the subscription is not new because its sender's clock was ahead.
        let is_in_time = self.reaches_back || self.first_called_at <= message.published_at;
        let is_after_the_start = is_in_time && first_stamp.min(copy.stamp()) >= self.start
            || self.anchored_at(view).is_some_and(|at| at <= message.published_at);
        self.recovery >= USEFUL_WINDOW && is_after_the_start
    }

    /// When it must have seen what the Stores held at its start. All that comes later is owed,
    /// whatever its clock said. Until then only that clock can tell old messages from new ones.
    fn anchored_at(&self, view: View) -> Option<Duration> {
        let (from, to) = (self.first_called_at, self.first_called_at + TIME_TO_ANCHOR);
        let mut spells =
            view.out.weather.spells().iter().filter(|spell| spell.concerns(view.client));
        let was_hindered =
            spells.any(|spell| view.is_felt(spell, from, to) && !spell.is_a_wrong_clock());
        (!was_hindered).then_some(to)
    }
}

/// The place in the ledger of what was received.
pub(super) fn genuine(view: View, received: &Received) -> Result<usize, (Promise, String)> {
    let ledger = &view.out.ledger;
    let copy = ledger.find_copy(received.message().hash(received.pubsub_topic()));
    let copy = copy.filter(|copy| ledger.messages[copy.of].hash == received.hash());
    let detail = || format!("delivered {}, which nobody sent", excerpt(received.payload()));
    copy.map(|copy| copy.of).ok_or_else(|| (Promise::Genuine, detail()))
}

/// Whether this stands for every content topic, as in [`Interest::everything_on`].
pub(crate) fn is_everything(topic: &ContentTopic) -> bool {
    topic.as_str() == "*"
}

/// The start of a payload, quoted and escaped.
pub(crate) fn excerpt(payload: &[u8]) -> String {
    let start = &payload[..payload.len().min(24)];
    format!("\"{}\"", start.trim_ascii_end().escape_ascii())
}

/// A message as a violation names it.
pub(super) fn describe(message: &Message) -> String {
    let at = message.published_at.as_secs_f64();
    format!("{} (published at {at:.3} s)", excerpt(message.original.payload()))
}
