//! Reads a stream in two steps, so that a cancelled wait loses no item.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::{Stream, StreamExt};
use smol::future::or;

use crate::error::{Result, WakuError};
use crate::wakeups::Wakeups;
use crate::watched::Watched;

/// One of the adapter's streams, for any number of tasks. Each item goes to one of them.
pub(crate) struct Reader<S: Stream> {
    state: Watched<State<S>>,
    wakeups: Wakeups,
    /// The text of the error for a call after [`Self::close`].
    closed_text: &'static str,
}

struct State<S: Stream> {
    /// It is `None` once the application has closed it.
    stream: Option<S>,
    /// The item that a wait has found, and that the application has not taken yet.
    waiting_item: Option<S::Item>,
}

impl<S: Stream + Unpin> State<S> {
    /// Ready with true if an item is waiting, and with false at the end of the stream.
    fn poll_item(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        if self.waiting_item.is_none()
            && let Some(stream) = &mut self.stream
        {
            self.waiting_item = ready!(stream.poll_next_unpin(cx));
        }
        Poll::Ready(self.waiting_item.is_some())
    }
}

impl<S: Stream + Unpin> Reader<S> {
    pub(crate) fn new(stream: S, wakeups: Wakeups, closed_text: &'static str) -> Self {
        let state = Watched::new(State { stream: Some(stream), waiting_item: None });
        Self { state, wakeups, closed_text }
    }

    /// Waits for an item without taking it. Returns false at the end, or if it is cancelled.
    pub(crate) async fn ready(&self, cancellation: Option<Arc<Cancellation>>) -> bool {
        let cancelled = async {
            match cancellation {
                Some(cancellation) => cancellation.wait().await,
                None => std::future::pending().await,
            }
            false
        };
        self.wakeups.run(or(cancelled, self.state.wait(State::poll_item))).await
    }

    /// Takes the next item that has arrived and that `convert` does not pass over. `convert` runs
    /// outside the lock, so it may call the application.
    pub(crate) fn take<T>(&self, convert: impl Fn(S::Item) -> Option<T>) -> Option<T> {
        let take_one = || {
            self.state.with(|state, cx| match state.poll_item(cx) {
                Poll::Ready(_) => state.waiting_item.take(),
                Poll::Pending => None,
            })
        };
        std::iter::from_fn(take_one).find_map(convert)
    }

    /// Calls the stream under the lock. Fails if it has been closed.
    pub(crate) fn with<T>(&self, call: impl FnOnce(&mut S) -> T) -> Result<T> {
        self.state.with(|state, _| state.stream.as_mut().map(call)).ok_or_else(|| self.closed())
    }

    /// Acknowledges, by `acknowledge`, the items that the application has taken.
    ///
    /// The stream counts a waiting item as handed out, and would acknowledge that too. Asking for it
    /// has acknowledged all before it, so there is then nothing to do.
    pub(crate) fn acknowledge(&self, acknowledge: impl FnOnce(&mut S)) {
        self.state.with(|state, _| {
            if let (Some(stream), None) = (&mut state.stream, &state.waiting_item) {
                acknowledge(stream);
            }
        });
    }

    /// Awaits a future of the stream's, but fails as soon as the stream is closed.
    pub(crate) async fn wait<T, E: Into<WakuError>>(
        &self,
        future: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        let closed = self.state.wait(|state, _| match state.stream {
            Some(_) => Poll::Pending,
            None => Poll::Ready(Err(self.closed())),
        });
        self.wakeups.run(or(async { future.await.map_err(Into::into) }, closed)).await
    }

    /// Takes the stream away, which ends all waits. Only the first call returns it.
    pub(crate) fn close(&self) -> Option<S> {
        self.state.change(|state| {
            state.waiting_item = None;
            state.stream.take()
        })
    }

    pub(crate) fn closed(&self) -> WakuError {
        WakuError::Closed(self.closed_text.into())
    }
}

/// Ends a call of `ready` from outside. It is for Swift, whose tasks UniFFI cannot cancel.
#[derive(uniffi::Object)]
pub(crate) struct Cancellation {
    is_cancelled: Watched<bool>,
}

#[uniffi::export]
impl Cancellation {
    #[uniffi::constructor]
    fn new() -> Self {
        Self { is_cancelled: Watched::new(false) }
    }

    /// Ends every wait that has been given this, or will be.
    fn cancel(&self) {
        self.is_cancelled.change(|is_cancelled| *is_cancelled = true);
    }
}

impl Cancellation {
    async fn wait(&self) {
        let check = |is_cancelled: &mut bool, _: &mut Context<'_>| match is_cancelled {
            true => Poll::Ready(()),
            false => Poll::Pending,
        };
        self.is_cancelled.wait(check).await;
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;
    use futures::channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
    use smol::block_on;

    use super::*;

    fn reader() -> (UnboundedSender<u8>, Reader<UnboundedReceiver<u8>>) {
        let (sender, receiver) = mpsc::unbounded();
        (sender, Reader::new(receiver, Wakeups::ThreadPool, "it is closed"))
    }

    #[test]
    fn wait_whose_result_is_dropped_loses_no_item() {
        let (sender, reader) = reader();
        sender.unbounded_send(1).unwrap();
        sender.unbounded_send(2).unwrap();

        assert!(block_on(reader.ready(None)));
        assert!(block_on(reader.ready(None)));

        assert_eq!([(); 3].map(|()| reader.take(Some)), [Some(1), Some(2), None]);
    }

    #[test]
    fn item_that_the_application_has_not_taken_is_not_acknowledged() {
        let (sender, reader) = reader();
        sender.unbounded_send(1).unwrap();
        assert!(block_on(reader.ready(None)));

        let mut acknowledgements = 0;
        reader.acknowledge(|_| acknowledgements += 1);
        assert_eq!(acknowledgements, 0);

        reader.take(Some);
        reader.acknowledge(|_| acknowledgements += 1);
        assert_eq!(acknowledgements, 1);
    }

    #[test]
    fn cancellation_ends_a_wait_whether_it_comes_before_or_after() {
        let (_sender, reader) = reader();
        let cancellation = Arc::new(Cancellation::new());
        let mut earlier = pin!(reader.ready(Some(cancellation.clone())));
        assert_eq!(earlier.as_mut().now_or_never(), None);

        cancellation.cancel();

        assert!(!block_on(earlier));
        assert!(!block_on(reader.ready(Some(cancellation))));
    }
}
