//! The topics of subscriptions and messages, as the simulator keeps track of them.

use waku_machine::Network;
use waku_machine::proto::{ContentTopic, PubsubTopic};

/// A content topic on one pubsub topic.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TopicPair {
    pub(crate) pubsub: PubsubTopic,
    pub(crate) content: ContentTopic,
}

impl TopicPair {
    /// Pairs `content` with the pubsub topic that the application has `named`, or else with the shard
    /// to which `network` routes it. Returns `None` if there is neither.
    pub(crate) fn resolve(
        network: &Network,
        named: Option<&PubsubTopic>,
        content: &ContentTopic,
    ) -> Option<Self> {
        let pubsub = named.cloned().or_else(|| network.route(content).ok())?;
        Some(Self { pubsub, content: content.clone() })
    }

    /// Whether a subscription to this pair gets the messages that have these topics.
    pub(crate) fn covers(&self, pubsub: &PubsubTopic, content: &ContentTopic) -> bool {
        let covers_content = self.content == *content || is_wildcard(&self.content);
        covers_content && self.pubsub == *pubsub
    }
}

/// Whether this stands for every content topic, as it does in
/// [`Interest::everything_on`](waku_machine::Interest::everything_on).
pub(crate) fn is_wildcard(topic: &ContentTopic) -> bool {
    topic.as_str() == "*"
}
