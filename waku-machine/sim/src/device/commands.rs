//! Carries out a client's commands, as its adapter would.

use std::time::Duration;

use waku_machine::proto::PeerId;
use waku_machine::{Command, Event, Identity};

use super::{Device, Task};
use crate::env::Outside;
use crate::names::Host;
use crate::net::Dial;
use crate::oracle;
use crate::prover::proof_of;

/// How long a simulated name server takes to answer.
const DNS_ROUND_TRIP: Duration = Duration::from_millis(20);

impl Device {
    /// Carries out every command that the client has.
    pub(super) fn carry_out_commands(&mut self, out: &mut Outside) {
        if self.has_program() {
            return self.run_program(out);
        }
        self.observe_channel_calls(out);
        while let Some(command) = self.process.as_mut().and_then(|process| process.poll_command()) {
            self.carry_out(out, command);
        }
    }

    pub(super) fn carry_out(&mut self, out: &mut Outside, command: Command) {
        if !self.choices.is_empty() {
            self.check(out, |_, view| oracle::check_command(view, &command));
        }
        self.sniffer.command(out.env.now, &command);
        self.observe_traffic(out);
        match command {
            Command::Dial { connection, address, identity } => {
                let identity = self.peer_id(identity);
                let node = out.directory.node_at(&address);
                out.net.dial(&mut out.env, Dial { client: self.id, identity, connection, node });
            }
            Command::Resolve { errand, name } => {
                let Some(zone) = &out.directory.zone else { return };
                let texts = Ok(zone.get(&name).cloned().into_iter().collect());
                let event = Box::new(Event::Resolved { errand, texts });
                self.schedule(out, DNS_ROUND_TRIP, Task::Answer { run: self.run, event });
            }
            Command::Prove { errand, topic, message } => {
                let proof = Some(proof_of(&topic, &message));
                let event = Box::new(Event::Proved { errand, proof });
                self.schedule(out, self.proving_time(out), Task::Answer { run: self.run, event });
            }
            Command::ProveWithId { errand, request } => self.prove_with_id(out, errand, &request),
            Command::Relay(command) => self.carry_out_relay_command(out, command),
            Command::Disconnect { connection } => {
                out.net.command(&mut out.env, Host::Client(self.id), command);
                self.gossip.handle_closed(connection);
                self.flush_gossip(out);
            }
            command => out.net.command(&mut out.env, Host::Client(self.id), command),
        }
    }

    /// The peer id that the client has on a connection that it dials under `identity`.
    ///
    /// An adapter derives its keys from a secret that is new in each process, so peer ids change at a
    /// restart. Identity zero is the application's own key, which stays the same.
    fn peer_id(&self, identity: Identity) -> PeerId {
        let is_own_key = identity.to_bytes() == [0; 8];
        let run = if is_own_key { 0 } else { self.run };
        // This is an identity multihash: the code zero, a length, and that many bytes.
        let mut bytes = vec![0, 24];
        bytes.extend((self.id.0 as u64).to_be_bytes());
        bytes.extend(run.to_be_bytes());
        bytes.extend(identity.to_bytes());
        PeerId::from_bytes(&bytes).expect("24 bytes follow")
    }
}
