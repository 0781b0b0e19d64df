//! Reads from the Stores what was said before the channel was first joined, oldest first.
//!
//! A new message names older ones, and so could only wait for them. While the past is coming in,
//! live messages are therefore left with the client. If the Stores stall, they are read after all.

use core::task::Poll;
use core::time::Duration;

use fastrand::Rng;
use waku_proto::Timestamp;

use super::queries::Running;
use super::tail::{Latest, Tail};
use crate::backoff::Backoff;
use crate::channel::carrier::Carrier;
use crate::channel::machine::Channel;
use crate::channel::past::Unread;
use crate::time::earliest;
use crate::{Gap, GapCause, Instant, Item, Now, Query, QueryError, QueryId, Received};

/// Live messages wait for no longer than this after the Stores' last message.
const STALL_TIMEOUT: Duration = Duration::from_secs(3);
/// The wait before the Stores are tried again, which doubles up to [`MAX_RETRY_WAIT`].
const FIRST_RETRY_WAIT: Duration = Duration::from_secs(5);
const MAX_RETRY_WAIT: Duration = Duration::from_secs(600);
/// The wait for room among the client's queries, as when many channels are joined at once.
const BUSY_WAIT: Duration = Duration::from_millis(250);
/// The wait before a gap of the subscription is read, which gathers those that are reported together.
const GAP_WAIT: Duration = Duration::from_millis(250);

/// How far a channel has got with what was said before it was joined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CatchUp {
    /// The Stores are being read.
    #[default]
    Reading,
    /// No Store has answered for part of the past. The channel tries again from time to time, and
    /// asks the other participants meanwhile.
    NoStore,
    /// Everything from before has been delivered or reported. Its items may still be unread.
    Done,
}

/// For how long live messages wait for the past.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Hold {
    /// The time does not run, because the client is connecting or the application is not reading.
    #[default]
    Indefinitely,
    Until(Instant),
    Over,
}

#[derive(Debug, Default)]
pub(super) struct PastReader {
    query: Option<Running>,
    /// Where the latest query ends, unless it runs to the Stores' newest message.
    until: Option<Timestamp>,
    latest: Latest,
    /// What is still to be asked of further Stores, if too few have taken part.
    tail: Option<Tail>,
    /// The running query has passed over a range for which no Store answered.
    has_gap: bool,
    /// When the next query starts, if not at once.
    retry_at: Option<Instant>,
    retries: Backoff,
    hold: Hold,
    was_live: bool,
    status: CatchUp,
}

impl PastReader {
    /// The next message of the past, if one is ready and the channel has room.
    pub(super) fn read(
        &mut self,
        now: Now,
        client: &mut impl Carrier,
        channel: &mut Channel,
        is_live: bool,
    ) -> Option<Received> {
        let has_reconnected = is_live && !self.was_live;
        self.was_live = is_live;
        if has_reconnected && self.retry_at.is_some() {
            self.retry_at = None;
            self.hold = Hold::Indefinitely;
        }
        self.retry_at.take_if(|at| *at <= now.mono);

        let mut received = None;
        while received.is_none() {
            // A key that has come during one query calls for another.
            if self.query.is_none() && self.retry_at.is_none() {
                self.start(now, client, channel);
            }
            let Some(query) = self.query.as_mut().filter(|_| channel.can_receive()) else { break };
            let Poll::Ready(item) = query.poll(now, client) else { break };
            if item.is_none() && !self.has_gap {
                let stores_lacking = client.stores_lacking(query.id);
                self.read_tail_later(now, client, stores_lacking);
            }
            received = self.handle_item(now, channel, item);
        }

        self.hold = match self.hold {
            _ if self.query.is_none() => Hold::Over,
            Hold::Over => Hold::Over,
            _ if !is_live || !channel.can_receive() => Hold::Indefinitely,
            Hold::Indefinitely => Hold::Until(now.mono + STALL_TIMEOUT),
            Hold::Until(at) if at <= now.mono => Hold::Over,
            hold @ Hold::Until(_) => hold,
        };
        channel.set_reading_past(self.query.is_some() && self.status == CatchUp::Reading);
        received
    }

    /// The next message from the end of the past that the first reading has missed.
    pub(super) fn read_tail(
        &mut self,
        now: Now,
        client: &mut impl Carrier,
        channel: &Channel,
    ) -> Option<Received> {
        self.tail.as_mut()?.read(now, client, channel)
    }

