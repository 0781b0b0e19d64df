//! Which connection and stream a push takes, and what must wait for it.

use std::time::Duration;

use waku_machine::proto::{Bytes, Protocol, Wire, filter};
use waku_machine::{Command, ConnectionId, Event, Service, StreamId};

use super::requests::WINDOW;
use super::{Node, Outside, Software, Task, frames};
use crate::fault::Fault;

/// How long nwaku waits for one push.
pub(super) const PUSH_TIMEOUT: Duration = Duration::from_secs(20);
/// A push stream that takes this long to open makes the requests behind it time out.
const NOTICEABLE_STALL: Duration = Duration::from_secs(2);
/// nwaku closes a stream that has been idle for this long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
/// Above the numbers that the net gives to streams.
const FIRST_NUMBER: u64 = 1 << 40;

/// A push stream that nwaku keeps open.
#[derive(Debug)]
pub(super) struct Outlet {
    pub(super) stream: StreamId,
    is_open: bool,
    used_at: Duration,
}

impl Node {
    /// Whether pushes are taken from the machine and sent here, or go their own way.
    pub(super) fn reroutes_pushes(&self, out: &Outside) -> bool {
        self.spec.software != Software::Ours
            || out.env.faults.iter().any(|fault| fault.scope().1 == Some(self.id))
    }

    /// Takes a push that the machine has written for the peer of `connection`.
    pub(super) fn reroute(&mut self, out: &mut Outside, connection: ConnectionId, frame: Bytes) {
        let faults = &out.env.faults;
        let late = faults.iter().find_map(|fault| match fault {
            Fault::PushesLate(node, delay) if node == self.id => Some(delay),
            _ => None,
        });
        match late {
            _ if faults.has(Fault::StopsPushing(self.id)) => {}
            Some(delay) => self.schedule(out, delay, Task::Push(connection, frame)),
            None => self.push(out, connection, frame),
        }
    }

    pub(super) fn push(&mut self, out: &mut Outside, connection: ConnectionId, frame: Bytes) {
        let Some(mut push) = frames::unframe::<filter::Push>(frame.clone()) else { return };
        let frame = match self.spec.software {
            Software::Nwaku036 | Software::Nwaku038 => frames::nwaku_push(&push),
            Software::GoWaku => {
                push.pubsub_topic = None;
                push.to_frame()
            }
            Software::Ours => frame,
        };
        let faults = &out.env.faults;
        if faults.has(Fault::Junk(self.id, Service::Filter)) {
            let junk = frames::junk(&mut self.rng, &frame);
            return self.push_alone(out, connection, junk);
        }
        let twice = faults.has(Fault::PushesTwice(self.id)).then(|| frame.clone());
        let stray = faults.has(Fault::PushesStrays(self.id)).then(|| frames::stray(&push));
        for frame in [Some(frame), twice, stray].into_iter().flatten() {
            if self.spec.software.is_nwaku() {
                self.push_as_nwaku(out, connection, frame);
            } else {
                self.push_alone(out, connection, frame);
            }
        }
    }

    /// Takes an event about one of nwaku's push streams.
    pub(super) fn handle_outlet(&mut self, out: &mut Outside, event: &Event) {
        let (Event::Opened { stream } | Event::Ended { stream } | Event::Failed { stream, .. }) =
            *event
        else {
            return;
        };
        let Some(index) = self.outlets.iter().position(|outlet| outlet.stream == stream) else {
            return;
        };
        if matches!(event, Event::Opened { .. }) {
            self.outlets[index].is_open = true;
        } else {
            self.outlets.remove(index);
            self.command(out, Command::Finish { stream });
        }
        self.release(out, |awaited| awaited == stream);
    }

    /// A subscriber whose link is too slow to open a push stream holds up the topic for everyone, as
    /// a dead one does.
    pub(super) fn note_stall(&self, out: &mut Outside, stream: StreamId) {
        if let Some(outlet) = self.outlets.iter().find(|it| it.stream == stream && !it.is_open) {
            out.weather.note(None, Some(self.id), outlet.used_at, outlet.used_at + PUSH_TIMEOUT);
        }
    }

    /// Drops a push stream that has not opened in time.
    pub(super) fn give_up_outlet(&mut self, out: &mut Outside, stream: StreamId) {
        if self.outlets.extract_if(.., |o| o.stream == stream && !o.is_open).count() > 0 {
            self.command(out, Command::Reset { stream });
        }
        self.release(out, |awaited| awaited == stream);
    }

    /// A name for a stream that the machine does not know of.
    pub(super) fn name_stream(&mut self, connection: ConnectionId) -> StreamId {
        self.named += 1;
        StreamId::inbound(connection, FIRST_NUMBER + self.named)
    }

    fn push_alone(&mut self, out: &mut Outside, connection: ConnectionId, bytes: Bytes) {
        let stream = self.name_stream(connection);
        self.command(out, Command::Open { stream, protocol: Protocol::FilterPush });
        self.command(out, Command::Write { stream, bytes });
        self.command(out, Command::Finish { stream });
    }

    fn push_as_nwaku(&mut self, out: &mut Outside, connection: ConnectionId, bytes: Bytes) {
        let Some(peer) = self.peer(connection).map(|peer| peer.id) else { return };
        let oldest = self.peers.iter().find(|other| other.id == peer);
        let connection = oldest.map_or(connection, |oldest| oldest.connection);
        let now = out.env.now;
        let idle = self.outlets.extract_if(.., |outlet| outlet.used_at + IDLE_TIMEOUT <= now);
        for Outlet { stream, .. } in idle.collect::<Vec<_>>() {
            self.command(out, Command::Finish { stream });
        }

        let mut outlets = self.outlets.iter_mut();
        let open =
            outlets.find(|outlet| outlet.is_open && outlet.stream.connection() == connection);
        let awaited = match open {
            Some(outlet) if out.net.backlog(self.id, connection) < WINDOW => {
                outlet.used_at = now;
                let stream = outlet.stream;
                return self.command(out, Command::Write { stream, bytes });
            }
            // A window that is full because the subscriber is merely slow soon has room again.
            Some(outlet) if !out.net.is_dead(&out.env, self.id, connection) => {
                let stream = outlet.stream;
                return self.command(out, Command::Write { stream, bytes });
            }
            Some(_) => self.name_stream(connection),
            None => {
                let stream = self.name_stream(connection);
                self.outlets.push(Outlet { stream, is_open: false, used_at: now });
                self.command(out, Command::Open { stream, protocol: Protocol::FilterPush });
                self.command(out, Command::Write { stream, bytes });
                self.schedule(out, NOTICEABLE_STALL, Task::NoteStall(stream));
                stream
            }
        };
        if out.net.is_dead(&out.env, self.id, connection) {
            out.weather.note(None, Some(self.id), now, now + PUSH_TIMEOUT);
            self.harmed += 1;
        }
        self.awaited.push(awaited);
        self.schedule(out, PUSH_TIMEOUT, Task::GiveUpOutlet(awaited));
    }
}
