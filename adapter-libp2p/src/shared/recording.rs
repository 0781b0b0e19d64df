//! The seam through which a recording's writer takes its bytes.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use waku_machine::Client;

use super::Shared;
use super::rotation::{Placement, Rotation};
use super::state::State;
use super::wakers::Waiter;
use crate::error::Error;

/// How far the writer may fall behind: four of the largest Store pages.
const MAX_BACKLOG: usize = 64 << 20;

/// The next bytes to write.
pub(crate) struct Chunk {
    pub(crate) bytes: Bytes,
    /// They are the first of a file of a rotating recording.
    pub(crate) starts_file: bool,
}

/// The bytes that have not been written yet.
#[derive(Default)]
pub(super) struct Recording {
    chunks: Vec<Chunk>,
    /// The length of all of `chunks`.
    waiting_len: usize,
    /// The length of what the writer took last, and may still be writing.
    taken_len: usize,
    /// The client records no more, and the writer ends once it has written the rest.
    is_ending: bool,
    rotating: Option<Rotating>,
}

struct Rotating {
    rotation: Rotation,
    /// [`Client::start_recording`]. Calling it through this pointer keeps the code that writes
    /// snapshots out of a program that never rotates.
    take_snapshot: fn(&mut Client),
}

impl Recording {
    /// Takes what `client` has recorded. An error ends the recording, since a file can end early but
    /// cannot have a hole.
    fn collect(&mut self, client: &mut Client) -> io::Result<()> {
        let Some(bytes) = client.poll_recording() else { return Ok(()) };
        let placement = match &mut self.rotating {
            Some(rotating) => rotating.rotation.place(bytes.len() as u64),
            None => Placement::Append,
        };
        if placement != Placement::SkipAndRotate {
            self.push(Chunk { bytes, starts_file: false })?;
        }
        if placement != Placement::Append {
            self.start_file(client)?;
        }
        Ok(())
    }

    fn start_file(&mut self, client: &mut Client) -> io::Result<()> {
        let Some(Rotating { rotation, take_snapshot }) = &mut self.rotating else { return Ok(()) };
        take_snapshot(client);
        let bytes = client.poll_recording().unwrap_or_default();
        rotation.start_file(bytes.len() as u64)?;
        self.push(Chunk { bytes, starts_file: true })
    }

    fn push(&mut self, chunk: Chunk) -> io::Result<()> {
        if self.waiting_len + self.taken_len > MAX_BACKLOG {
            let text = format!("its writer fell {} MiB behind", MAX_BACKLOG >> 20);
            return Err(io::Error::other(text));
        }
        self.waiting_len += chunk.bytes.len();
        self.chunks.push(chunk);
        Ok(())
    }

    fn take(&mut self) -> Vec<Chunk> {
        self.taken_len = self.waiting_len;
        self.waiting_len = 0;
        std::mem::take(&mut self.chunks)
    }
}

impl State {
    /// Passes what the client has recorded on to the writer.
    pub(crate) fn collect_recording(&mut self) {
        let Some(recording) = &mut self.recording else { return };
        let result = recording.collect(self.endpoint.client_mut());
        if !recording.chunks.is_empty() {
            self.wakers.wake(&Waiter::Recording);
        }
        if let Err(error) = result {
            self.handle_recording_failure(error);
            self.end_recording();
        }
    }

    /// Has the client record no more. The writer still writes what has been collected.
    pub(crate) fn end_recording(&mut self) {
        self.client().stop_recording();
        if let Some(recording) = &mut self.recording {
            recording.is_ending = true;
            self.wakers.wake(&Waiter::Recording);
        }
    }

    /// Whether the writer is still busy with a recording that has been ended.
    pub(crate) fn is_recording_ending(&self) -> bool {
        self.recording.as_ref().is_some_and(|recording| recording.is_ending)
    }
}

/// The writer's end of the seam. The client has not ended until this is dropped, so drop the file
/// first.
pub(crate) struct RecordingWriter(Arc<Shared>);

impl RecordingWriter {
    /// Takes the bytes of a client that has been recorded since it was made.
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        shared.with(|state| state.recording = Some(Recording::default()));
        Self(shared)
    }

    /// Starts to record the client, in files that are each at most `max_bytes` long.
    pub(crate) fn rotating(shared: Arc<Shared>, max_bytes: u64) -> Result<Self, Error> {
        shared.with(|state| {
            if state.recording.is_some() {
                return Err(Error::Conflict(
                    "the client is being recorded already: stop that first",
                ));
            }
            let rotation = Rotation::new(max_bytes);
            let rotating = Some(Rotating { rotation, take_snapshot: Client::start_recording });
            let mut recording = Recording { rotating, ..Recording::default() };
            if let Err(error) = recording.start_file(state.client()) {
                state.end_recording();
                return Err(Error::Recording(error.into()));
            }
            state.recording = Some(recording);
            Ok(())
        })?;
        Ok(Self(shared))
    }

    /// Waits for bytes to write. Gives `None` at the end of the recording.
    pub(crate) async fn next_chunks(&self) -> Option<Vec<Chunk>> {
        let poll = |cx: &mut Context<'_>| {
            self.0.poll(cx, Waiter::Recording, |state| {
                let Some(recording) = &mut state.recording else { return Poll::Ready(None) };
                let chunks = recording.take();
                if !chunks.is_empty() {
                    return Poll::Ready(Some(chunks));
                }
                // The last saves follow the close, and are recorded too.
                let has_ended = state.is_closed && state.saving.is_none();
                if has_ended || recording.is_ending { Poll::Ready(None) } else { Poll::Pending }
            })
        };
        poll_fn(poll).await
    }

    /// Ends the recording early.
    pub(crate) fn fail(self, error: io::Error) {
        self.0.with(|state| state.handle_recording_failure(error));
    }
}

impl Drop for RecordingWriter {
    fn drop(&mut self) {
        self.0.with(|state| {
            state.recording = None;
            state.end_recording();
            state.wakers.wake(&Waiter::AnyChange);
        });
    }
}

#[cfg(test)]
mod tests {
    use waku_machine::endpoint::Endpoint;
    use waku_machine::proto::Timestamp;
    use waku_machine::{Config, Instant, Network, Now};

    use super::*;

    #[test]
    fn writer_that_falls_behind_ends_the_recording_without_a_hole() {
        let now = Now::new(Instant::ZERO, Timestamp::from_nanos(1));
        let endpoint = Endpoint::recorded(Config::new(Network::shard(1, 0)), 1, now, None);
        let mut state = State::new(endpoint.unwrap(), now);
        let recording = state.recording.insert(Recording::default());
        let bytes = vec![0; MAX_BACKLOG + 1].into();
        recording.push(Chunk { bytes, starts_file: false }).unwrap();
        assert_eq!(recording.take().len(), 1);

        for note in ["while that is being written", "after the hole"] {
            state.client().record_note(now, || note);
            state.collect_recording();
            assert!(state.recording.as_mut().unwrap().take().is_empty());
        }
        assert!(state.is_recording_ending());
        assert!(matches!(state.error, Some(Error::Recording(_))));
    }
}
