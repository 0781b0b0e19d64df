//! Stored messages.

use std::sync::Arc;

use waku_adapter_smol as waku;

use crate::item::{Decoder, Item};
use crate::reader::{Cancellation, Reader};
use crate::wakeups::Wakeups;

/// The results of a query. A page is fetched only when it is asked for, and a range that no Store
/// answered for is a gap. Freeing it ends the query.
#[derive(uniffi::Object)]
pub(crate) struct History {
    reader: Reader<waku::History>,
    decoder: Decoder,
}

impl History {
    pub(crate) fn new(inner: waku::History, decoder: Decoder, wakeups: Wakeups) -> Self {
        Self { reader: Reader::new(inner, wakeups, "the query has ended"), decoder }
    }
}

#[uniffi::export]
impl History {
    /// Waits until `nextReady` may have an item, and takes none. Returns false at the end.
    #[uniffi::method(default(cancellation = None))]
    async fn ready(&self, cancellation: Option<Arc<Cancellation>>) -> bool {
        self.reader.ready(cancellation).await
    }

    /// Takes the next item, if one has arrived.
    fn next_ready(&self) -> Option<Item> {
        self.reader.take(|item| self.decoder.decode(item))
    }

    /// How many messages did not decrypt.
    fn skipped(&self) -> u64 {
        self.decoder.skipped()
    }

    /// Ends the query, and with it the items.
    fn cancel(&self) {
        self.reader.close();
    }
}
