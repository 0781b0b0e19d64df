//! The Store queries for messages that are missing, and for whether our own are stored.

use alloc::collections::BTreeSet;
use core::task::Poll;
use core::time::Duration;

use waku_proto::MessageHash;

use crate::channel::boundary::Fetch;
use crate::channel::carrier::Carrier;
use crate::channel::config::Config;
use crate::channel::machine::Channel;
use crate::channel::outbox::CheckAnswer;
use crate::{Instant, Item, Now, Query, QueryError, QueryId, Received};

/// The most messages that one Store query by time reads. That is five of nwaku's largest pages.
const MAX_FETCHED: u64 = 500;
/// The wait between two attempts to fetch what would prove the key of inherited sends.
const WITNESS_RETRY: Duration = Duration::from_secs(30);

/// A query that the client is running for a channel.
#[derive(Debug)]
pub(super) struct Running {
    pub(super) id: QueryId,
    /// It may have an item that has not been read.
    is_readable: bool,
}

impl Running {
    pub(super) fn start(
        now: Now,
        client: &mut impl Carrier,
        config: &Config,
        mut query: Query,
    ) -> Result<Self, QueryError> {
        if let Some(pubsub_topic) = &config.pubsub_topic {
            query = query.pubsub_topic(pubsub_topic.clone());
        }
        Ok(Self { id: client.query(now, query)?, is_readable: true })
    }

    pub(super) fn poll(&mut self, now: Now, client: &mut impl Carrier) -> Poll<Option<Item>> {
        if !self.is_readable {
            return Poll::Pending;
        }
        let item = client.poll_history(now, self.id);
        self.is_readable = item.is_ready();
        item
    }

    /// Returns true if `id` is that of this query.
    pub(super) fn handle_readable(&mut self, id: QueryId) -> bool {
        self.is_readable |= self.id == id;
        self.id == id
    }
}

#[derive(Debug)]
struct RunningFetch {
    query: Running,
    /// It reads a range of time, which is of no more use once nothing is missing.
    is_by_time: bool,
}

#[derive(Debug)]
struct RunningCheck {
    query: Running,
    stored: BTreeSet<MessageHash>,
    has_gap: bool,
}

/// At most one query of each kind runs at a time.
#[derive(Debug, Default)]
pub(super) struct Queries {
    fetch: Option<RunningFetch>,
    check: Option<RunningCheck>,
    /// When the witnesses may next be fetched, if they have been before.
    witnesses_at: Option<Instant>,
}

impl Queries {
    /// Asks Stores for missing messages, and returns the next that they have. A query that cannot
    /// start counts as one that found nothing.
    pub(super) fn fetch(
        &mut self,
        now: Now,
        client: &mut impl Carrier,
        channel: &mut Channel,
    ) -> Option<Received> {
        self.witnesses_at.take_if(|at| *at <= now.mono);
        if let Some(useless) = self.fetch.take_if(|it| it.is_by_time && !channel.is_missing_any()) {
            client.cancel_query(now, useless.query.id);
        }
        let mut received = None;
        while received.is_none() && channel.can_receive() {
            if let Some(RunningFetch { query, .. }) = &mut self.fetch {
                let Poll::Ready(item) = query.poll(now, client) else { break };
                received = self.handle_fetched(item);
            } else if let Some(fetch) = self.next_fetch(now, channel) {
                self.fetch = start_fetch(now, client, channel.config(), fetch);
            } else {
                break;
            }
        }
        channel.set_fetching(self.fetch.is_some());
        received
    }

    fn next_fetch(&mut self, now: Now, channel: &mut Channel) -> Option<Fetch> {
        if self.witnesses_at.is_none() && !channel.witnesses().is_empty() {
            self.witnesses_at = Some(now.mono + WITNESS_RETRY);
            return Some(Fetch::Hashes(channel.witnesses().to_vec()));
        }
        channel.poll_fetch(now)
    }

    fn handle_fetched(&mut self, item: Option<Item>) -> Option<Received> {
        match item {
            Some(Item::Message(received)) => return Some(received),
            Some(_) => {}
            None => self.fetch = None,
        }
        None
    }

    /// Asks Stores whether they have the messages of ours that nobody has acknowledged.
    pub(super) fn check(&mut self, now: Now, client: &mut impl Carrier, channel: &mut Channel) {
        loop {
            if let Some(RunningCheck { query, .. }) = &mut self.check {
                let Poll::Ready(item) = query.poll(now, client) else { return };
                self.handle_checked(now, channel, item);
                continue;
            }
            let Some(hashes) = channel.poll_check() else { return };
            let query = Query::presence(channel.config().topic.clone(), hashes);
            match Running::start(now, client, channel.config(), query) {
                Ok(query) => {
                    self.check =
                        Some(RunningCheck { query, stored: BTreeSet::new(), has_gap: false });
                }
                Err(QueryError::TooMany) => channel.handle_check(now, &CheckAnswer::NotAsked),
                Err(_) => channel.handle_check(now, &CheckAnswer::Partial(BTreeSet::new())),
            }
        }
    }

    fn handle_checked(&mut self, now: Now, channel: &mut Channel, item: Option<Item>) {
        let Some(mut check) = self.check.take() else { return };
        match item {
            Some(Item::Stored(hash)) => {
                check.stored.insert(hash);
            }
            Some(_) => check.has_gap = true,
            None if check.has_gap => {
                return channel.handle_check(now, &CheckAnswer::Partial(check.stored));
            }
            None => return channel.handle_check(now, &CheckAnswer::Complete(check.stored)),
        }
        self.check = Some(check);
    }

    /// Takes an item that the carrier has handed over. Returns the message to decrypt, if it is one.
    pub(super) fn handle_item(
        &mut self,
        now: Now,
        channel: &mut Channel,
        id: QueryId,
        item: Option<Item>,
    ) -> Option<Received> {
        if self.fetch.as_ref().is_some_and(|fetch| fetch.query.id == id) {
            return self.handle_fetched(item);
        }
        if self.check.as_ref().is_some_and(|check| check.query.id == id) {
            self.handle_checked(now, channel, item);
        }
        None
    }

    /// Returns true if the query is one of these.
    pub(super) fn handle_readable(&mut self, id: QueryId) -> bool {
        self.fetch.as_mut().is_some_and(|fetch| fetch.query.handle_readable(id))
            || self.check.as_mut().is_some_and(|check| check.query.handle_readable(id))
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.witnesses_at
    }

    pub(super) fn cancel(&mut self, now: Now, client: &mut impl Carrier) {
        if let Some(fetch) = self.fetch.take() {
            client.cancel_query(now, fetch.query.id);
        }
        if let Some(check) = self.check.take() {
            client.cancel_query(now, check.query.id);
        }
    }
}

fn start_fetch(
    now: Now,
    client: &mut impl Carrier,
    config: &Config,
    fetch: Fetch,
) -> Option<RunningFetch> {
    let topic = config.topic.clone();
    let is_by_time = matches!(fetch, Fetch::Range { .. });
    let query = match fetch {
        Fetch::Hashes(hashes) => Query::by_hash(topic, hashes),
        Fetch::Range { since, until } => {
            Query::new([topic]).since(since).until(until).newest_first(true).limit(MAX_FETCHED)
        }
    };
    Some(RunningFetch { query: Running::start(now, client, config, query).ok()?, is_by_time })
}
