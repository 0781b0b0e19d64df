//! How the calls on a client get into its recording. In a client that is not recorded, each call
//! pays only for a test of `recorder`.

use alloc::collections::BTreeMap;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use waku_proto::Bytes;

use super::Client;
use crate::config::Config;
use crate::engine::Engine;
use crate::record::{Call, Recorder, Returned, Snapshot};
use crate::saved::RestoreError;
use crate::time::Now;

/// Recording.
impl Client {
    /// Makes a client that [records](crate::record) every call. If `saved` is `Some`, even with no
    /// records in it, the client is made as by [`Self::restore`], and otherwise as by
    /// [`Self::new`].
    pub fn recorded(
        config: Config,
        seed: u64,
        now: Now,
        saved: Option<Vec<(Bytes, Bytes)>>,
    ) -> Result<Self, RestoreError> {
        let recorder = Recorder::new(config.clone(), seed, now, saved.clone());
        let mut client = Self::start(config, seed, now, saved)?;
        client.recorder = Some(recorder);
        Ok(client)
    }

    /// Starts a new recording, whose file begins with a snapshot of the client and so replays by
    /// itself. The snapshot holds what the client holds, such as the payloads in its queues, and
    /// takes time in proportion to that.
    ///
    /// A recording that is running ends as by [`Self::stop_recording`]. To rotate files, poll the
    /// last bytes of one, call this, and write what is polled from then on to the next.
    pub fn start_recording(&mut self) {
        let Engine { cx, peers, .. } = &self.engine;
        let snapshot = Snapshot {
            config: cx.config.clone(),
            seed: cx.rng.get_seed(),
            now: cx.clock.device(),
            connections: peers.connections_and_dials().collect(),
            state: encode(&self.engine),
        };
        self.stop_recording();
        self.recorder = Some(Recorder::from_snapshot(snapshot));
    }

    /// Ends the recording, if there is one. Bytes that have not been polled are dropped.
    pub fn stop_recording(&mut self) {
        self.recorder = None;
    }

    /// Takes the next bytes to append to the file of the recording. They collect in memory until
    /// they are polled. A file that is cut off can be read up to the end of the last bytes that were
    /// appended whole.
    pub fn poll_recording(&mut self) -> Option<Bytes> {
        self.recorder.as_mut()?.take()
    }

    /// Whether the calls on this client are being recorded.
    pub fn is_recording(&self) -> bool {
        self.recorder.is_some()
    }

    /// Writes the bytes that `note` returns into the recording, where a reader finds them as a
    /// [`Call::Note`] at `now`. If the client is not being recorded, `note` is not called.
    ///
    /// A note is for what happens around the client, such as the steps of a channel. It changes
    /// nothing in the client, not even its time, and a replay passes over it.
    pub fn record_note<B: Into<Bytes>>(&mut self, now: Now, note: impl FnOnce() -> B) {
        let call = self.if_recording(|| Call::Note(note().into()));
        self.record(Some(now), call, ());
    }

    /// Makes a client from the arguments of [`Self::recorded`], but does not record it. A replay
    /// starts with this too.
    pub(crate) fn start(
        config: Config,
        seed: u64,
        now: Now,
        saved: Option<Vec<(Bytes, Bytes)>>,
    ) -> Result<Self, RestoreError> {
        match saved {
            Some(records) => Self::restore(config, seed, now, records),
            None => Ok(Self::new(config, seed, now)?),
        }
    }

    /// Makes a client from the state in a snapshot, or says why that does not fit this build.
    pub(crate) fn from_snapshot(state: &[u8]) -> Result<Self, String> {
        let engine = minicbor_serde::from_slice(state).map_err(|error| error.to_string())?;
        // Decoding passes over unknown fields, and fills in optional ones that are absent.
        if encode(&engine) != state {
            return Err("its fields are not those of this build".into());
        }
        Ok(Self { engine, recorder: None, resumed: BTreeMap::new() })
    }

    /// Describes a call only if it will be recorded. This is for calls whose arguments the engine
    /// consumes, and which must therefore be cloned for the recording.
    pub(super) fn if_recording(&self, describe: impl FnOnce() -> Call) -> Option<Call> {
        self.recorder.is_some().then(describe)
    }

    /// Has the engine do `work` at `now`, and records that as `call`. Every call that takes the
    /// time goes through here.
    pub(super) fn run<T: Returned>(
        &mut self,
        now: Now,
        call: impl Into<Option<Call>>,
        work: impl FnOnce(&mut Engine) -> T,
    ) -> T {
        let returned = self.engine.call(now, work);
        self.record(Some(now), call, returned)
    }

    /// Records a call with what it has returned and the deadline after it, and hands `returned`
    /// back. `now` is `None` for a call that does not take the time.
    pub(super) fn record<T: Returned>(
        &mut self,
        now: Option<Now>,
        call: impl Into<Option<Call>>,
        returned: T,
    ) -> T {
        if let Some(recorder) = &mut self.recorder
            && let Some(call) = call.into()
        {
            recorder.record(now, call, returned.output(), self.engine.deadline().time());
        }
        returned
    }
}

fn encode(engine: &Engine) -> Vec<u8> {
    minicbor_serde::to_vec(engine).expect("plain data is written to memory")
}
