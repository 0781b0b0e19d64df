//! What the oracle knows about one topic of one subscription.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use waku_machine::proto::Timestamp;
use waku_machine::{Gap, Received, SubscriptionId};

use crate::ledger::{MessageCopy, MessageIndex, MessageRecord, excerpt};
use crate::names::{NodeId, secs};
use crate::oracle::{CheckResult, View, ensure};
use crate::topics::TopicPair;

/// How long a new subscription may take to get its baseline: to connect, to ask the Stores what they
/// hold already, and to save that.
pub(super) const TIME_TO_GET_BASELINE: Duration = secs(15);
/// With a shorter recovery window than this, a missed message may be too old before the client can know
/// of it.
const MIN_USEFUL_RECOVERY_WINDOW: Duration = secs(3600);

/// One topic of one subscription. With storage, the record lives on through restarts.
#[derive(Debug)]
pub(super) struct SubscribedTopic {
    /// It is `None` from a restart until the application subscribes again.
    pub(super) subscription: Option<SubscriptionId>,
    pub(super) pair: TopicPair,
    /// When the application last subscribed.
    pub(super) subscribed_at: Duration,
    /// When the application first subscribed, in this process or an earlier one.
    pub(super) first_subscribed_at: Duration,
    /// The earliest timestamp that the client must recover from Stores.
    pub(super) start: Timestamp,
    /// Whether the application has asked for messages from before it subscribed.
    reaches_back: bool,
    /// Whether storage may have given it the position of a subscription that had ended.
    pub(super) has_inherited_position: bool,
    /// How old a missed message may be for the client still to fetch it.
    pub(super) recovery_window: Duration,
    /// When each message was last delivered, which is also when it was acknowledged.
    pub(super) delivered: FxHashMap<MessageIndex, Duration>,
    /// The delivered messages that may come once more, because storage may not know of their delivery.
    may_repeat: FxHashSet<MessageIndex>,
    /// The messages that have reached the present process live.
    pub(super) pushed: FxHashSet<MessageIndex>,
    /// The messages that a Store has listed to the present process.
    pub(super) listed: FxHashMap<MessageIndex, Listed>,
    /// The gaps that have been reported.
    pub(super) gaps: Vec<Gap>,
}

/// The latest comparison in which a message appeared, or else the latest survey.
#[derive(Clone, Copy, Debug)]
pub(super) struct Listed {
    pub(super) store: NodeId,
    pub(super) asked_at: Duration,
    /// Whether it was a comparison's, and not only a survey's.
    pub(super) is_from_comparison: bool,
}

impl SubscribedTopic {
    /// A topic that is subscribed to from now on.
    pub(super) fn new(
        view: View,
        id: SubscriptionId,
        pair: TopicPair,
        recovery_window: Duration,
    ) -> Self {
        Self {
            subscription: Some(id),
            pair,
            subscribed_at: view.now(),
            first_subscribed_at: view.now(),
            // The client may know that its clock is behind, and then starts at the network's time.
            start: view.wall.max(view.correct_wall()),
            reaches_back: false,
            has_inherited_position: false,
            recovery_window,
            delivered: FxHashMap::default(),
            may_repeat: FxHashSet::default(),
            pushed: FxHashSet::default(),
            listed: FxHashMap::default(),
            gaps: Vec::new(),
        }
    }

    /// The application wants the stored messages from `since` on.
    pub(super) fn reach_back_to(&mut self, since: Timestamp) {
        self.start = since;
        self.reaches_back = true;
    }

    /// The application has subscribed again after a restart.
    pub(super) fn resubscribed(&mut self, now: Duration, id: SubscriptionId) {
        self.subscription = Some(id);
        self.subscribed_at = now;
    }

    /// The client's process has ended. `is_saved` says whether storage must have what happened at a
    /// given time. `ended` are the topics of the subscriptions that the application has ended.
    pub(super) fn exited(&mut self, is_saved: impl Fn(Duration) -> bool, ended: &[Self]) {
        self.subscription = None;
        self.pushed.clear();
        self.listed.clear();

        // Exception: a message may come again if its acknowledgement had no time to reach storage.
        for (message, delivered_at) in &self.delivered {
            if !is_saved(*delivered_at) {
                self.may_repeat.insert(*message);
            }
        }
        // Exception: subscriptions have no names, so after the restart this one may get the position
        // of an ended one to the same topic. What that one never delivered then comes again.
        for other in ended.iter().filter(|other| other.pair == self.pair) {
            self.has_inherited_position = true;
            let delivered = self.delivered.keys();
            self.may_repeat.extend(delivered.filter(|it| !other.delivered.contains_key(it)));
        }
    }

    /// Whether the client's present process has this subscription.
    pub(super) fn is_active(&self) -> bool {
        self.subscription.is_some()
    }

    pub(super) fn matches(&self, message: &MessageRecord) -> bool {
        self.pair.covers(&message.pubsub_topic, message.original.content_topic())
    }

    /// Records a delivery, and checks that it is the first of this message.
    pub(super) fn check_not_repeated(
        &mut self,
        view: View,
        message: &MessageRecord,
        received: &Received,
        may_be_forgotten: bool,
    ) -> CheckResult {
        let previous_delivery = self.delivered.insert(message.index, view.now());
        let may_repeat_once = self.may_repeat.remove(&message.index);
        ensure!(
            previous_delivery.is_none() || may_repeat_once || may_be_forgotten,
            NoDuplicate,
            "delivered {} twice",
            excerpt(received.payload())
        );
        Ok(())
    }

    /// Exception: a subscription with a short recovery window is not held to recovering anything.
    pub(super) fn has_useful_recovery_window(&self) -> bool {
        self.recovery_window >= MIN_USEFUL_RECOVERY_WINDOW
    }

    /// Whether the client must fetch `copy` for this subscription, if it has missed it and a Store has it.
    pub(super) fn must_recover(&self, view: View, copy: &MessageCopy) -> bool {
        let message = view.ledger().message_of(copy);
        self.has_useful_recovery_window()
            && (self.is_new_by_timestamp(message, copy) || self.is_new_by_baseline(view, message))
    }

    /// Whether both the first timestamp of the message and that of this copy lie after the start.
    fn is_new_by_timestamp(&self, message: &MessageRecord, copy: &MessageCopy) -> bool {
        // Exception: a message from before the subscription does not become new because its sender's
        // clock was ahead.
        if !self.reaches_back && message.published_at < self.first_subscribed_at {
            return false;
        }
        let first_timestamp = message.original.timestamp().unwrap_or_default();
        first_timestamp.min(copy.timestamp()) >= self.start
    }

    /// Whether the message was published when the client must already have seen what the Stores held at
    /// the start. It can then tell that the message is new, whatever its own clock says.
    ///
    /// Exception: if any fault but a wrong clock may have delayed that baseline, only timestamps count.
    fn is_new_by_baseline(&self, view: View, message: &MessageRecord) -> bool {
        let baseline_due = self.first_subscribed_at + TIME_TO_GET_BASELINE;
        let may_be_delayed = view.fault_periods().any(|period| {
            !period.is_wrong_clock()
                && view.may_affect(period, self.first_subscribed_at, baseline_due)
        });
        !may_be_delayed && baseline_due <= message.published_at
    }
}
