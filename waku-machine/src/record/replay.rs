//! Replays a recording, to check that a new client does what the recorded one did.

use alloc::vec::Vec;

use waku_proto::Bytes;

use super::entry::Returned;
use super::format::VERSION;
use super::{Call, Entry, Output, RecordError, Recording};
use crate::{Client, Instant, Now};

/// What a replay found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Replay {
    /// How many calls gave the recorded result.
    pub events: u64,
    /// The first call that gave a different result, if any did. No later call is replayed.
    pub divergence: Option<Divergence>,
}

/// A call whose result in the replay differs from the recorded one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Divergence {
    /// The call, with its recorded result and deadline.
    pub recorded: Entry,
    /// What the call returned in the replay.
    pub output: Option<Output>,
    /// The client's deadline after the call in the replay.
    pub deadline: Option<Instant>,
}

impl Recording {
    /// Makes the client again and repeats each call, until a result or a deadline differs.
    pub fn replay(&self) -> Result<Replay, RecordError> {
        let mut client = self.first_client()?;
        let mut events = 0;
        for entry in self.entries() {
            let recorded = entry?;
            let output = repeat(&mut client, recorded.now, recorded.call.clone());
            let deadline = client.poll_timeout();
            if output != recorded.output || deadline != recorded.deadline {
                return Ok(Replay {
                    events,
                    divergence: Some(Divergence { recorded, output, deadline }),
                });
            }
            events += 1;
        }
        Ok(Replay { events, divergence: None })
    }

    /// Repeats the calls on one client, and starts a new recording of it at first and after each
    /// entry that `is_last` picks. Returns those recordings. This is for tests of snapshots.
    #[doc(hidden)]
    pub fn split(
        &self,
        mut is_last: impl FnMut(&Entry) -> bool,
    ) -> Result<Vec<Bytes>, RecordError> {
        let mut client = self.first_client()?;
        let mut files = Vec::new();
        client.start_recording();
        for entry in self.entries() {
            let entry = entry?;
            repeat(&mut client, entry.now, entry.call.clone());
            if is_last(&entry) {
                files.extend(client.poll_recording());
                client.start_recording();
            }
        }
        files.extend(client.poll_recording());
        Ok(files)
    }

    /// Makes the client as it was before the first entry.
    fn first_client(&self) -> Result<Client, RecordError> {
        let header = self.header.clone();
        let Some(state) = self.snapshot()? else {
            return Ok(Client::start(header.config, header.seed, header.now, header.saved)?);
        };
        // Another version may give the same fields other rules, which a snapshot would then break.
        let restored = match header.version.as_str() {
            VERSION => Client::from_snapshot(&state),
            _ => Err(alloc::format!("this is version {VERSION}")),
        };
        restored.map_err(|why| RecordError::Snapshot { version: header.version, why })
    }
}

#[expect(clippy::unit_arg, reason = "every result goes through one trait, as in the recorder")]
fn repeat(client: &mut Client, now: Now, call: Call) -> Option<Output> {
    match call {
        Call::Handle(event) => client.handle(now, event).output(),
        Call::HandleTimeout => client.handle_timeout(now).output(),
        Call::PollCommand => client.poll_command().output(),
        Call::PollNotification => client.poll_notification().output(),
        Call::Send(message) => client.send(now, message).output(),
        Call::Cancel(id) => client.cancel(now, id).output(),
        Call::Subscribe(interest) => client.subscribe(now, interest).output(),
        Call::AddTopics(id, topics) => client.add_topics(now, id, topics).output(),
        Call::RemoveTopics(id, topics) => client.remove_topics(now, id, topics).output(),
        Call::Unsubscribe(id) => client.unsubscribe(now, id).output(),
        Call::Sync(id) => client.sync(now, id).output(),
        Call::PollReceived(id) => client.poll_received(now, id).output(),
        Call::Acknowledge(id) => client.acknowledge(now, id).output(),
        Call::Query(query) => client.query(now, query).output(),
        Call::PollHistory(id) => client.poll_history(now, id).output(),
        Call::CancelQuery(id) => client.cancel_query(now, id).output(),
        Call::NetworkChanged => client.network_changed(now).output(),
        Call::Reconnect => client.reconnect(now).output(),
        Call::Pause => client.pause(now).output(),
        Call::Resume => client.resume(now).output(),
        Call::SetMetered(on) => client.set_metered(now, on).output(),
        Call::SetLowPower(on) => client.set_low_power(now, on).output(),
        Call::BeginShortSync(limit) => client.begin_short_sync(now, limit).output(),
        Call::AddPeer(address) => client.add_peer(now, address).output(),
        Call::RemovePeer(peer) => client.remove_peer(now, peer).output(),
        Call::Prepare(topic) => client.prepare(now, topic).output(),
        Call::Shutdown(grace) => client.shutdown(now, grace).output(),
        Call::PollSave => client.poll_save().output(),
        Call::HandleSaved => client.handle_saved(now).output(),
        Call::Note(note) => client.record_note(now, || note).output(),
    }
}
