//! The one way out of the queue, for LightPush and gossipsub alike: choose a route, get an RLN
//! message id, timestamp, prove, save and transmit.
//!
//! A message that has to wait for its proof or for storage returns to its place in the queue
//! afterwards, and takes these steps again. Each step is skipped if it has been done.

use core::time::Duration;

use waku_proto::{Protocol, Wire, lightpush};

use super::Sending;
use super::choice::route::{self, Blocked, Route};
use super::departure::{self, Plan};
use super::entry::{Entry, State};
use super::quota::IdStep;
use crate::context::Context;
use crate::ids::SendId;
use crate::notification::Notification;
use crate::outcome::Progress;
use crate::peer_info::Service;
use crate::peers::{Connection, Peers};
use crate::request::{Purpose, Transmission};
use crate::time::{Instant, earliest};

impl Sending {
    /// Takes every message out of the queue for which there is room. Returns the time at which a
    /// further one may be able to go without any input, as under a rate limit.
    pub(super) fn dispatch(&mut self, cx: &mut Context, peers: &Peers) -> Option<Instant> {
        loop {
            if let Err(blocked) = self.dispatch_one(cx, peers) {
                return blocked.retry_at;
            }
        }
    }

    /// Takes the first message out of the queue that can leave it.
    fn dispatch_one(&mut self, cx: &mut Context, peers: &Peers) -> Result<(), Blocked> {
        let mut retry_at = None;
        for id in self.outbox.turns() {
            match self.take_turn(cx, peers, id) {
                Ok(()) => return Ok(()),
                Err(blocked) => retry_at = earliest([retry_at, blocked.retry_at]),
            }
        }
        Err(Blocked { retry_at })
    }

    /// Moves a queued message on to its next state, or changes nothing if it is blocked.
    fn take_turn(&mut self, cx: &mut Context, peers: &Peers, id: SendId) -> Result<(), Blocked> {
        let entry = self.outbox.get(id).ok_or(Blocked::UNTIL_INPUT)?;
        match departure::plan(cx, peers, &self.outbox, &self.proofs, entry)? {
            Plan::CheckFirst => self.outbox.set_state(id, State::check_at(cx.now.mono)),
            Plan::GiveUp(cause) => self.give_up(cx, id, cause),
            Plan::Leave { route: Route::Mesh, .. } if !self.publishes.has_room() => {
                return Err(Blocked::UNTIL_INPUT);
            }
            Plan::Leave { route, needs_timestamp } => match self.get_id(cx, id, needs_timestamp) {
                IdStep::Saving => return Err(Blocked::UNTIL_INPUT),
                IdStep::LeftQueue => {}
                IdStep::Done => {
                    if needs_timestamp {
                        self.timestamp(cx, id);
                    }
                    self.prove_save_or_transmit(cx, peers, id, route);
                }
            },
        }
        Ok(())
    }

    /// How long a message that is timestamped now takes to be proved and to reach a node.
    pub(super) fn time_until_arrival(&self, cx: &Context, entry: &Entry) -> Duration {
        self.proofs.expected_time() + cx.capacity.uplink.time_for(cx.now.mono, entry.size)
    }

    /// Gives a message its first timestamp or a new one, and tells the application if it is thereby
    /// re-timestamped.
    fn timestamp(&mut self, cx: &mut Context, id: SendId) {
        let Some(entry) = self.outbox.get(id) else { return };
        let had_timestamp = entry.timestamped.is_some();
        let timestamp = self.timestamper.next(cx.now.wall, self.time_until_arrival(cx, entry));
        let Some(timestamped) = self.outbox.set_timestamp(id, cx.now.mono, timestamp) else {
            return;
        };
        if let Some(entry) = self.outbox.get_mut(id) {
            entry.set_head_start(timestamp.since(cx.now.wall).min(self.proofs.expected_time()));
        }
        self.remember_own(cx, timestamped.first_hash);
        if cx.has_storage {
            self.records.mark_dirty(id);
        }
        if had_timestamp && timestamped.hash != timestamped.first_hash {
            cx.stats.restamps += 1;
            cx.notify(Notification::Delivery(id, Progress::Restamped { hash: timestamped.hash }));
        }
    }

    /// Takes the first of these steps that a timestamped message still needs.
    fn prove_save_or_transmit(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        id: SendId,
        route: Route,
    ) {
        let now = cx.now.mono;
        let Some(entry) = self.outbox.get_mut(id) else { return };
        let state = if cx.config.proofs && entry.needs_proof() {
            cx.streams.command(self.proofs.request(now, &cx.config, id, entry));
            State::Proving
        } else if let Some(until) = departure::wait_for_storage(now, &self.records, id, entry) {
            State::Saving { until }
        } else {
            self.transmit(cx, peers, id, route);
            State::InFlight
        };
        self.outbox.set_state(id, state);
    }

    fn transmit(&mut self, cx: &mut Context, peers: &Peers, id: SendId, route: Route) {
        match route {
            Route::Mesh => self.publish(cx, peers, id),
            Route::LightPush(targets) => {
                for conn in targets {
                    self.send_lightpush_request(cx, conn, id);
                }
            }
        }
    }

    fn publish(&mut self, cx: &mut Context, peers: &Peers, id: SendId) {
        let Some(entry) = self.outbox.get_mut(id) else { return };
        if entry.is_bulk() {
            cx.capacity.uplink.handle_published(cx.now.mono, route::bytes_on_mesh(peers, entry));
        }
        let earlier_publishes = entry.publishes();
        cx.stats.publishes += 1;
        if earlier_publishes > 0 {
            cx.stats.republishes += 1;
        }
        cx.relay(self.publishes.publish(id, &entry.topic, &entry.message, earlier_publishes));
        entry.handle_publish_sent(cx.now.mono);
    }

    fn send_lightpush_request(&mut self, cx: &mut Context, conn: &Connection, id: SendId) {
        let Some(entry) = self.outbox.get_mut(id) else { return };
        let Some(hash) = entry.hash() else { return };
        let Some(protocol) = conn.protocol(Service::LightPush) else { return };

        let request =
            lightpush::Request::new(cx.request_id(), entry.topic.clone(), entry.message.clone());
        cx.stats.pushes += 1;
        let frame = if protocol == Protocol::LightPushV2 {
            cx.stats.pushes_v2 += 1;
            lightpush::V2(request).to_frame()
        } else {
            request.to_frame()
        };

        let stream = self.preopened.take_or_open(cx, conn.id, protocol);
        let transmission = Transmission { id, hash, is_preopened: stream.is_preopened };
        cx.ask_on(conn, stream.id, protocol, frame, Purpose::LightPush(transmission));
        entry.handle_request_sent(conn.peer);
    }
}
