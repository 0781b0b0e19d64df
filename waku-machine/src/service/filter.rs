//! Filter's service side: who wants which topics, and for how long.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::filter::{Action, MAX_TOPICS_PER_PEER, MAX_TOPICS_PER_REQUEST, Request, Response};
use waku_proto::{Bytes, ContentTopic, DecodeError, PeerId, PubsubTopic, RequestId, Status, Wire};

use crate::time::Instant;
use crate::timers::Timers;

/// One pair of topics that a peer can subscribe to. The specification calls it a filter criterion.
type Criterion = (PubsubTopic, ContentTopic);

/// Why a request is refused. The descriptions in the responses are the same as nwaku's.
enum Refusal {
    BadRequest(String),
    NotFound,
    Unavailable(String),
}

impl Refusal {
    fn into_response(self, id: RequestId) -> Response {
        let (status, description) = match self {
            Self::BadRequest(why) => (Status::BadRequest, format!("BAD_REQUEST: {why}")),
            Self::NotFound => (Status::NotFound, "NOT_FOUND: peer has no subscriptions".into()),
            Self::Unavailable(why) => (Status::Unavailable, format!("SERVICE_UNAVAILABLE: {why}")),
        };
        Response::new(id, status, description)
    }
}

#[derive(Debug)]
struct Subscriber {
    criteria: BTreeSet<Criterion>,
}

/// The node's Filter subscriptions. They belong to peers, and outlive connections. Expired ones are
/// removed at the next request or message, so they need no timer.
#[derive(Debug)]
pub(super) struct Filter {
    subscribers: BTreeMap<PeerId, Subscriber>,
    by_criterion: BTreeMap<Criterion, BTreeSet<PeerId>>,
    expiries: Timers<PeerId>,
    max_subscribers: usize,
    lifetime: Duration,
}

impl Filter {
    pub(super) fn new(max_subscribers: usize, lifetime: Duration) -> Self {
        Self {
            subscribers: BTreeMap::new(),
            by_criterion: BTreeMap::new(),
            expiries: Timers::default(),
            max_subscribers,
            lifetime,
        }
    }

    /// The answer to one frame. nwaku gives none to a frame that it cannot decode.
    pub(super) fn handle_frame(
        &mut self,
        now: Instant,
        peer: PeerId,
        frame: Bytes,
    ) -> Option<Response> {
        match Request::decode(frame) {
            Ok(request) => Some(self.handle_request(now, peer, request)),
            Err(DecodeError::Topic(error)) => {
                Some(Refusal::BadRequest(format!("{error}")).into_response(RequestId::new("N/A")))
            }
            Err(_) => None,
        }
    }

    pub(super) fn too_many_requests() -> Response {
        let description = "filter request rejected due rate limit exceeded";
        Response::new(RequestId::new("N/A"), Status::TooManyRequests, description)
    }

    /// The peers that are subscribed to a message with these topics.
    pub(super) fn subscribers_of(
        &mut self,
        now: Instant,
        topic: &PubsubTopic,
        content_topic: &ContentTopic,
    ) -> Vec<PeerId> {
        self.expire(now);
        let peers = self.by_criterion.get(&(topic.clone(), content_topic.clone()));
        peers.into_iter().flatten().copied().collect()
    }

    /// Ends a peer's subscription, and says whether it had one.
    pub(super) fn remove(&mut self, peer: PeerId) -> bool {
        let Some(Subscriber { criteria }) = self.subscribers.remove(&peer) else {
            return false;
        };
        self.expiries.cancel(&peer);
        for criterion in &criteria {
            remove_from_index(&mut self.by_criterion, criterion, peer);
        }
        true
    }

    fn handle_request(&mut self, now: Instant, peer: PeerId, request: Request) -> Response {
        self.expire(now);
        let result = match request.action {
            Action::Ping => self.renew(now, peer),
            Action::Subscribe => {
                requested_criteria(&request).and_then(|new| self.subscribe(now, peer, new))
            }
            Action::Unsubscribe => {
                requested_criteria(&request).and_then(|old| self.unsubscribe(now, peer, old))
            }
            Action::UnsubscribeAll => {
                let was_subscribed = self.remove(peer);
                if was_subscribed { Ok(()) } else { Err(Refusal::NotFound) }
            }
            _ => Err(Refusal::BadRequest("unknown request type".into())),
        };
        match result {
            Ok(()) => Response::new(request.id, Status::Ok, "OK"),
            Err(refusal) => refusal.into_response(request.id),
        }
    }

    fn subscribe(
        &mut self,
        now: Instant,
        peer: PeerId,
        criteria: BTreeSet<Criterion>,
    ) -> Result<(), Refusal> {
        match self.subscribers.get(&peer) {
            // As in nwaku, topics that are already held count again.
            Some(held) if held.criteria.len() + criteria.len() > MAX_TOPICS_PER_PEER => {
                let why = "peer has reached maximum number of filter criteria";
                return Err(Refusal::Unavailable(why.into()));
            }
            None if self.subscribers.len() >= self.max_subscribers => {
                let why = "node has reached maximum number of subscriptions";
                return Err(Refusal::Unavailable(format!("{why}: {}", self.max_subscribers)));
            }
            _ => {}
        }
        for criterion in &criteria {
            self.by_criterion.entry(criterion.clone()).or_default().insert(peer);
        }
        let new = Subscriber { criteria: BTreeSet::new() };
        self.subscribers.entry(peer).or_insert(new).criteria.extend(criteria);
        self.renew(now, peer)
    }

