//! Takes what one end of a connection has produced, and sends it on its way.

use fastrand::Rng;

use super::connection::EndId;
use super::pipe::Path;
use super::segment::Segment;
use super::{Arrival, Input, Net, Task, schedule};
use crate::env::Env;

/// The longest length prefix of an ordinary frame, in bytes.
const LENGTH_PREFIX_LEN: usize = 3;

impl Net {
    /// Passes on what the end `from` has left in `self.output`: its events go to its own host, and its
    /// segments to the other end.
    pub(super) fn flush(&mut self, env: &mut Env, from: EndId) {
        let host = self.connections[from.index].host(from.side);
        for event in self.output.events.drain(..) {
            self.arrivals.push_back(Arrival { host, input: Input::Event(event) });
        }
        if self.output.segments.is_empty() {
            return;
        }
        let path = self.path(env, from);
        let max_frame_len = self.hosts[&host].adapter.max_frame_len();
        let mut segments = std::mem::take(&mut self.output.segments);
        for segment in segments.drain(..) {
            let Segment::Data(stream, mut bytes) = segment else {
                self.send(env, from, path, segment);
                continue;
            };
            while !bytes.is_empty() {
                let mut len = bytes.len().min(max_frame_len);
                if path.splits_bytes {
                    len = random_cut(&mut self.connections[from.index].rng, len);
                }
                self.send(env, from, path, Segment::Data(stream, bytes.split_to(len)));
            }
        }
        // The empty vector goes back, so that its allocation is used again.
        self.output.segments = segments;
    }

    fn send(&mut self, env: &mut Env, from: EndId, path: Path, segment: Segment) {
        let conn = &mut self.connections[from.index];
        // On a link that has become fast again, a segment must not overtake those that still wait.
        let must_wait = path.bandwidth.is_some() || !conn.pipes[from.side].unsent.is_empty();
        if conn.is_broken {
            conn.pipes[from.side].lose(&segment);
        } else if must_wait {
            self.queue_for_slow_link(env, from, segment);
        } else if let Some(arrival) = conn.send(from.side, env.now, path, segment) {
            schedule(env, arrival, Task::Arrive { from });
        }
    }
}

/// How many of `len` bytes go in the next piece. Half of the cuts fall near the start, where they may
/// split a length prefix.
fn random_cut(rng: &mut Rng, len: usize) -> usize {
    let longest = if rng.bool() { len.min(LENGTH_PREFIX_LEN) } else { len };
    rng.usize(1..=longest)
}
