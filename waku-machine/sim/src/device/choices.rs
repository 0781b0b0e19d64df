//! Keeps a client paused, metered and without a peer for as long as its application has chosen so,
//! also across a restart.

use super::Device;
use crate::env::Outside;
use crate::fault::Fault;

impl Device {
    /// Makes the calls that the faults which are on stand for, if the application can.
    pub(super) fn follow_choices(&mut self, out: &mut Outside) {
        if !self.is_running() {
            return;
        }
        let is_ours = |fault: &Fault| fault.is_choice() && fault.scope().0 == Some(self.id);
        let wanted: Vec<_> = out.env.faults.iter().filter(is_ours).collect();
        // A peer is added again before the client resumes, or a waiting query would find none.
        self.choices.sort_by_key(|choice| matches!(choice, Fault::Paused(_)));
        while let Some(&choice) = self.choices.iter().find(|choice| !wanted.contains(choice)) {
            self.choose(out, choice, false);
        }
        while let Some(&choice) = wanted.iter().find(|choice| !self.choices.contains(choice)) {
            self.choose(out, choice, true);
        }
    }

    fn choose(&mut self, out: &mut Outside, choice: Fault, is_on: bool) {
        // What the machine wanted before the call is not held against it. An audited one starts its
        // routine work at the beginning of any call.
        if let Some(machine) = self.machine.as_mut().filter(|_| self.is_audited) {
            machine.handle_timeout(self.clock.read(&out.env));
        }
        self.carry_out_all(out);
        self.choices.retain(|other| *other != choice);
        self.choices.extend(is_on.then_some(choice));
        self.oracle.conduct.add_job();
        self.oracle.conduct.forget_dials();
        let (Some(machine), now) = (&mut self.machine, self.clock.read(&out.env)) else { return };
        match (choice, is_on) {
            (Fault::Paused(_), true) => machine.pause(now),
            (Fault::Paused(_), false) => machine.resume(now),
            (Fault::Metered(_), _) => machine.set_metered(now, is_on),
            (Fault::Removed(_, node), true) => machine.remove_peer(now, node.peer_id()),
            (Fault::Removed(_, node), false) if self.known.contains(&node) => {
                let address = out.directory.address(node);
                machine.add_peer(now, address).expect("a world has fewer nodes than a client may");
            }
            _ => {}
        }
    }
}
