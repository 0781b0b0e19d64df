//! How the calls on a client get into its recording. In a client that is not recorded, each call
//! pays only for a test of `recorder`.

use alloc::vec::Vec;

use waku_proto::Bytes;

use super::Client;
use crate::config::Config;
use crate::engine::Engine;
use crate::record::{Call, Recorder, Returned};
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

    /// Takes the next bytes to append to the file of a [recorded](Self::recorded) client. They
    /// collect in memory until they are polled.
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
