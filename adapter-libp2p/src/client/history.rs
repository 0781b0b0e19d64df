//! Stored messages, as a stream.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::Stream;
use waku_machine::{Item, QueryId};

use crate::shared::ClientRef;

/// The results of a [`Query`](waku_machine::Query). A page is fetched only when it is asked for,
/// and a range that no Store answered for is a gap. Dropping it ends the query. `next` is
/// safe to cancel.
#[must_use = "nothing is fetched unless the stream is polled"]
pub struct History {
    client: Arc<ClientRef>,
    id: QueryId,
}

impl History {
    pub(super) fn new(client: Arc<ClientRef>, id: QueryId) -> Self {
        Self { client, id }
    }
}

impl Stream for History {
    type Item = Item;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Item>> {
        self.client.update(|state, now| match state.machine.poll_history(now, self.id) {
            Poll::Pending if state.closed => Poll::Ready(None),
            Poll::Pending => {
                state.queries.insert(self.id, cx.waker().clone());
                Poll::Pending
            }
            ready => ready,
        })
    }
}

impl Drop for History {
    fn drop(&mut self) {
        self.client.update(|state, now| {
            state.machine.cancel_query(now, self.id);
            state.queries.remove(&self.id)
        });
    }
}

impl fmt::Debug for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("History").field(&self.id).finish()
    }
}
