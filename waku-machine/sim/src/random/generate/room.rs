//! Picks what the clients of a scenario do in the [room](crate::room).

use std::time::Duration;

use waku_machine::Service;

use super::Generator;
use crate::fault::Fault;
use crate::names::{ClientId, NodeId, millis, secs};
use crate::random::step::{Action, Call, Step};
use crate::room::{Membership, RoomCall};

/// The keys that a room has one after another. Capitals are named, and small letters are not.
const KEY_SEQUENCES: [&str; 5] = ["ABC", "ABC", "abc", "AbC", "aBc"];
/// The contents that take two to four pieces.
const LARGE_SIZES: std::ops::RangeInclusive<usize> = 140_000..=500_000;

/// The keys of a room, and when it changes to each but the first.
struct Keys {
    sequence: &'static str,
    changes: Vec<Duration>,
}

/// The steps of the room, as they are being made.
struct Script {
    length: Duration,
    keys: Keys,
    steps: Vec<Step>,
}

impl Script {
    /// Calls with the same time are made before the client can act on the first of them.
    fn add(&mut self, at: Duration, client: ClientId, call: RoomCall) {
        self.steps.push(Step { at, action: Action::InRoom(client, call) });
    }
}

impl Generator {
    /// Adds a room to a scenario that lasts for `length`, in place of most of its plain messages.
    pub(super) fn add_room(&mut self, steps: &mut Vec<Step>, length: Duration) {
        steps.retain(|step| {
            let is_message =
                matches!(step.action, Action::Publish(_) | Action::Call(_, Call::Send(_)));
            !is_message || self.one_in(5)
        });
        let mut changes: Vec<_> =
            (0..self.pick(&[0, 0, 1, 1, 2])).map(|_| self.time_up_to(length)).collect();
        changes.sort();
        let keys = Keys { sequence: self.pick(&KEY_SEQUENCES), changes };
        let mut script = Script { length, keys, steps: Vec::new() };
        for client in self.clients.clone() {
            let at = if self.one_in(3) { self.time_up_to(length) } else { Duration::ZERO };
            self.add_join(&mut script, at, client);
            self.add_key_changes(&mut script, client);
        }
        for _ in 0..self.rng.usize(4..=20) {
            self.add_room_send(&mut script);
        }
        for _ in 0..self.pick(&[0, 0, 1, 2]) {
            let (at, client) = (self.time_up_to(length), self.any_client());
            self.add_absence(&mut script, at, client);
        }
        if self.one_in(4) {
            self.add_store_outage(&mut script);
        }
        if self.one_in(5) {
            let action = Action::Fault(Fault::SlowDisk(self.any_client()), length);
            script.steps.push(Step { at: Duration::ZERO, action });
        }
        if self.one_in(4) {
            self.add_farewell(&mut script);
        }
        steps.append(&mut script.steps);
    }

    /// A join with the key of the time, and with or without the earlier ones.
    fn add_join(&mut self, script: &mut Script, at: Duration, client: ClientId) {
        let current = script.keys.changes.iter().filter(|change| **change <= at).count();
        let oldest = self.pick(&[0, current]);
        let membership = Membership {
            keys: &script.keys.sequence[oldest..=current],
            look_back: self.pick(&[None, None, Some(secs(20)), Some(Duration::ZERO)]),
            time_to_live: secs(self.pick(&[300, 300, 60, 4])),
            is_cramped: self.one_in(6),
        };
        script.add(at, client, RoomCall::Join(membership));
    }

    /// Most members follow each change of key, some of them late.
    fn add_key_changes(&mut self, script: &mut Script, client: ClientId) {
        let new_keys = script.keys.sequence.chars().skip(1);
        for (at, key) in script.keys.changes.clone().into_iter().zip(new_keys) {
            let delay = self.pick(&[millis(1), secs(1), secs(30)]);
            let call = self.pick(&[RoomCall::ChangeKey(key), RoomCall::ReplaceKey(key)]);
            if !self.one_in(6) {
                script.add(at + self.time_up_to(delay), client, call);
            }
        }
    }

    /// A send, and now and then something that catches it on its way.
    fn add_room_send(&mut self, script: &mut Script) {
        let (at, client) = (self.time_up_to(script.length), self.any_client());
        let call = match self.rng.u8(..40) {
            0 => RoomCall::Send { count: 1, size: self.rng.usize(LARGE_SIZES) },
            1..=3 => RoomCall::Send { count: self.rng.usize(2..=30), size: 40 },
            4..=6 => RoomCall::SendEphemeral,
            _ => RoomCall::Send { count: 1, size: 40 },
        };
        script.add(at, client, call);
        let is_large = matches!(call, RoomCall::Send { size, .. } if LARGE_SIZES.contains(&size));
        let limit = self.pick(&[millis(30), millis(300), secs(5)]);
        let soon = if self.one_in(3) { at } else { at + self.time_up_to(limit) };
        match self.rng.u8(..if is_large { 9 } else { 24 }) {
            0..=2 => {
                script.add(soon, client, RoomCall::Cancel(self.pick(&[0, 0, 1, 5])));
                if self.one_in(4) {
                    self.add_absence(script, soon, client);
                }
            }
            3 | 4 => self.add_absence(script, soon, client),
            5..=7 => script.add(soon, client, RoomCall::Send { count: 1, size: 40 }),
            _ => {}
        }
    }

    /// All Stores fail at once, so that only the members can make good a loss.
    fn add_store_outage(&mut self, script: &mut Script) {
        let at = self.time_up_to(script.length);
        let limit = secs(self.pick(&[60, 600]));
        let duration = self.time_up_to(limit);
        let has_holes = self.rng.bool();
        for node in (0..self.node_count).map(NodeId) {
            let fault = if has_holes {
                Fault::StoreHole(node)
            } else {
                Fault::Refuses(node, Service::Store)
            };
            script.steps.push(Step { at, action: Action::Fault(fault, duration) });
        }
    }

    /// One member has the last word and leaves, so that only the Stores can make good a loss. Another
    /// may be away meanwhile, or get the latest key only when it joins again.
    fn add_farewell(&mut self, script: &mut Script) {
        let (at, client) = (script.length, self.any_client());
        script.add(at, client, RoomCall::Send { count: 1, size: 40 });
        script.add(at + secs(2), client, RoomCall::Leave);
        let other = ClientId((client.0 + 1) % self.clients.len());
        let absence = at - secs(5) + self.time_up_to(secs(10));
        self.add_absence(script, absence, other);
    }

    /// The client leaves, forgets the room, or loses its process, and mostly comes back.
    fn add_absence(&mut self, script: &mut Script, at: Duration, client: ClientId) {
        let limit = secs(self.pick(&[1, 20, 90]));
        let duration = self.time_up_to(limit);
        let has_left = self.rng.bool();
        if has_left {
            script.add(
                at,
                client,
                self.pick(&[RoomCall::Leave, RoomCall::Leave, RoomCall::Forget]),
            );
            if !self.one_in(4) {
                self.add_join(script, at + duration, client);
            }
        }
        if !has_left || self.one_in(4) {
            let fault = self.pick(&[Fault::Kill(client), Fault::Kill(client), Fault::Quit(client)]);
            let action = Action::Fault(fault, if has_left { duration / 2 } else { duration });
            script.steps.push(Step { at: at + millis(self.rng.u64(..20)), action });
        }
    }
}
