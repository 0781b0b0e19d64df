//! Which stream carries a Filter push, and when a subscriber has fallen too far behind.
//!
//! go-waku reads only one frame from a stream, so each push gets a stream of its own. js-waku never
//! closes those streams and allows only 100, so once [`MAX_SINGLE_USE_STREAMS`] are open, further
//! pushes share one stream, as all of nwaku's pushes do.

use alloc::collections::{BTreeMap, VecDeque};
use core::time::Duration;

use waku_proto::{Bytes, Protocol};

use crate::boundary::{Command, ConnectionId, Event, StreamId};
use crate::streams::Streams;
use crate::time::Instant;

/// This is more than the burst of 20 pushes that go-waku accepts.
const MAX_SINGLE_USE_STREAMS: usize = 32;
/// How long a shared stream is used for pushes, and how long the subscriber then has to read any
/// stream that we have finished.
const STREAM_TIMEOUT: Duration = Duration::from_secs(30);
/// How many bytes for one subscriber may wait in the adapter's buffers.
const MAX_UNWRITTEN: usize = 16 << 20;

/// The subscriber on this connection has missed a push, because it is not reading its streams.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Stalled(pub(super) ConnectionId);

#[derive(Debug, Default)]
struct Stream {
    unwritten: usize,
    ended: bool,
}

/// The push streams of one connection.
#[derive(Debug, Default)]
struct Subscriber {
    streams: BTreeMap<StreamId, Stream>,
    /// The stream that pushes share, if there is one. It is the only one that we have not finished.
    shared: Option<StreamId>,
}

#[derive(Debug, Default)]
pub(super) struct Pushes {
    subscribers: BTreeMap<ConnectionId, Subscriber>,
    /// The deadlines in order, which is the order of insertion since all have the same timeout.
    /// Those behind the first may be for streams that are already gone.
    deadlines: VecDeque<(Instant, StreamId)>,
}

impl Pushes {
    pub(super) fn push<T>(
        &mut self,
        now: Instant,
        streams: &mut Streams<T>,
        connection: ConnectionId,
        frame: Bytes,
    ) -> Result<(), Stalled> {
        let subscriber = self.subscribers.entry(connection).or_default();
        if subscriber.streams.values().map(|stream| stream.unwritten).sum::<usize>() > MAX_UNWRITTEN
        {
            return Err(Stalled(connection));
        }
        let must_share = subscriber.streams.len() >= MAX_SINGLE_USE_STREAMS;
        let stream = match subscriber.shared {
            Some(shared) if must_share => shared,
            _ => {
                let stream = streams.open(connection, Protocol::FilterPush);
                self.deadlines.push_back((now + STREAM_TIMEOUT, stream));
                stream
            }
        };
        subscriber.streams.entry(stream).or_default().unwritten += frame.len();
        streams.command(Command::Write { stream, bytes: frame });
        if must_share {
            subscriber.shared = Some(stream);
        } else {
            streams.command(Command::Finish { stream });
        }
        Ok(())
    }

    /// Handles the events about push streams, and ignores all others.
    pub(super) fn handle(&mut self, event: &Event) {
        let (Event::Written { stream: id, .. }
        | Event::Ended { stream: id }
        | Event::Failed { stream: id, .. }) = *event
        else {
            return;
        };
        let Some(subscriber) = self.subscribers.get_mut(&id.connection()) else { return };
        let Some(stream) = subscriber.streams.get_mut(&id) else { return };
        match event {
            Event::Written { len, .. } => stream.unwritten = stream.unwritten.saturating_sub(*len),
            Event::Ended { .. } => stream.ended = true,
            // The stream has failed.
            _ => {
                *stream = Stream { unwritten: 0, ended: true };
                if subscriber.shared == Some(id) {
                    subscriber.shared = None;
                }
            }
        }
        if stream.ended && stream.unwritten == 0 && subscriber.shared != Some(id) {
            subscriber.streams.remove(&id);
            self.drop_stale_deadlines();
        }
    }

    pub(super) fn handle_closed(&mut self, connection: ConnectionId) {
        self.subscribers.remove(&connection);
        self.drop_stale_deadlines();
    }

    /// Finishes shared streams and resets others whose time is up. It stops at the first subscriber
    /// that has stalled, so call it until it returns `Ok`.
    pub(super) fn handle_timeout<T>(
        &mut self,
        now: Instant,
        streams: &mut Streams<T>,
    ) -> Result<(), Stalled> {
        while let Some((_, stream)) = self.deadlines.pop_front_if(|(deadline, _)| *deadline <= now)
        {
            let Some(subscriber) = self.subscribers.get_mut(&stream.connection()) else { continue };
            if subscriber.shared == Some(stream) {
                subscriber.shared = None;
                streams.command(Command::Finish { stream });
                self.deadlines.push_back((now + STREAM_TIMEOUT, stream));
            } else if let Some(Stream { unwritten, .. }) = subscriber.streams.remove(&stream) {
                streams.command(Command::Reset { stream });
                if unwritten > 0 {
                    return Err(Stalled(stream.connection()));
                }
            }
        }
        self.drop_stale_deadlines();
        Ok(())
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.deadlines.front().map(|(deadline, _)| *deadline)
    }

    /// Drops leading deadlines whose streams are gone.
    fn drop_stale_deadlines(&mut self) {
        while let Some(&(_, stream)) = self.deadlines.front() {
            let subscriber = self.subscribers.get(&stream.connection());
            if subscriber.is_some_and(|subscriber| subscriber.streams.contains_key(&stream)) {
                break;
            }
            self.deadlines.pop_front();
        }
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
        let mut pushes = Pushes::default();
        let mut streams = Streams::<()>::new();
        let frame = Bytes::from(alloc::vec![0; 1 << 20]);
        let taken =
            (0..99).take_while(|_| pushes.push(at(0), &mut streams, CLIENT, frame.clone()).is_ok());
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
            let mut pushes = Pushes::default();
            let mut streams = Streams::<()>::new();
            let mut now = 0;
            let mut open = BTreeSet::new();
            let mut writable = BTreeSet::new();
            for (wait, count) in bursts.into_iter().chain([(30, 0), (30, 0)]) {
                now += wait;
                prop_assert_eq!(pushes.handle_timeout(at(now), &mut streams), Ok(()));
                for _ in 0..count {
                    let result = pushes.push(at(now), &mut streams, CLIENT, "x".into());
                    prop_assert_eq!(result, Ok(()));
                }
                let mut written_to = alloc::vec::Vec::new();
                while let Some(command) = streams.poll_command() {
                    match command {
                        Command::Open { stream, .. } => {
                            prop_assert!(open.insert(stream) && writable.insert(stream));
                        }
                        Command::Write { stream, .. } => {
                            prop_assert!(writable.contains(&stream));
                            pushes.handle(&Event::Written { stream, len: 1 });
                            written_to.push(stream);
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
                    prop_assert!(open.len() <= MAX_SINGLE_USE_STREAMS + 2);
                }
                prop_assert_eq!(written_to.len(), count);
                written_to.dedup();
                prop_assert!(!closes || written_to.len() >= count.min(20));
            }
            prop_assert!(open.is_empty() && pushes.poll_timeout().is_none());
        }
    }
}
