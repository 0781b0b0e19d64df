//! Reads the end of the past again, if too few Stores have taken part in reading it.
//!
//! The Stores that answered may have had a hole. A message that they lack in the middle of the past
//! is named by a later one, and so is searched for. Nothing names the last few.
//!
//! The attempts ask only for what follows the last message, and so usually download nothing. When
//! a further Store answers, the latest messages are read once more, since one may lie between them.

use alloc::collections::VecDeque;
use core::task::Poll;
use core::time::Duration;

use waku_proto::Timestamp;

use super::queries::Running;
use crate::channel::carrier::Carrier;
use crate::channel::config::Config;
use crate::channel::machine::Channel;
use crate::{Instant, Item, Now, Query, QueryId, Received};

/// The wait before the first attempt, which doubles up to [`MAX_WAIT`].
const FIRST_WAIT: Duration = Duration::from_secs(30);
const MAX_WAIT: Duration = Duration::from_secs(300);
/// The wait before the latest messages are read once more.
const REREAD_WAIT: Duration = Duration::from_secs(1);
/// That many attempts take about an hour. A client may never have enough Stores, and must not ask for ever.
const MAX_ATTEMPTS: u32 = 15;
/// How many of the latest messages are read once more, and how many bytes they may have together.
const MAX_REREAD_MESSAGES: usize = 100;
const MAX_REREAD_BYTES: usize = 512 << 10;

/// The end of what a query for the past has given so far.
#[derive(Debug, Default)]
pub(super) struct Latest {
    /// The first timestamp after all messages that are not in `messages`.
    start: Timestamp,
    /// The first timestamp after each message, and the length of its payload.
    messages: VecDeque<(Timestamp, usize)>,
    bytes: usize,
}

impl Latest {
    pub(super) fn new(start: Timestamp) -> Self {
        Self { start, ..Self::default() }
    }

    /// It keeps no more than the log does, which would not know a repeat of an older message.
    pub(super) fn push(&mut self, received: &Received, config: &Config) {
        self.messages.push_back((after(received), received.payload().len()));
        self.bytes += received.payload().len();
        let max_len = MAX_REREAD_MESSAGES.min(config.log.messages);
        while (self.messages.len() > max_len || self.bytes > MAX_REREAD_BYTES)
            && let Some((after, len)) = self.messages.pop_front()
        {
            self.start = after;
            self.bytes -= len;
        }
    }

    fn end(&self) -> Timestamp {
        self.messages.back().map_or(self.start, |(after, _)| *after)
    }
}

#[derive(Debug)]
pub(super) struct Tail {
    /// Where the next attempt starts.
    since: Timestamp,
    /// Where reading starts once more when a further Store has answered.
    reread_from: Timestamp,
    /// The fewest Stores that any query so far has lacked.
    stores_lacking: usize,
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
    /// The past has just been read up to `latest`, and ends at `until`. This takes over what `earlier`
    /// has left unread.
    pub(super) fn new(
        now: Now,
        latest: &Latest,
        until: Timestamp,
        stores_lacking: usize,
        earlier: Option<&Self>,
    ) -> Self {
        let since = latest.end();
        let earlier = earlier.filter(|tail| !matches!(tail.state, State::Done));
        let left_unread = earlier.map_or(Timestamp::MAX, |tail| tail.reread_from);
        let until = earlier.map_or(until, |tail| until.max(tail.until));
        Self {
            since,
            reread_from: latest.start.min(left_unread),
            stores_lacking,
            until: until.max(since),
            state: State::WaitingUntil(now.mono + FIRST_WAIT),
            attempts: 0,
        }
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
                None => {
                    let stores_lacking = client.stores_lacking(query.id);
                    self.handle_end(now, stores_lacking);
                }
            }
        }
        None
    }

    fn handle_end(&mut self, now: Now, stores_lacking: usize) {
        if stores_lacking < self.stores_lacking {
            self.stores_lacking = stores_lacking;
            self.since = self.reread_from;
            self.state = State::WaitingUntil(now.mono + REREAD_WAIT);
        } else if stores_lacking == 0 {
            self.state = State::Done;
        } else {
            self.try_later(now);
        }
    }

    fn try_later(&mut self, now: Now) {
        self.attempts += 1;
        let wait = (FIRST_WAIT * 2u32.pow(self.attempts)).min(MAX_WAIT);
        let is_over = self.attempts == MAX_ATTEMPTS;
        self.state = if is_over { State::Done } else { State::WaitingUntil(now.mono + wait) };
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
fn after(received: &Received) -> Timestamp {
    received.message().timestamp().unwrap_or_default() + Duration::from_nanos(1)
}
