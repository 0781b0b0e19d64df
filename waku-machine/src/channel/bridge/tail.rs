//! Reads the end of the past again, if too few Stores have taken part in reading it.
//!
//! The Stores that answered may have had a hole. A message that they lack in the middle of the past
//! is named by a later one, and so is searched for. Nothing names the last few.

use core::task::Poll;
use core::time::Duration;

use waku_proto::Timestamp;

use super::queries::Running;
use crate::channel::carrier::Carrier;
use crate::channel::machine::Channel;
use crate::{Instant, Item, Now, Query, QueryId, Received};

/// The wait before the first attempt, which doubles up to [`MAX_WAIT`].
const FIRST_WAIT: Duration = Duration::from_secs(30);
const MAX_WAIT: Duration = Duration::from_secs(300);
/// These take about an hour. A client may never have enough Stores, and must not ask for ever.
const MAX_ATTEMPTS: u32 = 15;

#[derive(Debug)]
pub(super) struct Tail {
    /// What has not been read yet. It is usually empty, and then an attempt downloads nothing.
    since: Timestamp,
    until: Timestamp,
    state: State,
    /// How many queries have ended, or could not start.
    attempts: u32,
}

#[derive(Debug)]
enum State {
    WaitingUntil(Instant),
    Reading(Running),
    Done,
}

impl Tail {
    /// The past has just been read, and no Store has given a message from `since` on.
    pub(super) fn new(now: Now, since: Timestamp) -> Self {
        let state = State::WaitingUntil(now.mono + FIRST_WAIT);
        Self { since, until: now.wall.max(since), state, attempts: 0 }
    }

    /// The next message that a further Store has, if one is ready and the channel has room.
    pub(super) fn read(
        &mut self,
        now: Now,
        client: &mut impl Carrier,
        channel: &Channel,
    ) -> Option<Received> {
        if matches!(self.state, State::WaitingUntil(at) if at <= now.mono) {
            let query = Query::new([channel.config().topic.clone()]);
            let query = query.since(self.since).until(self.until);
            match Running::start(now, client, channel.config(), query) {
                Ok(query) => self.state = State::Reading(query),
                Err(_) => self.try_later(now),
            }
        }
        while let State::Reading(query) = &mut self.state
            && channel.can_receive()
            && let Poll::Ready(item) = query.poll(now, client)
        {
            match item {
                Some(Item::Message(received)) => {
                    self.since = self.since.max(after(&received)).min(self.until);
                    return Some(received);
                }
                Some(_) => {}
                None if client.has_read_enough_stores(query.id) => self.state = State::Done,
                None => self.try_later(now),
            }
        }
        None
    }

    fn try_later(&mut self, now: Now) {
        self.attempts += 1;
        let wait = (FIRST_WAIT * 2u32.pow(self.attempts)).min(MAX_WAIT);
        let is_over = self.attempts == MAX_ATTEMPTS;
        self.state = if is_over { State::Done } else { State::WaitingUntil(now.mono + wait) };
    }

    /// Where the part that has not been read begins, unless all of it has been.
    pub(super) fn unread_from(&self) -> Option<Timestamp> {
        if let State::Done = self.state { None } else { Some(self.since) }
    }

    /// Returns true if the query is ours.
    pub(super) fn handle_readable(&mut self, id: QueryId) -> bool {
        let State::Reading(query) = &mut self.state else { return false };
        query.handle_readable(id)
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        if let State::WaitingUntil(at) = self.state { Some(at) } else { None }
    }

    pub(super) fn cancel(self, now: Now, client: &mut impl Carrier) {
        if let State::Reading(query) = self.state {
            client.cancel_query(now, query.id);
        }
    }
}

/// The first timestamp after that of a stored message.
pub(super) fn after(received: &Received) -> Timestamp {
    received.message().timestamp().unwrap_or_default() + Duration::from_nanos(1)
}
