//! The threads that write storage and the recording, so that no disk holds up the network.

use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;

use bytes::Bytes;
use waku_machine::Changes;

use crate::error::Error;
use crate::shared::Shared;
use crate::storage::{Storage, StorageError};

/// How far a recording's writer may fall behind: four of the largest Store pages.
const MAX_BACKLOG: usize = 64 << 20;

/// Starts the storage thread. The machine hands out one batch at a time, so no more ever wait.
pub(crate) fn save(
    shared: &Arc<Shared>,
    mut storage: Box<dyn Storage>,
    batches: mpsc::Receiver<Changes>,
) -> Result<(), Error> {
    spawn(shared, "waku-storage", move |shared| {
        let save = move |changes| storage.save(&changes).map(|()| shared.handle_saved());
        let panicked = |_| Err(StorageError::other("it panicked"));
        let saved = catch_unwind(AssertUnwindSafe(|| batches.iter().try_for_each(save)));
        if let Err(error) = saved.unwrap_or_else(panicked) {
            shared.handle_storage_failure(error.into());
        }
    })
}

/// The way to the recording thread.
pub(crate) struct RecordingSender {
    chunks: mpsc::Sender<Bytes>,
    backlog: Arc<AtomicUsize>,
}

/// That thread's end of it.
pub(crate) struct RecordingReceiver {
    chunks: mpsc::Receiver<Bytes>,
    backlog: Arc<AtomicUsize>,
    to: Box<dyn Write + Send>,
}

impl RecordingSender {
    pub(crate) fn new(to: Box<dyn Write + Send>) -> (Self, RecordingReceiver) {
        let ((sender, chunks), backlog) = (mpsc::channel(), Arc::<AtomicUsize>::default());
        (
            Self { chunks: sender, backlog: backlog.clone() },
            RecordingReceiver { chunks, backlog, to },
        )
    }

    /// After an error nothing more may be appended, since a recording can have an end but no hole.
    pub(crate) fn append(&self, chunk: Bytes) -> io::Result<()> {
        if self.backlog.fetch_add(chunk.len(), Ordering::Relaxed) > MAX_BACKLOG {
            return Err(io::Error::other(format!(
                "its writer fell {} MiB behind",
                MAX_BACKLOG >> 20
            )));
        }
        // If the thread is gone, it reports why.
        let _ = self.chunks.send(chunk);
        Ok(())
    }
}

/// Starts the recording thread. It flushes whenever it has caught up, so a crash cuts off little.
pub(crate) fn record(
    shared: &Arc<Shared>,
    RecordingReceiver { chunks, backlog, to }: RecordingReceiver,
) -> Result<(), Error> {
    let write = move || {
        let mut to = io::BufWriter::new(to);
        while let Ok(first) = chunks.recv() {
            for chunk in std::iter::once(first).chain(chunks.try_iter()) {
                to.write_all(&chunk)?;
                backlog.fetch_sub(chunk.len(), Ordering::Relaxed);
            }
            to.flush()?;
        }
        Ok(())
    };
    spawn(shared, "waku-recording", |shared| {
        let panicked = |_| Err(io::Error::other("its writer panicked"));
        if let Err(error) = catch_unwind(AssertUnwindSafe(write)).unwrap_or_else(panicked) {
            shared.lock().stop_recording(error);
        }
    })
}

/// The client has not ended until `work` has, and has dropped what it writes to.
fn spawn(
    shared: &Arc<Shared>,
    name: &str,
    work: impl FnOnce(&Shared) + Send + 'static,
) -> Result<(), Error> {
    shared.lock().writers += 1;
    let own = shared.clone();
    let spawned = thread::Builder::new().name(name.into()).spawn(move || {
        work(&own);
        own.handle_writer_ended();
    });
    spawned.map(drop).map_err(Error::system).inspect_err(|_| shared.abandon())
}
