//! The record of which Stores a client has asked for which topics and times.

use std::rc::Rc;
use std::time::Duration;

use waku_machine::proto::{MessageHash, Timestamp, store};

use crate::fault::{Fault, PagingBug};
use crate::ledger::{MessageCopy, MessageRecord};
use crate::names::NodeId;
use crate::oracle::View;
use crate::tap::{Body, Request};
use crate::topics::TopicPair;

/// A Store request by topic and time, to which the Store has answered with a list of what it holds.
#[derive(Debug)]
pub(super) struct Listing {
    pub(super) store: NodeId,
    request: Rc<Request>,
    /// The hashes in the answer.
    pub(super) hashes: Vec<MessageHash>,
    /// Whether the Store had a paging bug that leaves out messages in a way that nobody can notice.
    may_have_skipped: bool,
}

impl Listing {
    /// Returns `None` if `request`, which has just been answered with success, is of another kind.
    pub(super) fn of(view: View, request: &Rc<Request>, entries: &[store::Entry]) -> Option<Self> {
        let Body::Store(query) = &request.body else { return None };
        let store = NodeId::of(request.peer)?;
        let is_lookup_by_hash = !query.hashes.is_empty();
        // The client asks for the newest message of a shard to learn the time, not to get the message.
        let is_for_the_time = query.content_topics.is_empty() && query.limit == Some(1);
        if is_lookup_by_hash || is_for_the_time {
            return None;
        }
        let skipping = Fault::Paging(store, PagingBug::SkipsBoundary);
        let may_have_skipped =
            view.fault_history().periods_of(skipping).any(|period| period.to >= request.at);
        let hashes = entries.iter().map(|entry| entry.hash).collect();
        Some(Self { store, request: request.clone(), hashes, may_have_skipped })
    }

    pub(super) fn asked_at(&self) -> Duration {
        self.request.at
    }

    /// A comparison reads forwards. The survey that may come before it reads backwards, and only to
    /// find where the comparison starts.
    pub(super) fn is_comparison(&self) -> bool {
        matches!(&self.request.body, Body::Store(query) if query.forward)
    }

    pub(super) fn is_comparison_for(&self, pair: &TopicPair) -> bool {
        let Body::Store(query) = &self.request.body else { return false };
        let names_topic =
            query.content_topics.is_empty() || query.content_topics.contains(&pair.content);
        self.is_comparison() && query.pubsub_topic.as_ref() == Some(&pair.pubsub) && names_topic
    }

    /// Whether the request's topics and range of time include this `copy` of `message`.
    pub(super) fn covers(&self, message: &MessageRecord, copy: &MessageCopy) -> bool {
        let Body::Store(query) = &self.request.body else { return false };
        let start = query.time_start.unwrap_or(Timestamp::MIN);
        let end = query.time_end.unwrap_or(Timestamp::MAX);
        let covers_content_topic = query.content_topics.is_empty()
            || query.content_topics.contains(message.original.content_topic());
        (start..=end).contains(&copy.timestamp())
            && query.pubsub_topic.as_ref() == Some(&message.pubsub_topic)
            && covers_content_topic
    }

    /// Whether the Store may have left `copy` out of its answer, because it never stored the copy or
    /// because of its paging bug.
    pub(super) fn may_have_left_out(&self, copy: &MessageCopy) -> bool {
        self.may_have_skipped || copy.stored_at(self.store).is_none()
    }
}