    fn read_tail_later(&mut self, now: Now, client: &mut impl Carrier, stores_lacking: usize) {
        if stores_lacking == 0 {
            return;
        }
        let until = self.until.unwrap_or(now.wall);
        let tail = Tail::new(now, &self.latest, until, stores_lacking, self.tail.as_ref());
        if let Some(earlier) = self.tail.replace(tail) {
            earlier.cancel(now, client);
        }
    }

    fn start(&mut self, now: Now, client: &mut impl Carrier, channel: &Channel) {
        let Some(Unread { since, until }) = channel.unread_past(now) else { return };
        let mut query = Query::new([channel.config().topic.clone()]).since(since);
        if let Some(until) = until {
            query = query.until(until);
        }
        self.until = until;
        self.has_gap = false;
        self.latest = Latest::new(since);
        match Running::start(now, client, channel.config(), query) {
            Ok(query) => self.query = Some(query),
            Err(QueryError::TooMany) => self.retry_at = Some(now.mono + BUSY_WAIT),
            Err(_) => self.handle_failure(now),
        }
    }

    /// Takes an item of the query, or `None` for its end. Returns the message, if it is one.
    pub(super) fn handle_item(
        &mut self,
        now: Now,
        channel: &mut Channel,
        item: Option<Item>,
    ) -> Option<Received> {
        match item {
            Some(Item::Message(received)) => {
                self.hold = Hold::Until(now.mono + STALL_TIMEOUT);
                self.set_status(CatchUp::Reading);
                self.latest.push(&received, channel.config());
                // The next query would start with this very message, so storage may get the
                // position before the channel gets the message.
                if let Some(timestamp) = received.message().timestamp().filter(|_| !self.has_gap) {
                    channel.advance_past(timestamp);
                }
                return Some(received);
            }
            Some(_) => self.has_gap = true,
            None if self.has_gap => self.handle_failure(now),
            None => {
                self.query = None;
                self.set_status(CatchUp::Reading);
                channel.finish_past();
            }
        }
        None
    }

    /// Has a gap of the subscription read, unless the subscription itself asks for it again.
    pub(super) fn handle_gap(&mut self, now: Now, channel: &mut Channel, gap: &Gap) {
        if gap.cause == GapCause::NoStore {
            return;
        }
        channel.read_gap(gap.start, gap.end);
        if self.query.is_none() && self.retry_at.is_none() {
            self.retry_at = Some(now.mono + GAP_WAIT);
        }
    }

    fn handle_failure(&mut self, now: Now) {
        self.query = None;
        self.set_status(CatchUp::NoStore);
        let mut jitter = Rng::with_seed(now.wall.as_nanos().cast_unsigned());
        let wait = self.retries.next(&mut jitter, FIRST_RETRY_WAIT, MAX_RETRY_WAIT);
        self.retry_at = Some(now.mono + wait);
    }

    /// `is_subscription_drained` says whether the subscription too has caught up, and been read.
    pub(super) fn update_status(
        &mut self,
        channel: &Channel,
        is_subscription_drained: impl FnOnce() -> bool,
    ) {
        if self.status == CatchUp::Reading
            && self.query.is_none()
            && self.retry_at.is_none()
            && is_subscription_drained()
            && !channel.is_missing_past()
        {
            self.status = CatchUp::Done;
        }
    }

    /// Reading again under a further key does not undo having caught up.
    fn set_status(&mut self, status: CatchUp) {
        if self.status != CatchUp::Done {
            self.status = status;
        }
    }

    pub(super) fn status(&self) -> CatchUp {
        self.status
    }

    pub(super) fn holds_live_messages(&self) -> bool {
        self.hold != Hold::Over && self.status != CatchUp::Done
    }

    pub(super) fn owns(&self, id: QueryId) -> bool {
        self.query.as_ref().is_some_and(|query| query.id == id)
    }

    /// Returns true if the query is ours.
    pub(super) fn handle_readable(&mut self, id: QueryId) -> bool {
        self.query.as_mut().is_some_and(|query| query.handle_readable(id))
            || self.tail.as_mut().is_some_and(|tail| tail.handle_readable(id))
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        let hold_ends = if let Hold::Until(at) = self.hold { Some(at) } else { None };
        earliest([self.retry_at, hold_ends, self.tail.as_ref().and_then(Tail::poll_timeout)])
    }

    pub(super) fn cancel(&mut self, now: Now, client: &mut impl Carrier) {
        if let Some(query) = self.query.take() {
            client.cancel_query(now, query.id);
        }
        if let Some(tail) = self.tail.take() {
            tail.cancel(now, client);
        }
    }
}
