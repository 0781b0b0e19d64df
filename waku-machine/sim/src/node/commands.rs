//! Carries out what a node's machine wants, and changes it where the node's software or a fault would.

use waku_machine::proto::metadata::Metadata;
use waku_machine::proto::{Bytes, Protocol, Wire};
use waku_machine::relay::RelayCommand;
use waku_machine::{Command, Instant, StreamId, service};

use super::frames::{self, ShardField};
use super::{Node, Software, Task};
use crate::env::Outside;
use crate::fault::Fault;
use crate::names::ClientId;

impl Node {
    /// Carries out all that the machine wants, and arms the timer for its next deadline.
    pub(super) fn drain(&mut self, out: &mut Outside) {
        self.drain_with_author(out, None);
    }

    /// As [`Self::drain`]. If the machine has just read a client's request, that client is the `author`
    /// of any message that the machine now publishes.
    pub(super) fn drain_with_author(&mut self, out: &mut Outside, author: Option<ClientId>) {
        while let Some(command) = self.machine.as_mut().and_then(service::Node::poll_command) {
            self.carry_out(out, command);
        }
        while let Some(command) = self.machine.as_mut().and_then(service::Node::poll_relay) {
            if let RelayCommand::Publish { id, topic, data } = command {
                self.publish(out, id, author, topic, data);
            }
        }
        self.arm_timer(out);
    }

    fn arm_timer(&mut self, out: &mut Outside) {
        let Some(machine) = &self.machine else { return };
        let Some(deadline) = machine.poll_timeout() else { return };
        let at = deadline.since(Instant::ZERO).max(out.env.now);
        let needs_task = self.timer.arm(at);
        if needs_task {
            self.schedule(out, at - out.env.now, Task::Timeout);
        }
    }

    fn carry_out(&mut self, out: &mut Outside, command: Command) {
        match command {
            Command::Disconnect { connection } => self.disconnect_for_machine(out, connection),
            Command::Open { stream, protocol: Protocol::FilterPush }
                if self.intercepts_pushes(out) =>
            {
                self.intercepted_pushes.push(stream);
            }
            Command::Open { stream, protocol: Protocol::Metadata } => {
                self.metadata_streams.push(stream);
                self.give_to_network(out, command);
            }
            Command::Write { stream, bytes } => self.carry_out_write(out, stream, bytes),
            Command::Reset { stream } => {
                self.requests.retain(|request| request.stream != stream);
                self.give_to_network(out, command);
            }
            command => self.give_to_network(out, command),
        }
    }

    fn carry_out_write(&mut self, out: &mut Outside, stream: StreamId, bytes: Bytes) {
        if self.intercepted_pushes.contains(&stream) {
            self.intercepted_pushes.retain(|other| *other != stream);
            self.drop_stream_in_machine(out, stream);
            self.handle_intercepted_push(out, stream.connection(), bytes);
        } else if self.find_request(stream).is_some() {
            self.respond(out, stream, bytes);
        } else if self.metadata_streams.contains(&stream) {
            self.metadata_streams.retain(|other| *other != stream);
            let bytes = self.rewrite_metadata(out, bytes);
            self.give_to_network(out, Command::Write { stream, bytes });
        } else if self.peer_exchange_streams.contains(&stream) {
            self.peer_exchange_streams.retain(|other| *other != stream);
            let bytes = out.directory.peer_exchange_response(&mut self.rng);
            self.give_to_network(out, Command::Write { stream, bytes });
        } else {
            self.give_to_network(out, Command::Write { stream, bytes });
        }
    }

    /// The Metadata frame that the node sends in place of the machine's.
    fn rewrite_metadata(&self, out: &Outside, mut frame: Bytes) -> Bytes {
        if out.env.faults.has(Fault::LacksShards(self.id)) {
            frame = Metadata::new(self.network.cluster_id(), []).to_frame();
        }
        if out.env.faults.has(Fault::OldMetadata(self.id)) {
            frames::metadata_with_only(ShardField::Deprecated, frame)
        } else if self.spec.software == Software::GoWaku {
            frames::metadata_with_only(ShardField::Packed, frame)
        } else {
            frame
        }
    }
}
