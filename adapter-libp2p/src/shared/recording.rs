//! The seam through which a recording's writer takes its bytes.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;

use super::Shared;
use super::wakers::Waiter;

/// How far the writer may fall behind: four of the largest Store pages.
const MAX_BACKLOG: usize = 64 << 20;

/// The bytes that have not been written yet.
#[derive(Default)]
pub(super) struct Recording {
    chunks: Vec<Bytes>,
    /// The length of all of `chunks`.
    waiting_len: usize,
    /// The length of what the writer took last, and may still be writing.
    taken_len: usize,
    /// Nothing more is appended, since a recording can end early but cannot have a hole.
    has_overflowed: bool,
}

impl Recording {
    /// Fails once, when the writer has fallen too far behind.
    pub(super) fn append(&mut self, chunk: Bytes) -> io::Result<()> {
        if self.has_overflowed {
            return Ok(());
        }
        if self.waiting_len + self.taken_len > MAX_BACKLOG {
            self.has_overflowed = true;
            let text = format!("its writer fell {} MiB behind", MAX_BACKLOG >> 20);
            return Err(io::Error::other(text));
        }
        self.waiting_len += chunk.len();
        self.chunks.push(chunk);
        Ok(())
    }

    fn take(&mut self) -> Vec<Bytes> {
        self.taken_len = self.waiting_len;
        self.waiting_len = 0;
        std::mem::take(&mut self.chunks)
    }
}

/// The writer's end of the seam. The client has not ended until this is dropped, so drop the file
/// first.
pub(crate) struct RecordingWriter(Arc<Shared>);

impl RecordingWriter {
    /// Turns recording on. Call it before the first update of `shared`, whose bytes would otherwise
    /// be discarded.
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        shared.with(|state| state.recording = Some(Recording::default()));
        Self(shared)
    }

    /// Waits for bytes to append. Gives `None` at the end of the recording.
    pub(crate) async fn next_chunks(&self) -> Option<Vec<Bytes>> {
        let poll = |cx: &mut Context<'_>| {
            self.0.poll(cx, Waiter::Recording, |state| {
                let Some(recording) = &mut state.recording else { return Poll::Ready(None) };
                let chunks = recording.take();
                if !chunks.is_empty() {
                    return Poll::Ready(Some(chunks));
                }
                // The last saves follow the close, and are recorded too.
                let has_ended = state.is_closed && state.saving.is_none();
                if has_ended || recording.has_overflowed {
                    Poll::Ready(None)
                } else {
                    Poll::Pending
                }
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
            state.wakers.wake(&Waiter::AnyChange);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writer_that_falls_behind_ends_the_recording_without_a_hole() {
        let mut recording = Recording::default();
        recording.append(vec![0; MAX_BACKLOG + 1].into()).unwrap();
        assert_eq!(recording.take().len(), 1);
        recording.append("while that is being written".into()).unwrap_err();

        assert!(recording.take().is_empty());
        recording.append("after the hole".into()).unwrap();
        assert!(recording.take().is_empty());
    }
}
