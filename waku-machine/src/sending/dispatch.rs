//! The one way out of the queue, for LightPush and gossipsub alike: choose a route, stamp, prove,
//! save and transmit.
//!
//! A message that has to wait for its proof or for storage comes back to the head of the queue, and
//! takes these steps again. Each is skipped if it has been done.

use core::time::Duration;

use waku_proto::{Protocol, Wire, lightpush};

use super::Sending;
use super::choice::{self, Route};
use super::entry::{Entry, SecondOpinion, State};
use super::queue::{Line, Place};
use crate::capacity::{Quota, is_bulk};
use crate::context::Context;
use crate::ids::SendId;
use crate::notification::{Notification, Warning};
use crate::outcome::Progress;
use crate::peer_info::Service;
use crate::peers::{Connection, Peers};
use crate::request::Purpose;
use crate::request::Transmission;
use crate::time::{Instant, earliest};

/// How long a transmission waits for storage to take its stamp. A stuck disk stops nothing.
const STORAGE_TIMEOUT: Duration = Duration::from_secs(1);
/// How many small messages may wait for storage at once: as many as the pool has streams.
const MAX_SAVING: usize = 16;
/// The same under a rate limit, where more would grow stale before their turn.
const MAX_SAVING_WHEN_LIMITED: usize = 4;
/// How many retries that wait for particular peers are passed over in search of one that can leave.
const MAX_OVERTAKEN: usize = 16;
/// The application is told of a rate limit again only after this long without one.
const QUIET_AFTER_LIMIT: Duration = Duration::from_secs(600);

/// What came of a message's turn.
#[derive(Debug)]
enum Turn {
    /// It has left the queue.
    Taken,
    /// It stays. If time alone may change that, this is when.
    Blocked { retry_at: Option<Instant> },
}

