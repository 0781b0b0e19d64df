//! Writes storage and the recording, in such a way that no disk holds up the network.

use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;

use futures::executor::block_on;
use futures::future::BoxFuture;
use waku_machine::Changes;
use waku_machine::proto::Bytes;

use crate::error::Error;
use crate::recording_directory::RecordingDirectory;
use crate::shared::Shared;
use crate::shared::recording::RecordingWriter;
use crate::shared::saving::StorageWriter;
use crate::storage::{Storage, StorageError};

/// Saves one batch in storage that is async.
pub(crate) type AsyncSave =
    Box<dyn FnMut(Changes) -> BoxFuture<'static, Result<(), StorageError>> + Send>;

/// Appends bytes to a recording whose destination is async.
pub(super) type AsyncWrite = Box<dyn FnMut(Bytes) -> BoxFuture<'static, io::Result<()>> + Send>;

/// Gives the recording to a destination that has an async API. The driver polls this future.
pub(super) async fn record_async(writer: RecordingWriter, mut write: AsyncWrite) {
    while let Some(chunks) = writer.next_chunks().await {
        let pieces: Vec<_> = chunks.into_iter().map(|chunk| chunk.bytes).collect();
        if let Err(error) = write(pieces.concat().into()).await {
            drop(write);
            return writer.fail(error);
        }
    }
    // Dropping the writer lets the client end, and the destination must have been released by then.
    drop(write);
    drop(writer);
}

/// Gives each batch to storage that has an async API. The driver polls this future.
pub(crate) async fn save_async(writer: StorageWriter, mut save: AsyncSave) {
    while let Some(batch) = writer.next_batch().await {
        writer.report(save(batch).await);
    }
    // Dropping the writer lets the client end, and the storage must have been released by then.
    drop(save);
    drop(writer);
}

/// Starts a thread that gives each batch to storage whose calls block.
pub(super) fn save_on_thread(
    writer: StorageWriter,
    mut storage: Box<dyn Storage>,
) -> Result<(), Error> {
    spawn("waku-storage", move || {
        while let Some(batch) = block_on(writer.next_batch()) {
            let result = catch_unwind(AssertUnwindSafe(|| storage.save(&batch)));
            writer.report(result.unwrap_or_else(|_| Err(StorageError::other("it panicked"))));
        }
        // Dropping the writer lets the client end, and the storage must have been released by then.
        drop(storage);
        drop(writer);
    })
}

/// Starts the thread that writes the recording.
pub(super) fn record_on_thread(
    writer: RecordingWriter,
    file: Box<dyn Write + Send>,
) -> Result<(), Error> {
    spawn_recording(writer, move |writer| record(writer, file))
}

/// Starts a rotating recording of a client, and the thread that writes it.
pub(crate) fn record_rotating(
    shared: Arc<Shared>,
    mut directory: RecordingDirectory,
) -> Result<(), Error> {
    let writer = RecordingWriter::rotating(shared, directory.max_bytes())?;
    spawn_recording(writer, move |writer| {
        while let Some(chunks) = block_on(writer.next_chunks()) {
            for chunk in chunks {
                if chunk.starts_file {
                    directory.end_file();
                }
                directory.append(&chunk.bytes)?;
            }
        }
        Ok(())
    })
}

/// `write` owns the files, so they are closed before the writer is dropped.
fn spawn_recording(
    writer: RecordingWriter,
    write: impl FnOnce(&RecordingWriter) -> io::Result<()> + Send + 'static,
) -> Result<(), Error> {
    spawn("waku-recording", move || match catch_unwind(AssertUnwindSafe(|| write(&writer))) {
        Ok(Ok(())) => {}
        Ok(Err(error)) => writer.fail(error),
        Err(_) => writer.fail(io::Error::other("its writer panicked")),
    })
}

/// Flushes after each set of chunks, so that a crash cuts off little.
fn record(writer: &RecordingWriter, file: Box<dyn Write + Send>) -> io::Result<()> {
    let mut file = io::BufWriter::new(file);
    while let Some(chunks) = block_on(writer.next_chunks()) {
        for chunk in chunks {
            file.write_all(&chunk.bytes)?;
        }
        file.flush()?;
    }
    Ok(())
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
    thread::Builder::new().name(name.into()).spawn(work).map_err(Error::system)?;
    Ok(())
}
