//! Joins a relay client's machine to its gossipsub, and that to the connections.

use waku_machine::proto::WakuMessage;
use waku_machine::relay::{RelayCommand, RelayEvent};
use waku_machine::{ConnectionId, Event};

use super::{Device, Task};
use crate::env::Outside;
use crate::names::Host;
use crate::net::Rpc;

impl Device {
    /// Takes what a node's gossipsub has sent. [`Self::drain`] must follow.
    pub(crate) fn handle_rpc(&mut self, out: &mut Outside, connection: ConnectionId, rpc: Rpc) {
        if self.asleep_since.is_some() {
            self.missed_in_sleep.push(Task::Gossip(connection, Box::new(rpc)));
            return;
        }
        self.gossip.handle_rpc(out.env.now, connection, rpc);
        self.flush_gossip(out);
    }

    pub(super) fn carry_out_relay_command(&mut self, out: &mut Outside, command: RelayCommand) {
        let now = out.env.now;
        self.gossip.command(now, command.clone());
        // A message has entered the network as soon as gossipsub has taken it.
        if let RelayCommand::Publish { topic, data, .. } = command
            && let Some(RelayEvent::Published { result: Ok(_), .. }) = self.gossip.events.back()
            && let Ok(message) = WakuMessage::from_bytes(data)
        {
            if let Some(timeline) = &mut out.timeline {
                timeline.add_publish(now, self.id, self.gossip.audience(&topic), &topic, &message);
            }
            out.ledger.record(now, Some(self.id), topic, message);
        }
        self.flush_gossip(out);
    }

    /// Passes on what gossipsub has for the nodes and for the machine.
    pub(super) fn flush_gossip(&mut self, out: &mut Outside) {
        for (connection, rpc) in self.gossip.rpcs.drain(..) {
            out.net.gossip(&mut out.env, Host::Client(self.id), connection, rpc);
        }
        while let Some(event) = self.gossip.events.pop_front() {
            self.give_to_client(out, Event::Relay(event));
        }
    }
}
