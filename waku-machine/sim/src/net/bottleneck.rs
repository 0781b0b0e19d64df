//! A device's slow link. Its connections share each direction packet by packet, as TCP flows do.

use std::collections::VecDeque;
use std::time::Duration;

use super::pipe::{FRAME_OVERHEAD, Segment};
use super::{CLIENT, Net, Task};
use crate::env::{self, Env};
use crate::names::ClientId;

/// What one connection sends in its turn: the payload of an Ethernet packet.
const PACKET: usize = 1400;
/// What a socket takes from its writer. These bytes go out even if their stream is reset.
const SEND_BUFFER: usize = 64 << 10;

/// One direction of one device's link.
#[derive(Debug, Default)]
pub(super) struct Bottleneck {
    /// The connections that have something to send, in the order of their turns.
    turns: VecDeque<usize>,
    is_busy: bool,
}

/// What one side of one connection has written, and the link has not carried yet.
#[derive(Debug, Default)]
pub(super) struct SendQueue {
    segments: VecDeque<Segment>,
    /// How many bytes of the first segment the link has carried.
    carried: usize,
}

impl SendQueue {
    pub(super) fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.segments.iter().map(Segment::len).sum()
    }

    /// A reset or a close takes back the data that the socket has not been given yet.
    fn push(&mut self, segment: Segment) {
        let is_recalled = |queued: &Segment| match (&segment, queued) {
            (Segment::Reset(stream), Segment::Data(other, _)) => stream == other,
            (Segment::Close | Segment::Abort, _) => true,
            _ => false,
        };
        if matches!(segment, Segment::Reset(_) | Segment::Close | Segment::Abort) {
            let mut bytes_ahead = 0;
            self.segments.retain(|queued| {
                let is_in_socket = bytes_ahead < SEND_BUFFER + self.carried;
                bytes_ahead += queued.len();
                is_in_socket || !is_recalled(queued)
            });
        }
        self.segments.push_back(segment);
    }

    /// Takes up to `room` bytes. Returns how many, and the segments that they complete. The start
    /// of a frame that is not whole yet comes last, as [`Segment::Partial`].
    fn take(&mut self, room: usize) -> (usize, Vec<Segment>) {
        let (mut taken, mut segments) = (0, Vec::new());
        while let Some(first) = self.segments.front().filter(|_| taken < room) {
            let rest = first.len() + FRAME_OVERHEAD - self.carried;
            if rest > room - taken {
                self.carried += room - taken;
                segments.push(Segment::Partial(room - taken));
                return (room, segments);
            }
            taken += rest;
            self.carried = 0;
            segments.extend(self.segments.pop_front());
        }
        (taken, segments)
    }
}

impl Net {
    /// Has a segment wait for its turn on the client's link.
    pub(super) fn enqueue(&mut self, env: &mut Env, index: usize, side: usize, segment: Segment) {
        let connection = &mut self.connections[index];
        let bottleneck = self.bottlenecks.entry((connection.client, side)).or_default();
        if !bottleneck.turns.contains(&index) {
            bottleneck.turns.push_back(index);
        }
        connection.pipes[side].unsent.push(segment);
        if !bottleneck.is_busy {
            bottleneck.is_busy = true;
            env.after(Duration::ZERO, env::Task::Net(Task::Carry(connection.client, side)));
        }
    }

    /// Carries one packet of the connection whose turn it is.
    pub(super) fn carry(&mut self, env: &mut Env, client: ClientId, side: usize) {
        let bottleneck = self.bottlenecks.entry((client, side)).or_default();
        let Some(index) = bottleneck.turns.pop_front() else {
            bottleneck.is_busy = false;
            return;
        };
        let link = self.link(env, index);
        let connection = &mut self.connections[index];
        let pipe = &mut connection.pipes[side];
        // Once the link is fast again, all that has waited leaves together.
        let (len, segments) = pipe.unsent.take(link.bottleneck.map_or(usize::MAX, |_| PACKET));
        let time =
            link.bottleneck.map_or(Duration::ZERO, |rate| Duration::from_secs(len as u64) / rate);
        for segment in segments {
            let is_unnoticed = side == CLIENT && matches!(segment, Segment::Partial(_));
            if !is_unnoticed
                && let Some(at) = pipe.send(env.now + time, link, &mut connection.rng, segment)
            {
                env.agenda.schedule(at, env::Task::Net(Task::Arrive(index, side)));
            }
        }
        if !pipe.unsent.is_empty() {
            self.bottlenecks.entry((client, side)).or_default().turns.push_back(index);
        }
        env.after(time, env::Task::Net(Task::Carry(client, side)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn data(stream: u32, len: usize) -> Segment {
        Segment::Data(stream, vec![0; len].into())
    }

    #[test]
    fn frame_is_handed_over_only_when_it_is_whole() {
        let mut queue = SendQueue::default();
        queue.push(data(1, 2 * PACKET));
        for _ in 0..2 {
            assert!(matches!(queue.take(PACKET).1[..], [Segment::Partial(PACKET)]));
        }
        let (len, segments) = queue.take(PACKET);
        assert_eq!((len, segments[0].len()), (FRAME_OVERHEAD, 2 * PACKET));
    }

    #[test]
    fn reset_takes_back_only_what_the_socket_has_not_taken() {
        let mut queue = SendQueue::default();
        for stream in [1, 1, 1, 2] {
            queue.push(data(stream, SEND_BUFFER / 2));
        }
        queue.push(Segment::Reset(1));
        assert_eq!(queue.bytes(), 3 * SEND_BUFFER / 2);
    }
}