impl Sending {
    /// Sends all that there is room for, and returns when a rate limit lets more go.
    pub(super) fn dispatch(&mut self, cx: &mut Context, peers: &Peers) -> Option<Instant> {
        'queue: loop {
            let mut next = None;
            for (head, line) in self.outbox.queue().heads() {
                match self.serve_line(cx, peers, &line, head) {
                    Turn::Taken => continue 'queue,
                    Turn::Blocked { retry_at } => next = earliest([next, retry_at]),
                }
            }
            return next;
        }
    }

    /// Gives the first message of a line its turn that can leave.
    fn serve_line(&mut self, cx: &mut Context, peers: &Peers, line: &Line, head: Place) -> Turn {
        let is_alone = !self.outbox.queue().has_company(line);
        let (mut place, mut next) = (head, None);
        for _ in 0..MAX_OVERTAKEN {
            let Turn::Blocked { retry_at } = self.take_turn(cx, peers, place.id, is_alone) else {
                return Turn::Taken;
            };
            next = earliest([next, retry_at]);
            let blocks_all = self.outbox.get(place.id).is_none_or(Entry::is_untried);
            match self.outbox.queue().after(line, place) {
                Some(following) if !blocks_all => place = following,
                _ => break,
            }
        }
        Turn::Blocked { retry_at: next }
    }

    fn take_turn(&mut self, cx: &mut Context, peers: &Peers, id: SendId, is_alone: bool) -> Turn {
        const BLOCKED: Turn = Turn::Blocked { retry_at: None };
        let now = cx.now.mono;
        let Some(entry) = self.outbox.get(id) else { return BLOCKED };

        // It may have gone out before an outage or a restart, or have grown too old meanwhile.
        let opinion =
            choice::wants_new_stamp(cx, entry).then(|| choice::second_opinion(peers, entry));
        let wants_check =
            entry.needs_check(cx.now, &cx.config) || opinion == Some(SecondOpinion::Outstanding);
        if wants_check && choice::store(cx, peers, entry).is_some() {
            self.outbox.set_state(id, State::check_at(now));
            return Turn::Taken;
        }

        let route = choice::route(cx, peers, entry, is_alone);
        match route {
            Route::Blocked { retry_at } => return Turn::Blocked { retry_at },
            Route::Mesh if !self.publishes.has_room() => return BLOCKED,
            Route::Mesh | Route::LightPush(_) => {}
        }
        let needs_stamp = entry.needs_stamp(cx.now) || opinion == Some(SecondOpinion::Agreed);
        let needs_proof = cx.config.proofs && (needs_stamp || !entry.has_proof());
        if needs_proof && !self.proofs.has_room()
            || needs_stamp && !self.has_room_to_save(cx, entry, &route)
        {
            return BLOCKED;
        }

        if needs_stamp {
            self.stamp(cx, id);
        }
        let Some(entry) = self.outbox.get_mut(id) else { return BLOCKED };
        let saved_by = entry.stamp.map_or(now, |stamp| stamp.at + STORAGE_TIMEOUT);
        let state = if cx.config.proofs && !entry.has_proof() {
            self.proofs.ask(cx, id, &entry.topic, &entry.message);
            State::Proving
        } else if now < saved_by && self.journal.is_behind(id) {
            State::Saving { until: saved_by }
        } else {
            self.transmit(cx, peers, id, route);
            State::InFlight
        };
        self.outbox.set_state(id, state);
        Turn::Taken
    }

    /// Whether a further message may be stamped ahead of its transmission.
    fn has_room_to_save(&self, cx: &Context, entry: &Entry, route: &Route) -> bool {
        let is_limited =
            |conn: &&Connection| cx.capacity.is_limited(cx.now.mono, conn.id, Quota::LightPush);
        let most = match route {
            _ if is_bulk(entry.size) => 1,
            Route::LightPush(links) if links.iter().any(is_limited) => MAX_SAVING_WHEN_LIMITED,
            _ => MAX_SAVING,
        };
        let saving = self.outbox.saving().filter_map(|id| self.outbox.get(id));
        saving.filter(|other| is_bulk(other.size) == is_bulk(entry.size)).count() < most
    }

    fn stamp(&mut self, cx: &mut Context, id: SendId) {
        let Some(entry) = self.outbox.get_mut(id) else { return };
        let transfer = cx.capacity.uplink.time_for(cx.now.mono, entry.size);
        let old = entry.stamp.map(|stamp| stamp.hash);
        let stamp = entry.apply_stamp(cx.now.mono, self.stamper.next(cx.now.wall, transfer));
        self.outbox.rehash(id, old, Some(stamp.hash));
        self.remember(cx, stamp.first_hash);
        if cx.has_storage {
            self.journal.touch(id);
        }
        if stamp.hash != stamp.first_hash && old.is_some() {
            cx.stats.restamps += 1;
            cx.notify(Notification::Delivery(id, Progress::Restamped { hash: stamp.hash }));
        }
    }

    fn transmit(&mut self, cx: &mut Context, peers: &Peers, id: SendId, route: Route) {
        match route {
            Route::LightPush(links) => links.into_iter().for_each(|conn| self.push(cx, conn, id)),
            Route::Mesh => {
                let Some(entry) = self.outbox.get_mut(id) else { return };
                if is_bulk(entry.size) {
                    let bytes = choice::bytes_on_mesh(peers, entry);
                    cx.capacity.uplink.handle_published(cx.now.mono, bytes);
                }
                let earlier = entry.handle_publish(cx.now.mono);
                self.publishes.publish(cx, id, &entry.topic, &entry.message, earlier);
            }
            Route::Blocked { .. } => {}
        }
    }

    fn push(&mut self, cx: &mut Context, conn: &Connection, id: SendId) {
        let Some(entry) = self.outbox.get_mut(id) else { return };
        let (Some(stamp), Some(protocol)) = (entry.stamp, conn.protocol(Service::LightPush)) else {
            return;
        };
        let request =
            lightpush::Request::new(cx.request_id(), entry.topic.clone(), entry.message.clone());
        let frame = if protocol == Protocol::LightPushV2 {
            cx.stats.pushes_v2 += 1;
            lightpush::V2(request).to_frame()
        } else {
            request.to_frame()
        };
        cx.stats.pushes += 1;
        let (stream, is_preopened) = self.preopened.take_or_open(cx, conn.id, protocol);
        let purpose = Purpose::LightPush(Transmission { id, hash: stamp.hash, is_preopened });
        cx.ask_on(conn, stream, protocol, frame, purpose);
        entry.handle_transmission(conn.peer);
    }

    /// A node has answered 429 to a message. The application is told once.
    pub(super) fn note_rate_limit(&mut self, cx: &mut Context) {
        let now = cx.now.mono;
        if self.last_limited.is_none_or(|at| at + QUIET_AFTER_LIMIT <= now) {
            cx.notify(Notification::Warning(Warning::RateLimited));
        }
        self.last_limited = Some(now);
    }
}
