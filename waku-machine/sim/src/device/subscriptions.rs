//! The subscriptions of a simulated client, as the oracle and the next restart need to know them.

use waku_machine::proto::{ContentTopic, Timestamp};
use waku_machine::{Interest, SubscriptionId};

use super::Device;
use crate::env::Outside;
use crate::topics::{TopicPair, is_wildcard};

/// Who made a subscription.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Owner {
    /// A test made it from outside, so the device makes it again after a restart.
    Test,
    /// The device's application made it, and subscribes again by itself.
    Application,
    /// A channel made it, and also reads it.
    Channel,
}

#[derive(Debug)]
pub(super) struct Subscription {
    pub(super) id: SubscriptionId,
    pub(super) owner: Owner,
    /// The interest with which it was made.
    interest: Interest,
    /// The topics that it has now.
    pub(super) topics: Vec<ContentTopic>,
    /// Whether it may have an item for the application.
    pub(super) is_readable: bool,
}

impl Subscription {
    /// The same interest, with the topics that it has now.
    pub(super) fn into_interest(self) -> Interest {
        let interest = match self.interest.get_pubsub_topic().cloned() {
            Some(topic) if self.topics.iter().any(is_wildcard) => Interest::everything_on(topic),
            Some(topic) => Interest::new(self.topics).pubsub_topic(topic),
            None => Interest::new(self.topics),
        };
        let interest = interest.recovery(self.interest.get_recovery());
        match self.interest.get_since() {
            Some(since) => interest.since(since),
            None => interest,
        }
    }
}

impl Device {
    /// Every topic that the client is subscribed to, sorted and without repeats.
    pub(crate) fn topics(&self) -> Vec<TopicPair> {
        let mut topics = Vec::new();
        for subscription in &self.subscriptions {
            let named = subscription.interest.get_pubsub_topic();
            let resolve = |content| TopicPair::resolve(self.config.network(), named, content);
            topics.extend(subscription.topics.iter().filter_map(resolve));
        }
        topics.sort();
        topics.dedup();
        topics
    }

    pub(super) fn add_subscription(
        &mut self,
        out: &mut Outside,
        id: SubscriptionId,
        interest: Interest,
        owner: Owner,
    ) {
        let topics = interest.get_topics().to_vec();
        let since = interest.get_since();
        let new = Subscription { id, owner, interest, topics: Vec::new(), is_readable: false };
        self.subscriptions.push(new);
        self.add_topics(out, id, topics, since);
    }

    pub(super) fn remove_subscription(&mut self, id: SubscriptionId) {
        self.oracle.subscriptions.unsubscribed(id);
        self.subscriptions.retain(|subscription| subscription.id != id);
    }

    /// `since` is the time from which the application wants their past messages, if it wants any.
    pub(super) fn add_topics(
        &mut self,
        out: &mut Outside,
        id: SubscriptionId,
        topics: Vec<ContentTopic>,
        since: Option<Timestamp>,
    ) {
        let Some(subscription) = self.subscription_mut(id) else { return };
        let interest = subscription.interest.clone();
        subscription.topics.retain(|topic| !topics.contains(topic));
        subscription.topics.extend(topics.iter().cloned());
        self.check(out, |oracle, view| {
            oracle.subscriptions.topics_added(view, id, &interest, &topics, since);
            Ok(())
        });
    }

    pub(super) fn remove_topics(&mut self, id: SubscriptionId, topics: &[ContentTopic]) {
        self.oracle.subscriptions.topics_removed(id, topics);
        if let Some(subscription) = self.subscription_mut(id) {
            subscription.topics.retain(|topic| !topics.contains(topic));
        }
    }

    pub(super) fn subscription_mut(&mut self, id: SubscriptionId) -> Option<&mut Subscription> {
        self.subscriptions.iter_mut().find(|subscription| subscription.id == id)
    }
}
