//! Stored messages, as a stream.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::Stream;
use waku_machine::{Item, QueryId};

use crate::shared::ClientRef;
use crate::shared::wakers::Waiter;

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
        self.client.poll_update(cx, Waiter::Query(self.id), |state, now| {
            match state.client().poll_history(now, self.id) {
                Poll::Pending if state.is_closed => Poll::Ready(None),
                result => result,
            }
        })
    }
}

impl Drop for History {
    fn drop(&mut self) {
        let _waker_to_drop_outside_the_lock = self.client.update(|state, now| {
            state.client().cancel_query(now, self.id);
            state.wakers.take(&Waiter::Query(self.id))
        });
    }
}

impl fmt::Debug for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("History").field(&self.id).finish()
    }
}
