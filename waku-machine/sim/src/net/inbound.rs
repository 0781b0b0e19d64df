//! Hands the segments that arrive to their end of the connection, and times out a connection on which
//! nothing arrives.

use std::time::Duration;

use waku_machine::{CloseCause, Event};

use super::connection::{EndId, Side};
use super::segment::Segment;
use super::{Arrival, Input, Net, Task, schedule};
use crate::env::Env;
use crate::fault::Fault;

/// nwaku closes a connection that has been quiet for this long. It takes twice as long for a dead one.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);

impl Net {
    /// Delivers every segment from the end `from` whose time has come, unless packets are being lost.
    pub(super) fn arrive(&mut self, env: &mut Env, from: EndId) {
        let conn = &self.connections[from.index];
        if conn.is_broken {
            return;
        }
        let is_hello =
            from.side == Side::Client && conn.is_dialling && !conn.ends[Side::Node].is_open;
        let is_ignored = is_hello && env.faults.has(Fault::Full(conn.node));
        if is_ignored || env.faults.loses_packets(conn.client, conn.node) {
            self.retransmit(env, from);
            return;
        }

        let to = from.opposite();
        while let Some(segment) = self.connections[from.index].pipes[from.side].receive(env.now) {
            env.trace((from.index, &segment));
            self.deliver(env, to, segment);
        }
        if let Some(next) = self.connections[from.index].pipes[from.side].next_arrival() {
            schedule(env, next, Task::Arrive { from });
        }
        self.flush(env, to);
    }

    /// The next segment from the end `from` was lost. TCP sends it again later, or gives up.
    fn retransmit(&mut self, env: &mut Env, from: EndId) {
        let path = self.path(env, from);
        let conn = &mut self.connections[from.index];
        match conn.pipes[from.side].retransmit(env.now, path) {
            Some(arrival) => schedule(env, arrival, Task::Arrive { from }),
            None => {
                conn.break_for_good();
                self.close_and_tell(from, CloseCause::Error("connection timed out".into()));
            }
        }
    }

    fn deliver(&mut self, env: &mut Env, to: EndId, segment: Segment) {
        let conn = &mut self.connections[to.index];
        if to.side == Side::Node {
            conn.node_last_heard_at = env.now;
        }
        let host = conn.host(to.side);
        let end = &mut conn.ends[to.side];
        match segment {
            Segment::Hello => self.handle_hello(env, to),
            Segment::Welcome => self.handle_welcome(to),
            Segment::Close => self.handle_close(env, to, CloseCause::ByPeer),
            Segment::Abort => {
                let error = if end.is_open { "connection reset" } else { "connection refused" };
                self.handle_close(env, to, CloseCause::Error(error.into()));
            }
            _ if !end.is_open => {}
            Segment::Gossip(rpc) => {
                let input = Input::Gossip(end.id, *rpc);
                // The events of earlier segments must reach the host first.
                self.flush(env, to);
                self.arrivals.push_back(Arrival { host, input });
            }
            segment => end.handle(segment, &self.hosts[&host].adapter, &mut self.output),
        }
    }

    /// A dial has reached its node, which accepts it unless it is down.
    fn handle_hello(&mut self, env: &mut Env, node_end: EndId) {
        let conn = &mut self.connections[node_end.index];
        let has_client_given_up = !conn.is_dialling;
        if has_client_given_up {
            return;
        }
        let host = conn.host(Side::Node);
        if self.hosts[&host].adapter.is_down() {
            self.output.segments.push(Segment::Abort);
            return;
        }
        let end = &mut conn.ends[Side::Node];
        end.is_open = true;
        self.output.events.push(Event::Connected { connection: end.id, peer: conn.identity });
        self.output.segments.push(Segment::Welcome);
        self.host_mut(host).ends.push(node_end);
        schedule(env, env.now + IDLE_TIMEOUT, Task::CheckIdle { node_end });
    }

    /// The node has accepted a dial, which the client may have given up meanwhile.
    fn handle_welcome(&mut self, client_end: EndId) {
        let conn = &mut self.connections[client_end.index];
        if conn.is_dialling {
            conn.is_dialling = false;
            let end = &mut conn.ends[Side::Client];
            end.is_open = true;
            let peer = conn.node.peer_id();
            self.output.events.push(Event::Connected { connection: end.id, peer });
        }
    }

    fn handle_close(&mut self, env: &mut Env, id: EndId, cause: CloseCause) {
        // The events of earlier segments must reach the host first.
        self.flush(env, id);
        self.close_and_tell(id, cause);
    }

    /// Has the node close the connection if it has heard nothing for too long, or else checks again later.
    pub(super) fn check_idle(&mut self, env: &mut Env, node_end: EndId) {
        let conn = &self.connections[node_end.index];
        if !conn.ends[Side::Node].is_open {
            return;
        }
        let timeout = if conn.is_dead(&env.faults) { 2 * IDLE_TIMEOUT } else { IDLE_TIMEOUT };
        let due = conn.node_last_heard_at + timeout;
        if env.now < due {
            schedule(env, due, Task::CheckIdle { node_end });
            return;
        }
        self.close_and_tell(node_end, CloseCause::Error("idle for too long".into()));
        self.output.segments.push(Segment::Close);
        self.flush(env, node_end);
    }
}
