//! Carries out the application's choices: to pause the client, to meter it, to save power, and to remove a peer.
//!
//! Each choice is a [`Fault`], so that it can be injected and lifted like any other, and outlasts a
//! restart. The application can make no call while its device sleeps or its process is gone. So the
//! device remembers which choices the client has been told of, and makes up the difference when it can.

use super::Device;
use crate::env::Outside;
use crate::fault::Fault;

impl Device {
    /// Tells the client of each choice that has been made or revoked since it was last told, if the
    /// application is running.
    pub(super) fn sync_choices(&mut self, out: &mut Outside) {
        if !self.is_running() {
            return;
        }
        let is_ours = |fault: &Fault| fault.is_choice() && fault.scope().client() == Some(self.id);
        let wanted: Vec<_> = out.env.faults.iter().filter(is_ours).collect();

        // A pause is revoked last. If the client resumed before its peers were added again, a waiting
        // query would find none.
        self.choices.sort_by_key(|choice| matches!(choice, Fault::Paused(_)));
        for choice in self.choices.clone() {
            if !wanted.contains(&choice) {
                self.revoke_choice(out, choice);
            }
        }
        for choice in wanted {
            if !self.choices.contains(&choice) {
                self.make_choice(out, choice);
            }
        }
    }

    fn make_choice(&mut self, out: &mut Outside, choice: Fault) {
        self.prepare_for_choice(out);
        self.choices.push(choice);
        self.call_endpoint(out, |endpoint, now| match choice {
            Fault::Paused(_) => endpoint.client_mut().pause(now),
            Fault::Metered(_) => endpoint.client_mut().set_metered(now, true),
            Fault::LowPower(_) => endpoint.client_mut().set_low_power(now, true),
            Fault::Removed(_, node) => endpoint.client_mut().remove_peer(now, node.peer_id()),
            _ => {}
        });
    }

    fn revoke_choice(&mut self, out: &mut Outside, choice: Fault) {
        self.prepare_for_choice(out);
        self.choices.retain(|other| *other != choice);
        match choice {
            Fault::Paused(_) => self.call_endpoint(out, |it, now| it.client_mut().resume(now)),
            Fault::Metered(_) => {
                self.call_endpoint(out, |it, now| it.client_mut().set_metered(now, false));
            }
            Fault::LowPower(_) => {
                self.call_endpoint(out, |it, now| it.client_mut().set_low_power(now, false));
            }
            Fault::Removed(_, node) if self.known_nodes.contains(&node) => {
                let address = out.directory.address(node);
                self.call_endpoint(out, |endpoint, now| {
                    let added = endpoint.client_mut().add_peer(now, address.clone());
                    added.expect("a world has fewer nodes than a client may");
                });
            }
            _ => {}
        }
    }

    /// Carries out the commands that the client has given so far, so that the oracle does not hold them
    /// against a choice that comes after them. Also allows for the traffic that the call may cause.
    fn prepare_for_choice(&mut self, out: &mut Outside) {
        // An audited client starts its routine work at the beginning of any call. This empty call gets
        // that work out of the way.
        if self.is_audited
            && let Some(process) = &mut self.process
        {
            process.handle_timeout(self.clock.read(&out.env));
        }
        self.carry_out_commands(out);
        self.oracle.budgets.add_job();
        self.oracle.budgets.forget_dials();
    }
}
