//! Which stream carries a Filter push, and when a subscriber has fallen too far behind.
//!
//! go-waku reads one frame from a stream, so each push gets its own. js-waku never closes those
//! streams and allows only 100, so once [`OWN_STREAMS`] are open the rest share one, as all of
//! nwaku's pushes do.

use alloc::collections::{BTreeMap, VecDeque};
use core::time::Duration;

use waku_proto::{Bytes, Protocol};

use crate::boundary::{Command, ConnectionId, Event, StreamId};
use crate::exchange::Exchanges;
use crate::time::Instant;

/// Above the burst of 20 that go-waku accepts.
const OWN_STREAMS: usize = 32;
/// How long a shared stream takes pushes, and how long a finished one has to drain.
const LIFETIME: Duration = Duration::from_secs(30);
/// What one subscriber may leave in the adapter's buffers.
const MAX_UNWRITTEN: usize = 16 << 20;

/// A subscriber has missed a push, since it does not read them.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Stalled(pub(super) ConnectionId);

#[derive(Debug, Default)]
struct Stream {
    unwritten: usize,
    ended: bool,
}

/// The push streams of one connection.
#[derive(Debug, Default)]
struct Outlet {
    streams: BTreeMap<StreamId, Stream>,
    /// The one stream that we have not finished.
    shared: Option<StreamId>,
}

#[derive(Debug, Default)]
pub(super) struct Pushes {
    outlets: BTreeMap<ConnectionId, Outlet>,
    /// In order, as every stream has the same lifetime. Only the first is sure to be still open.
    deadlines: VecDeque<(Instant, StreamId)>,
}

impl Pushes {
    pub(super) fn push<T>(
        &mut self,
        now: Instant,
        out: &mut Exchanges<T>,
        connection: ConnectionId,
        frame: Bytes,
    ) -> Result<(), Stalled> {
        let outlet = self.outlets.entry(connection).or_default();
        if outlet.streams.values().map(|stream| stream.unwritten).sum::<usize>() > MAX_UNWRITTEN {
            return Err(Stalled(connection));
        }
        let is_crowded = outlet.streams.len() >= OWN_STREAMS;
        let stream = outlet.shared.filter(|_| is_crowded).unwrap_or_else(|| {
            let stream = out.open(connection, Protocol::FilterPush);
            self.deadlines.push_back((now + LIFETIME, stream));
            stream
        });
        outlet.streams.entry(stream).or_default().unwritten += frame.len();
        out.command(Command::Write { stream, bytes: frame });
        if is_crowded {
            outlet.shared = Some(stream);
        } else {
            out.command(Command::Finish { stream });
        }
        Ok(())
    }

    /// Takes the events about push streams, and ignores all others.
    pub(super) fn handle(&mut self, event: &Event) {
        let (Event::Written { stream: id, .. }
        | Event::Ended { stream: id }
        | Event::Failed { stream: id, .. }) = *event
        else {
            return;
        };
        let Some(outlet) = self.outlets.get_mut(&id.connection()) else { return };
        let Some(stream) = outlet.streams.get_mut(&id) else { return };
        match event {
            Event::Written { len, .. } => stream.unwritten = stream.unwritten.saturating_sub(*len),
            Event::Ended { .. } => stream.ended = true,
            _ => {
                *stream = Stream { unwritten: 0, ended: true };
                outlet.shared.take_if(|shared| *shared == id);
            }
        }
        if stream.ended && stream.unwritten == 0 && outlet.shared != Some(id) {
            outlet.streams.remove(&id);
            self.trim();
        }
    }

    pub(super) fn handle_closed(&mut self, connection: ConnectionId) {
        self.outlets.remove(&connection);
        self.trim();
    }

    /// Call until it returns `Ok`.
    pub(super) fn handle_timeout<T>(
        &mut self,
        now: Instant,
        out: &mut Exchanges<T>,
    ) -> Result<(), Stalled> {
        while let Some((_, stream)) = self.deadlines.pop_front_if(|(deadline, _)| *deadline <= now)
        {
            let Some(outlet) = self.outlets.get_mut(&stream.connection()) else { continue };
            if outlet.shared.take_if(|shared| *shared == stream).is_some() {
                out.command(Command::Finish { stream });
                self.deadlines.push_back((now + LIFETIME, stream));
            } else if let Some(Stream { unwritten, .. }) = outlet.streams.remove(&stream) {
                out.command(Command::Reset { stream });
                if unwritten > 0 {
                    return Err(Stalled(stream.connection()));
                }
            }
        }
        self.trim();
        Ok(())
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.deadlines.front().map(|(deadline, _)| *deadline)
    }

    /// Drops leading deadlines whose streams are gone.
    fn trim(&mut self) {
        let is_gone = |(_, id): &mut (Instant, StreamId)| {
            !self
                .outlets
                .get(&id.connection())
                .is_some_and(|outlet| outlet.streams.contains_key(id))
        };
        while self.deadlines.pop_front_if(is_gone).is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use alloc::collections::BTreeSet;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::properties::{at, seeded};

    const CLIENT: ConnectionId = ConnectionId::inbound(1);

    #[test]
    fn unread_bytes_are_capped() {
        let (mut pushes, mut out) = (Pushes::default(), Exchanges::<()>::new());
        let frame = Bytes::from(alloc::vec![0; 1 << 20]);
        let taken =
            (0..99).take_while(|_| pushes.push(at(0), &mut out, CLIENT, frame.clone()).is_ok());
        assert_eq!(taken.count(), 17);
    }

    proptest! {
        #![proptest_config(seeded())]

        /// The model is a client that reads everything, and closes its streams or never does.
        #[test]
        fn reader_gets_every_push_on_few_streams(
            closes: bool,
            bursts in vec((0..40u64, 0..90usize), 0..12),
        ) {
            let (mut pushes, mut out) = (Pushes::default(), Exchanges::<()>::new());
            let (mut now, mut open, mut writable) = (0, BTreeSet::new(), BTreeSet::new());
            for (wait, count) in bursts.into_iter().chain([(30, 0), (30, 0)]) {
                now += wait;
                prop_assert_eq!(pushes.handle_timeout(at(now), &mut out), Ok(()));
                for _ in 0..count {
                    prop_assert_eq!(pushes.push(at(now), &mut out, CLIENT, "x".into()), Ok(()));
                }
                let mut carriers = alloc::vec::Vec::new();
                while let Some(command) = out.poll_command() {
                    match command {
                        Command::Open { stream, .. } => {
                            prop_assert!(open.insert(stream) && writable.insert(stream));
                        }
                        Command::Write { stream, .. } => {
                            prop_assert!(writable.contains(&stream));
                            pushes.handle(&Event::Written { stream, len: 1 });
                            carriers.push(stream);
                        }
                        Command::Finish { stream } => {
                            prop_assert!(writable.remove(&stream));
                            if closes {
                                pushes.handle(&Event::Ended { stream });
                                open.remove(&stream);
                            }
                        }
                        Command::Reset { stream } => prop_assert!(open.remove(&stream)),
                        other => panic!("{other:?}"),
                    }
                    prop_assert!(open.len() <= OWN_STREAMS + 2);
                }
                prop_assert_eq!(carriers.len(), count);
                carriers.dedup();
                prop_assert!(!closes || carriers.len() >= count.min(20));
            }
            prop_assert!(open.is_empty() && pushes.poll_timeout().is_none());
        }
    }
}
