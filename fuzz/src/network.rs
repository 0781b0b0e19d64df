//! A fake network. It asserts that a machine obeys the rules of the boundary, and breaks those
//! rules itself when the script says so.

use std::collections::{BTreeMap, BTreeSet};

use arbitrary::Result;
use waku_machine::proto::{Bytes, PeerId, Protocol, Timestamp};
use waku_machine::{CloseCause, Command, ConnectionId, Event, Instant, Now, StreamError, StreamId};

use crate::values::{Script, duration, junk, peer, rarely, recent};

/// A stream that the machine opened, and what it wrote there.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) stream: StreamId,
    pub(crate) protocol: Protocol,
    pub(crate) frame: Bytes,
}

#[derive(Debug)]
pub(crate) struct Network {
    pub(crate) now: Now,
    /// Dials and requests that have had no answer.
    pub(crate) dials: BTreeMap<ConnectionId, PeerId>,
    pub(crate) requests: BTreeMap<StreamId, Request>,
    pub(crate) open: BTreeSet<ConnectionId>,
    /// Every connection and stream so far, including those that are gone.
    connections: Vec<ConnectionId>,
    streams: Vec<StreamId>,
    /// The streams that the machine opened.
    opened: BTreeSet<StreamId>,
    /// Streams on which the machine may still write.
    writable: BTreeMap<StreamId, Protocol>,
}

impl Network {
    pub(crate) fn new() -> Self {
        Self {
            now: Now::new(Instant::ZERO, Timestamp::from_nanos(1_800_000_000_000_000_000)),
            dials: BTreeMap::new(),
            requests: BTreeMap::new(),
            open: BTreeSet::new(),
            connections: Vec::new(),
            streams: Vec::new(),
            opened: BTreeSet::new(),
            writable: BTreeMap::new(),
        }
    }

    pub(crate) fn carry_out(&mut self, command: Command) {
        match command {
            Command::Dial { connection, address, .. } => {
                assert!(!self.connections.contains(&connection), "{connection:?} is reused");
                self.connections.push(connection);
                self.dials.insert(connection, address.peer());
            }
            Command::Disconnect { connection } => self.close(connection),
            Command::Open { stream, protocol } => {
                assert!(self.writable.insert(stream, protocol).is_none(), "{stream:?} is reused");
                self.streams.push(stream);
                self.opened.insert(stream);
                self.requests.insert(stream, Request { stream, protocol, frame: Bytes::new() });
            }
            Command::Write { stream, bytes } => {
                let protocol = *self.writable.get(&stream).expect("the stream takes writes");
                if self.opened.contains(&stream) {
                    self.requests.insert(stream, Request { stream, protocol, frame: bytes });
                }
            }
            Command::Finish { stream } => assert!(self.writable.remove(&stream).is_some()),
            Command::Reset { stream } => {
                self.writable.remove(&stream);
                self.requests.remove(&stream);
            }
            other => panic!("{other:?} is not modelled"),
        }
    }

    /// Completes the oldest dial.
    pub(crate) fn connect(&mut self) -> Option<Event> {
        let (connection, peer) = self.dials.pop_first()?;
        self.open.insert(connection);
        Some(Event::Connected { connection, peer })
    }

    /// A peer connects to the machine.
    pub(crate) fn connect_inbound(&mut self, script: &mut Script) -> Result<Event> {
        let connection = ConnectionId::inbound(self.connections.len() as u64);
        self.connections.push(connection);
        self.open.insert(connection);
        Ok(Event::Connected { connection, peer: peer(script.int_in_range(0..=3)?) })
    }

    /// A peer opens a stream, writes `bytes`, and usually closes its half.
    pub(crate) fn send(
        &mut self,
        script: &mut Script,
        protocol: Protocol,
        bytes: Bytes,
    ) -> Result<Vec<Event>> {
        let open: Vec<_> = self.open.iter().copied().collect();
        let Some(connection) = recent(script, &open)? else { return Ok(Vec::new()) };
        let stream = StreamId::inbound(connection, self.streams.len() as u64);
        self.streams.push(stream);
        self.writable.insert(stream, protocol);
        let mut events = vec![Event::Incoming { stream, protocol }];
        events.extend(pieces(script, stream, bytes)?);
        if !rarely(script, 4)? {
            events.push(Event::Ended { stream });
        }
        Ok(events)
    }

    /// Any event about any connection or stream, whether or not it makes sense now.
    pub(crate) fn arbitrary_event(&mut self, script: &mut Script) -> Result<Option<Event>> {
        let Some(connection) = recent(script, &self.connections)? else { return Ok(None) };
        let stream = recent(script, &self.streams)?;
        Ok(Some(match (script.int_in_range(0..=8)?, stream) {
            (0, Some(stream)) => Event::Received { stream, bytes: junk(script)? },
            (1, Some(stream)) => Event::Ended { stream },
            (2, Some(stream)) => Event::Opened { stream },
            (3, Some(stream)) => Event::Written { stream, len: *script.choose(&[1, usize::MAX])? },
            (4, Some(stream)) => Event::Failed { stream, error: StreamError::Reset },
            (5, Some(stream)) => Event::Failed { stream, error: StreamError::Unsupported },
            (6, _) => Event::Connected { connection, peer: peer(script.int_in_range(0..=3)?) },
            (choice, _) => {
                self.close(connection);
                let cause =
                    if choice == 7 { CloseCause::ByPeer } else { CloseCause::Error("x".into()) };
                Event::Closed { connection, cause }
            }
        }))
    }

    /// Time passes, or the wall clock is set.
    pub(crate) fn wait(&mut self, script: &mut Script) -> Result<()> {
        let now = self.now;
        let time = duration(script)?;
        self.now = match script.int_in_range(0..=15)? {
            14 => Now::new(now.monotonic(), now.wall() + time),
            15 => Now::new(now.monotonic(), now.wall() - time),
            _ => now + time,
        };
        Ok(())
    }

    pub(crate) fn wait_until(&mut self, deadline: Option<Instant>) {
        self.now = self.now + deadline.unwrap_or_default().since(self.now.monotonic());
    }

    /// After `handle_timeout`, a deadline that is not in the future would be a busy loop.
    pub(crate) fn check_deadline(&self, deadline: Option<Instant>) {
        assert!(deadline.is_none_or(|at| at > self.now.monotonic()), "{deadline:?} has passed");
    }

    fn close(&mut self, connection: ConnectionId) {
        self.dials.remove(&connection);
        self.open.remove(&connection);
        self.requests.retain(|stream, _| stream.connection() != connection);
    }
}

/// The events by which `bytes` arrive. Now and then they are split, or have one byte changed.
pub(crate) fn pieces(
    script: &mut Script,
    stream: StreamId,
    mut bytes: Bytes,
) -> Result<Vec<Event>> {
    let mut pieces = Vec::new();
    if !bytes.is_empty() && rarely(script, 12)? {
        pieces.push(bytes.split_to(script.choose_index(bytes.len())?));
        if script.arbitrary()? {
            pieces.push(vec![bytes.split_to(1)[0] ^ script.arbitrary::<u8>()?].into());
        }
    }
    pieces.push(bytes);
    Ok(pieces.into_iter().map(|bytes| Event::Received { stream, bytes }).collect())
}
