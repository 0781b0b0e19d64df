//! The end of a run, in which the clients get the time to recover and the oracle makes its last checks.

use std::collections::BTreeSet;
use std::time::Duration;

use waku_machine::proto::WakuMessage;

use super::{STARTUP_TIME, World};
use crate::device::Device;
use crate::fault_history::LONGEST_RECOVERY;
use crate::names::secs;
use crate::oracle::{IDLE_PERIOD, ROOM_IDLE_PERIOD, STALE_CONNECTION_LIFETIME, Violation};
use crate::room::RoomCall;

/// The longest wait for a quiet network, in multiples of [`LONGEST_RECOVERY`]. It bounds a run in which
/// dead subscriptions keep holding nodes up.
const MAX_RECOVERIES: u32 = 8;
/// The end of that wait is worked out anew after at most this long.
const RECHECK_INTERVAL: Duration = secs(30);
/// The world runs this much past each end, so that an outcome which is just in time has come.
const OVERRUN: Duration = secs(2);

impl World {
    /// Lets the [random faults](Self::inject_random_faults) run their course, lifts every other fault,
    /// gives the clients some minutes, and then checks what can only be checked
    /// at the end: that every send has ended, that nothing was lost, that messages come live again,
    /// and that nothing is leaked. An [`Application`](crate::Application) must have stopped sending.
    ///
    /// To test live delivery it publishes one message, `probe`, on each topic that is subscribed to.
    pub fn finish(&mut self) -> Result<(), Violation> {
        if let Some(end) = self.fault_plan.end() {
            self.try_run_for(end.saturating_sub(self.now()))?;
        }
        let faults: Vec<_> = self.out.env.faults.iter().collect();
        for fault in faults {
            self.lift(fault);
        }
        self.run_until_recovered()?;
        self.run_while_locked_out()?;
        self.finish_room()?;
        self.publish_probes();
        self.try_run_for(STARTUP_TIME + IDLE_PERIOD)?;
        for device in &mut self.devices {
            device.finish(&mut self.out);
        }
        // This returns the violation that the last checks have found, if there is one.
        self.try_run_for(Duration::ZERO)
    }

    /// Runs until every send has had its deadline, and nothing has been wrong or been published for as
    /// long as a client may need to recover.
    ///
    /// A dead subscription can still hold a node up after the last fault, and then the wait starts again.
    fn run_until_recovered(&mut self) -> Result<(), Violation> {
        let give_up_at = self.now() + MAX_RECOVERIES * LONGEST_RECOVERY;
        loop {
            let recovered_at = (self.quiet_since() + LONGEST_RECOVERY).min(give_up_at);
            let deadlines = self.devices.iter().filter_map(|it| it.oracle.sends.last_deadline());
            let end = recovered_at.max(deadlines.max().unwrap_or_default());
            if self.now() > end {
                return Ok(());
            }
            self.try_run_for((end - self.now()).min(RECHECK_INTERVAL) + OVERRUN)?;
        }
    }

    /// Gives a client with a fixed identity and no connection the time that the oracle allows it: the
    /// nodes refuse it until they have let go of its dead connections.
    fn run_while_locked_out(&mut self) -> Result<(), Violation> {
        if self.devices.iter().any(Device::may_be_locked_out) {
            self.try_run_for(STALE_CONNECTION_LIFETIME)?;
        }
        Ok(())
    }

    /// Lets the room idle and checks its members. They then leave, so that the clients can be idle too.
    fn finish_room(&mut self) -> Result<(), Violation> {
        if self.out.room.is_none() {
            return Ok(());
        }
        self.try_run_for(ROOM_IDLE_PERIOD)?;
        for device in self.devices.iter_mut().filter(|device| !device.has_program()) {
            device.finish_room(&mut self.out);
            device.call_in_room(&mut self.out, RoomCall::Leave);
        }
        self.try_run_for(STARTUP_TIME)?;
        self.run_until_recovered()
    }

    /// When the last message was published, the last fault period ended or the last spent RLN quota
    /// was renewed, whichever is latest.
    fn quiet_since(&self) -> Duration {
        let last_message = self.out.ledger.messages().last().map(|message| message.published_at);
        let last_trouble = self.out.fault_history.last_end().max(self.out.rln.renewed_by);
        last_message.unwrap_or_default().max(last_trouble)
    }

    fn publish_probes(&mut self) {
        let topics: BTreeSet<_> = self.devices.iter().flat_map(Device::topics).collect();
        for (nanos, topic) in (0..).zip(topics) {
            // Each gets its own timestamp, since gossipsub would take the same bytes on two shards for
            // one message.
            let timestamp = self.wall() + Duration::from_nanos(nanos);
            let probe = WakuMessage::new(topic.content, "probe").with_timestamp(timestamp);
            self.publish_on(topic.pubsub, probe);
        }
    }
}
