//! A device's slow link. Its connections share each direction packet by packet, as TCP flows do.

use std::collections::VecDeque;
use std::time::Duration;

use super::connection::{EndId, Side};
use super::segment::{FRAME_OVERHEAD, Segment};
use super::{Net, Task, schedule};
use crate::env::Env;
use crate::names::ClientId;

/// How many bytes one connection sends in its turn, which is about the payload of an Ethernet packet.
const PACKET_LEN: usize = 1400;
/// How many bytes a socket takes from its writer. These go out even if their stream is then reset.
const SEND_BUFFER_LEN: usize = 64 << 10;

/// One direction of one device's link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Direction {
    client: ClientId,
    sender: Side,
}

/// The state of one [`Direction`].
#[derive(Debug, Default)]
pub(super) struct Bottleneck {
    /// The ends that have something to send, in the order of their turns.
    turns: VecDeque<EndId>,
    /// Whether a task is scheduled for the next packet.
    is_busy: bool,
}

/// What one end has written, and the link has not carried yet.
#[derive(Debug, Default)]
pub(super) struct SendQueue {
    segments: VecDeque<Segment>,
    /// How many bytes of the first segment the link has carried.
    carried: usize,
}

/// What the link carries in one turn.
#[derive(Debug, Default)]
struct Packet {
    len: usize,
    /// The segments whose last byte it has. If it ends within a segment, a [`Segment::Partial`] follows.
    segments: Vec<Segment>,
}

impl SendQueue {
    pub(super) fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.segments.iter().map(Segment::len).sum()
    }

    /// Adds a segment. One that ends a stream or the connection first takes back what it makes useless.
    fn push(&mut self, segment: Segment) {
        match &segment {
            Segment::Reset(reset) => {
                self.take_back(
                    |queued| matches!(queued, Segment::Data(stream, _) if stream == reset),
                );
            }
            Segment::Close | Segment::Abort => self.take_back(|_| true),
            _ => {}
        }
        self.segments.push_back(segment);
    }

    /// Drops the useless segments, apart from those that the socket has already taken.
    fn take_back(&mut self, is_useless: impl Fn(&Segment) -> bool) {
        let mut bytes_ahead = 0;
        self.segments.retain(|queued| {
            let is_in_socket = bytes_ahead < SEND_BUFFER_LEN + self.carried;
            bytes_ahead += queued.len();
            is_in_socket || !is_useless(queued)
        });
    }

    /// Takes up to `max_len` bytes from the front.
    fn take_packet(&mut self, max_len: usize) -> Packet {
        let mut packet = Packet::default();
        while packet.len < max_len
            && let Some(first) = self.segments.pop_front()
        {
            let room = max_len - packet.len;
            let rest_of_first = first.len() + FRAME_OVERHEAD - self.carried;
            if rest_of_first <= room {
                self.carried = 0;
                packet.len += rest_of_first;
                packet.segments.push(first);
            } else {
                self.segments.push_front(first);
                self.carried += room;
                packet.len += room;
                packet.segments.push(Segment::Partial(room));
            }
        }
        packet
    }
}

impl Net {
    /// Has a segment wait for its turn on the client's link.
    pub(super) fn queue_for_slow_link(&mut self, env: &mut Env, from: EndId, segment: Segment) {
        let conn = &mut self.connections[from.index];
        conn.pipes[from.side].unsent.push(segment);

        let direction = Direction { client: conn.client, sender: from.side };
        let bottleneck = self.bottlenecks.entry(direction).or_default();
        if !bottleneck.turns.contains(&from) {
            bottleneck.turns.push_back(from);
        }
        if !bottleneck.is_busy {
            bottleneck.is_busy = true;
            schedule(env, env.now, Task::CarryPacket(direction));
        }
    }

    /// Carries one packet of the connection whose turn it is.
    pub(super) fn carry_packet(&mut self, env: &mut Env, direction: Direction) {
        let bottleneck = self.bottlenecks.entry(direction).or_default();
        let Some(from) = bottleneck.turns.pop_front() else {
            bottleneck.is_busy = false;
            return;
        };
        let path = self.path(env, from);
        let conn = &mut self.connections[from.index];
        // Once the link is fast again, all that has waited leaves together.
        let max_len = if path.bandwidth.is_some() { PACKET_LEN } else { usize::MAX };
        let packet = conn.pipes[from.side].unsent.take_packet(max_len);
        let carried_at = match path.bandwidth {
            Some(rate) => env.now + Duration::from_secs(packet.len as u64) / rate,
            None => env.now,
        };

        for segment in packet.segments {
            // Only a client's adapter reports the bytes of a frame that is not whole yet.
            if from.side == Side::Client && matches!(segment, Segment::Partial(_)) {
                continue;
            }
            if let Some(arrival) = conn.send(from.side, carried_at, path, segment) {
                schedule(env, arrival, Task::Arrive { from });
            }
        }
        if !conn.pipes[from.side].unsent.is_empty() {
            self.bottlenecks.entry(direction).or_default().turns.push_back(from);
        }
        schedule(env, carried_at, Task::CarryPacket(direction));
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
        queue.push(data(1, 2 * PACKET_LEN));
        for _ in 0..2 {
            let packet = queue.take_packet(PACKET_LEN);
            assert!(matches!(packet.segments[..], [Segment::Partial(PACKET_LEN)]));
        }

        let last = queue.take_packet(PACKET_LEN);

        assert_eq!(last.len, FRAME_OVERHEAD);
        assert_eq!(last.segments[0].len(), 2 * PACKET_LEN);
    }

    #[test]
    fn reset_takes_back_only_what_the_socket_has_not_taken() {
        let mut queue = SendQueue::default();
        for stream in [1, 1, 1, 2] {
            queue.push(data(stream, SEND_BUFFER_LEN / 2));
        }

        queue.push(Segment::Reset(1));

        assert_eq!(queue.bytes(), 3 * SEND_BUFFER_LEN / 2);
    }
}
