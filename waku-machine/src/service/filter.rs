//! Filter's service side: who wants which topics, and for how long.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::filter::{Action, MAX_TOPICS_PER_PEER, MAX_TOPICS_PER_REQUEST, Request, Response};
use waku_proto::{Bytes, ContentTopic, DecodeError, PeerId, PubsubTopic, RequestId, Status, Wire};

use crate::time::Instant;

type Criterion = (PubsubTopic, ContentTopic);

/// In nwaku's words.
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
    expires: Instant,
}

/// Subscriptions belong to peers, and outlive connections. They expire when next looked at, so
/// there is no deadline.
#[derive(Debug)]
pub(super) struct Filter {
    subscribers: BTreeMap<PeerId, Subscriber>,
    audiences: BTreeMap<Criterion, BTreeSet<PeerId>>,
    expiries: BTreeSet<(Instant, PeerId)>,
    max_subscribers: usize,
    lifetime: Duration,
}

impl Filter {
    pub(super) fn new(max_subscribers: usize, lifetime: Duration) -> Self {
        Self {
            subscribers: BTreeMap::new(),
            audiences: BTreeMap::new(),
            expiries: BTreeSet::new(),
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

    /// Who gets a message.
    pub(super) fn audience(
        &mut self,
        now: Instant,
        topic: &PubsubTopic,
        content_topic: &ContentTopic,
    ) -> Vec<PeerId> {
        self.expire(now);
        let audience = self.audiences.get(&(topic.clone(), content_topic.clone()));
        audience.into_iter().flatten().copied().collect()
    }

    /// Ends a peer's subscription, and says whether it had one.
    pub(super) fn remove(&mut self, peer: PeerId) -> bool {
        let Some(Subscriber { criteria, expires }) = self.subscribers.remove(&peer) else {
            return false;
        };
        self.expiries.remove(&(expires, peer));
        criteria.iter().for_each(|criterion| leave(&mut self.audiences, criterion, peer));
        true
    }

    fn handle_request(&mut self, now: Instant, peer: PeerId, request: Request) -> Response {
        self.expire(now);
        let result = match request.action {
            Action::Ping => self.renew(now, peer),
            Action::Subscribe => criteria(&request).and_then(|new| self.subscribe(now, peer, new)),
            Action::Unsubscribe => {
                criteria(&request).and_then(|old| self.unsubscribe(now, peer, old))
            }
            Action::UnsubscribeAll => self.remove(peer).then_some(()).ok_or(Refusal::NotFound),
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
            self.audiences.entry(criterion.clone()).or_default().insert(peer);
        }
        let new = Subscriber { criteria: BTreeSet::new(), expires: now };
        self.subscribers.entry(peer).or_insert(new).criteria.extend(criteria);
        self.renew(now, peer)
    }

    /// Removes every topic that is held, and answers 404 if any was not.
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
                leave(&mut self.audiences, criterion, peer);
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
        let subscriber = self.subscribers.get_mut(&peer).ok_or(Refusal::NotFound)?;
        self.expiries.remove(&(subscriber.expires, peer));
        subscriber.expires = now + self.lifetime;
        self.expiries.insert((subscriber.expires, peer));
        Ok(())
    }

    fn expire(&mut self, now: Instant) {
        while let Some(&(expires, peer)) = self.expiries.first()
            && expires <= now
        {
            self.remove(peer);
        }
    }
}

fn criteria(request: &Request) -> Result<BTreeSet<Criterion>, Refusal> {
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

fn leave(audiences: &mut BTreeMap<Criterion, BTreeSet<PeerId>>, topic: &Criterion, peer: PeerId) {
    if let Some(audience) = audiences.get_mut(topic)
        && audience.remove(&peer)
        && audience.is_empty()
    {
        audiences.remove(topic);
    }
}
