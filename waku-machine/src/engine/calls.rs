//! Hands each call of the application to the parts that it concerns.

use alloc::vec::Vec;
use core::task::Poll;
use core::time::Duration;

use waku_proto::{ContentTopic, PubsubTopic};

use super::{Engine, Phase};
use crate::ids::{QueryId, SendId, SubscriptionId};
use crate::interest::{Interest, SubscribeError};
use crate::item::Item;
use crate::outgoing::{Outgoing, SendError};
use crate::peers::STORE_POOL_SIZE;
use crate::query::{Query, QueryError};
use crate::upkeep::Upkeep;

/// Sending.
impl Engine {
    pub(crate) fn send(&mut self, message: Outgoing) -> Result<SendId, SendError> {
        if !self.is_running() {
            return Err(SendError::ShutDown);
        }
        let cx = &mut self.cx;
        let topic = message.message.content_topic();
        let shard = cx.config.network.resolve(message.pubsub_topic.as_ref(), topic)?;
        let expects_echo = self.receiving.wants(&shard, topic);
        let id = self.sending.wake().send(cx, &self.peers, shard.clone(), message, expects_echo)?;
        self.join_shard(&shard);
        Ok(id)
    }

    pub(crate) fn prepare(&mut self, shard: &PubsubTopic) {
        if self.is_running() && self.cx.config.network.check_cluster(shard).is_ok() {
            self.join_shard(shard);
        }
    }

    fn join_shard(&mut self, shard: &PubsubTopic) {
        let has_work = self.peers.without_waking().join_shard(&mut self.cx, shard);
        self.peers.wake_if(has_work);
    }
}

/// Receiving.
impl Engine {
    pub(crate) fn subscribe(
        &mut self,
        interest: Interest,
    ) -> Result<SubscriptionId, SubscribeError> {
        if !self.is_running() {
            return Err(SubscribeError::Closed);
        }
        let id = self.receiving.wake().subscribe(&mut self.cx, interest)?;
        self.handle_topics_changed();
        Ok(id)
    }

    pub(crate) fn add_topics(
        &mut self,
        id: SubscriptionId,
        topics: Vec<ContentTopic>,
    ) -> Result<(), SubscribeError> {
        if !self.is_running() {
            return Err(SubscribeError::Closed);
        }
        self.receiving.wake().add_topics(&mut self.cx, id, topics)?;
        self.handle_topics_changed();
        Ok(())
    }

    pub(crate) fn remove_topics(&mut self, id: SubscriptionId, topics: &[ContentTopic]) {
        self.receiving.wake().remove_topics(&mut self.cx, id, topics);
        self.handle_topics_changed();
    }

    pub(crate) fn unsubscribe(&mut self, id: SubscriptionId) {
        self.receiving.wake().unsubscribe(&mut self.cx, id);
        self.handle_topics_changed();
    }

    /// Tells the peers which shards the subscriptions are on, and how many Filter peers they need.
    fn handle_topics_changed(&mut self) {
        let peers = self.peers.wake();
        for shard in self.receiving.shards() {
            peers.join_shard(&mut self.cx, shard);
        }
        peers.set_filter_shares(|shard| self.receiving.filter_shares(shard));
    }

    pub(crate) fn poll_received(&mut self, id: SubscriptionId) -> Option<Item> {
        let was_blocking = self.receiving.is_blocking_recovery(&self.cx, id);
        let item = self.receiving.without_waking().pop(&self.cx, id);
        self.review_if_room_has_changed(id, was_blocking);
        item
    }

    pub(crate) fn acknowledge(&mut self, id: SubscriptionId) {
        let was_blocking = self.receiving.is_blocking_recovery(&self.cx, id);
        self.receiving.without_waking().acknowledge(&self.cx, id);
        self.review_if_room_has_changed(id, was_blocking);
    }

    /// Has recovery look again, if the application has just made room in a full subscription, or has
    /// filled it with items that it has not acknowledged.
    fn review_if_room_has_changed(&mut self, id: SubscriptionId, was_blocking: bool) {
        if was_blocking != self.receiving.is_blocking_recovery(&self.cx, id) {
            self.receiving.wake().review_recoveries();
        }
    }
}

/// History.
impl Engine {
    pub(crate) fn query(&mut self, query: Query) -> Result<QueryId, QueryError> {
        if !self.is_running() {
            return Err(QueryError::ShutDown);
        }
        let id = self.history.wake().start(&mut self.cx, &self.peers, query)?;
        for shard in self.history.shards() {
            self.peers.wake().use_shard(&self.cx, shard);
        }
        Ok(id)
    }

    pub(crate) fn poll_history(&mut self, id: QueryId) -> Poll<Option<Item>> {
        let item = self.history.without_waking().poll(&mut self.cx, self.sending.own_hashes(), id);
        self.history.wake_if(item.is_pending());
        item
    }

    /// Every known peer counts, since one that is no Store for the shard now may be one later.
    pub(crate) fn stores_lacking(&self, id: QueryId) -> usize {
        let wanted = self.peers.known_count().min(STORE_POOL_SIZE);
        wanted.saturating_sub(self.history.stores_read_by(id))
    }

    pub(crate) fn cancel_query(&mut self, id: QueryId) {
        self.history.wake().cancel(&mut self.cx, id);
    }
}

/// Steering the use of the network.
impl Engine {
    /// A pause keeps no connection. A node goes on pushing into one that nobody reads, which holds
    /// up the topic for everyone, and reading it means that the muxer sends bytes too.
    pub(crate) fn pause(&mut self) {
        self.cx.restrictions.is_paused = true;
        self.cx.restrictions.short_sync = None;
        self.peers.wake().disconnect_all(&mut self.cx);
    }

    pub(crate) fn resume(&mut self) {
        if self.cx.restrictions.short_sync.take().is_some() {
            self.receiving.wake().review_recoveries();
        }
        if self.phase != Phase::Closed && self.cx.restrictions.is_paused {
            self.cx.restrictions.is_paused = false;
            self.peers.wake().start_afresh(&mut self.cx);
            self.history.wake().handle_resume(self.cx.now.mono);
        }
    }

    /// Ends a pause, and has every subscription compared with the Stores. An application in the
    /// background may have been frozen, so connections that are still open are tested as after sleep.
    pub(crate) fn begin_short_sync(&mut self, limit: Duration) {
        if !self.is_running() {
            return;
        }
        self.resume();
        let cx = &mut self.cx;
        cx.restrictions.short_sync = Some(limit);
        self.peers.wake().handle_sleep(cx);
        self.receiving.wake().begin_short_sync(cx);
    }

    pub(crate) fn reconnect(&mut self) {
        self.peers.wake().handle_network_change(&mut self.cx);
        self.peers.wake().start_afresh(&mut self.cx);
    }

    pub(crate) fn set_metered(&mut self, on: bool) {
        self.cx.restrictions.is_metered = on;
        self.receiving.wake().review_recoveries();
        self.clock_check.wake();
    }

    /// Work that has been scheduled keeps its time when the mode is turned on. When it is turned
    /// off, the work that has been put off is made up for.
    pub(crate) fn set_low_power(&mut self, on: bool) {
        if on == self.cx.upkeep.is_low_power() {
            return;
        }
        let now = self.cx.now.mono;
        self.cx.upkeep = Upkeep::new(now, on);
        self.peers.wake().handle_upkeep_changed(now);
        if !on {
            self.receiving.wake().do_routine_work_now(now);
        }
    }
}