    /// Removes those of `criteria` that the peer is subscribed to. If there were others, the answer
    /// is 404.
    fn unsubscribe(
        &mut self,
        now: Instant,
        peer: PeerId,
        criteria: BTreeSet<Criterion>,
    ) -> Result<(), Refusal> {
        self.renew(now, peer)?;
        let held = &mut self.subscribers.get_mut(&peer).ok_or(Refusal::NotFound)?.criteria;
        let mut result = Ok(());
        for criterion in &criteria {
            if held.remove(criterion) {
                remove_from_index(&mut self.by_criterion, criterion, peer);
            } else {
                result = Err(Refusal::NotFound);
            }
        }
        if held.is_empty() {
            self.remove(peer);
        }
        result
    }

    fn renew(&mut self, now: Instant, peer: PeerId) -> Result<(), Refusal> {
        if !self.subscribers.contains_key(&peer) {
            return Err(Refusal::NotFound);
        }
        self.expiries.set(peer, now + self.lifetime);
        Ok(())
    }

    fn expire(&mut self, now: Instant) {
        while let Some(peer) = self.expiries.pop_due(now) {
            self.remove(peer);
        }
    }
}

fn requested_criteria(request: &Request) -> Result<BTreeSet<Criterion>, Refusal> {
    match (&request.pubsub_topic, request.content_topics.len()) {
        (None, _) | (_, 0) => {
            Err(Refusal::BadRequest("pubsubTopic and contentTopics must be specified".into()))
        }
        (Some(topic), ..=MAX_TOPICS_PER_REQUEST) => {
            Ok(request.content_topics.iter().map(|each| (topic.clone(), each.clone())).collect())
        }
        _ => Err(Refusal::BadRequest(format!(
            "exceeds maximum content topics: {MAX_TOPICS_PER_REQUEST}"
        ))),
    }
}

fn remove_from_index(
    by_criterion: &mut BTreeMap<Criterion, BTreeSet<PeerId>>,
    criterion: &Criterion,
    peer: PeerId,
) {
    let Some(peers) = by_criterion.get_mut(criterion) else { return };
    peers.remove(&peer);
    if peers.is_empty() {
        by_criterion.remove(criterion);
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_set, vec};
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::Action::{Ping, Subscribe, Unsubscribe, UnsubscribeAll};
    use super::*;
    use crate::properties::{at, peer, secs, seeded};

    fn topic<T: core::str::FromStr<Err: core::fmt::Debug>>(number: u16) -> T {
        format!("{number}").parse().unwrap()
    }

    fn request(action: Action, topics: impl IntoIterator<Item = u16>) -> Request {
        let topics = topics.into_iter().map(topic).collect();
        Request::new(RequestId::new("r"), action).with_topics(topic(0), topics)
    }

    #[test]
    fn topics_are_limited_per_request_and_per_peer() {
        let mut filter = Filter::new(1, secs(300));
        let mut add =
            |topics| filter.handle_request(at(0), peer(1), request(Subscribe, topics)).status;
        assert_eq!(add(0..101), Status::BadRequest);
        assert!((0..10).all(|batch| add(batch * 100..batch * 100 + 100) == Status::Ok));
        assert_eq!(add(0..1), Status::Unavailable);
    }

    #[test]
    fn junk_gets_no_answer() {
        assert_eq!(Filter::new(1, secs(1)).handle_frame(at(0), peer(1), "junk".into()), None);
    }

    proptest! {
        #![proptest_config(seeded())]

        /// The model is each peer's topics and the time of its last good request.
        #[test]
        fn follows_a_table_of_topics(
            steps in vec(
                (
                    0..5u64,
                    0..3u16,
                    select(&[Ping, Subscribe, Subscribe, Unsubscribe, UnsubscribeAll]),
                    btree_set(0..3u16, 0..3),
                ),
                0..60,
            ),
        ) {
            let mut filter = Filter::new(2, secs(10));
            let mut now = 0;
            let mut model = BTreeMap::<u16, (BTreeSet<u16>, u64)>::new();
            for (wait, who, action, topics) in steps {
                now += wait;
                model.retain(|_, (held, last)| !held.is_empty() && now < *last + 10);
                let (held, _) = model.get(&who).cloned().unwrap_or_default();
                let (expected, next) = match action {
                    Subscribe | Unsubscribe if topics.is_empty() => (400, None),
                    Subscribe if held.is_empty() && model.len() == 2 => (503, None),
                    Subscribe => (200, Some(&held | &topics)),
                    _ if held.is_empty() => (404, None),
                    Ping => (200, Some(held)),
                    Unsubscribe if topics.is_subset(&held) => (200, Some(&held - &topics)),
                    Unsubscribe => (404, Some(&held - &topics)),
                    _ => (200, Some(BTreeSet::new())),
                };
                if let Some(held) = next {
                    model.insert(who, (held, now));
                }

                let response = filter.handle_request(at(now), peer(who), request(action, topics));
                prop_assert_eq!(response.status.code(), expected);
                for number in 0..3 {
                    let wanting = model.iter().filter(|(_, (held, _))| held.contains(&number));
                    let wanting: Vec<_> = wanting.map(|(who, _)| peer(*who)).collect();
                    let subscribers = filter.subscribers_of(at(now), &topic(0), &topic(number));
                    prop_assert_eq!(subscribers, wanting);
                }
                prop_assert!(filter.by_criterion.values().all(|peers| !peers.is_empty()));
            }
        }
    }
}
