//! Decides what to ask next for one part of a query: up to ten topics of one shard, or a list of
//! hashes.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use waku_proto::store::{self, MAX_HASHES_PER_QUERY, MAX_PAGE_LEN};
use waku_proto::{ContentTopic, MessageHash, PeerId, PubsubTopic, Timestamp};

use super::Bookmark;
use crate::item::{Gap, GapCause, Received};
use crate::pager::Pager;
use crate::peers::PeerFailure;
use crate::restamp;

#[derive(Debug)]
pub(super) enum Source {
    /// `last` is the last message that was taken; anything up to it is a repeat.
    Range {
        pager: Pager,
        forward: bool,
        last: Option<Bookmark>,
    },
    /// `batch` goes to one Store after another, until it is found or all have `answered`.
    Hashes {
        rest: Vec<MessageHash>,
        batch: Vec<MessageHash>,
        answered: Vec<PeerId>,
    },
    Exhausted,
}

#[derive(Debug)]
pub(super) struct Part {
    pub(super) shard: PubsubTopic,
    topics: Vec<ContentTopic>,
    source: Source,
    /// The Store that gave the last page.
    pub(super) peer: Option<PeerId>,
    pub(super) buffer: VecDeque<(Bookmark, Received)>,
}

impl Part {
    pub(super) fn new(shard: PubsubTopic, topics: Vec<ContentTopic>, source: Source) -> Self {
        Self { shard, topics, source, peer: None, buffer: VecDeque::new() }
    }

    /// Whether a page must come before anything more can be said about this part.
    pub(super) fn is_starved(&self) -> bool {
        self.buffer.is_empty()
            && match &self.source {
                Source::Range { pager, .. } => !pager.is_exhausted(),
                Source::Hashes { rest, batch, .. } => !rest.is_empty() || !batch.is_empty(),
                Source::Exhausted => false,
            }
    }

    /// Whether `peer` has already said that it lacks the hashes in hand.
    pub(super) fn has_asked(&self, peer: &PeerId) -> bool {
        matches!(&self.source, Source::Hashes { answered, .. } if answered.contains(peer))
    }

    /// Leaves out the hashes in hand, if any Store has answered for them. Returns true if so.
    pub(super) fn skip_batch(&mut self) -> bool {
        let Source::Hashes { batch, answered, .. } = &mut self.source else { return false };
        let is_answered = !core::mem::take(answered).is_empty();
        if is_answered {
            batch.clear();
        }
        is_answered
    }

    pub(super) fn request(&mut self, peer: PeerId, page_len: usize) -> store::Request {
        let is_same_peer = self.peer.replace(peer) == Some(peer);
        let mut request = store::Request::default();
        match &mut self.source {
            Source::Range { pager, .. } => {
                if !is_same_peer {
                    pager.resume();
                }
                request = pager.request(&self.shard, self.topics.clone());
                request.limit = Some(page_len as u64);
            }
            Source::Hashes { rest, batch, answered } => {
                if batch.is_empty() {
                    answered.clear();
                    *batch = rest
                        .split_off(rest.len().saturating_sub(page_len.min(MAX_HASHES_PER_QUERY)));
                }
                (request.hashes, request.forward) = (batch.clone(), true);
                request.limit = Some(MAX_PAGE_LEN as u64);
            }
            Source::Exhausted => {}
        }
        request.include_data = true;
        request
    }

    /// Keeps what was asked for, in order, and nothing twice.
    pub(super) fn handle_page(
        &mut self,
        peer: PeerId,
        page: &store::Response,
    ) -> Result<(), PeerFailure> {
        let mut found = Vec::new();
        for entry in &page.entries {
            let Some((pubsub_topic, message)) = entry.data.clone() else { continue };
            if message.hash(&pubsub_topic) != entry.hash {
                return Err(PeerFailure::BadPage);
            }
            if pubsub_topic == self.shard && self.topics.contains(message.content_topic()) {
                let place =
                    Bookmark { stamp: message.timestamp().unwrap_or_default(), hash: entry.hash };
                let hash =
                    restamp::original(&message).map_or(entry.hash, |it| it.hash(&pubsub_topic));
                found.push((
                    place,
                    Received { message, pubsub_topic, hash, peer, recovered: true, ours: false },
                ));
            }
        }
        found.sort_by_key(|(place, _)| *place);
        found.dedup_by_key(|(place, _)| *place);

        match &mut self.source {
            Source::Range { pager, forward, last } => {
                let (start, end) = pager.rest();
                let is_next = |place: &Bookmark| {
                    last.is_none_or(|it| *place != it && (*place > it) == *forward)
                };
                found.retain(|(place, _)| (start..=end).contains(&place.stamp) && is_next(place));
                if !*forward {
                    found.reverse();
                }
                pager.turn(page)?;
                *last = found.last().map(|(place, _)| *place).or(*last);
                pager.settle(last.map(|place| place.stamp));
            }
            Source::Hashes { batch, answered, .. } => {
                found.retain(|(place, _)| batch.contains(&place.hash));
                batch.retain(|hash| found.iter().all(|(place, _)| place.hash != *hash));
                // A node that cuts the page short has not said that the rest is absent.
                match page.cursor {
                    None => answered.push(peer),
                    Some(_) if found.is_empty() => return Err(PeerFailure::BadPage),
                    Some(_) => {}
                }
            }
            Source::Exhausted => found.clear(),
        }
        self.buffer.extend(found);
        Ok(())
    }

    /// The next request starts afresh from the last message, whoever gets it.
    pub(super) fn handle_failure(&mut self) {
        self.peer = None;
    }

    /// Ends the part, and returns what was not fetched.
    pub(super) fn give_up(&mut self) -> impl Iterator<Item = Gap> {
        let (start, end) = match core::mem::replace(&mut self.source, Source::Exhausted) {
            Source::Range { pager, .. } => pager.rest(),
            _ => (Timestamp::MIN, Timestamp::MAX),
        };
        let pubsub_topic = self.shard.clone();
        self.topics.drain(..).map(move |content_topic| Gap {
            pubsub_topic: pubsub_topic.clone(),
            content_topic,
            start,
            end,
            cause: GapCause::NoStore,
        })
    }
}
