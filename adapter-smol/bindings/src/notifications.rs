//! What happens to health, peers and subscriptions.

use std::sync::Arc;

use waku_adapter_smol::{self as waku, Notification};

use crate::reader::{Cancellation, Reader};
use crate::status::Health;
use crate::wakeups::Wakeups;

/// Something that has happened to a client.
#[derive(uniffi::Enum)]
pub(crate) enum ClientNotification {
    /// The health of a shard has changed.
    HealthChanged { pubsub_topic: String, health: Health },
    /// The subscription with this id gets messages live.
    Live { subscription: u64 },
    /// The subscription with this id is no longer live. What it misses is fetched later.
    Interrupted { subscription: u64 },
    /// A peer is connected, and can be used.
    PeerReady { peer: String },
    /// The connection to a peer has failed.
    PeerLost { peer: String, reason: String },
    /// The client has closed its connection to a peer.
    PeerDropped { peer: String },
    /// Something is wrong that the user may be able to put right.
    Warning { reason: String },
}

/// A client's notifications from now on. They end when it has shut down, and do not keep it running.
#[derive(uniffi::Object)]
pub(crate) struct Notifications {
    reader: Reader<waku::Notifications>,
}

impl Notifications {
    pub(crate) fn new(inner: waku::Notifications, wakeups: Wakeups) -> Self {
        Self { reader: Reader::new(inner, wakeups, "the notifications have ended") }
    }
}

#[uniffi::export]
impl Notifications {
    /// Waits until `nextReady` may have an item, and takes none. Returns false at the end.
    #[uniffi::method(default(cancellation = None))]
    async fn ready(&self, cancellation: Option<Arc<Cancellation>>) -> bool {
        self.reader.ready(cancellation).await
    }

    /// Takes the next notification, if there is one.
    fn next_ready(&self) -> Option<ClientNotification> {
        self.reader.take(convert)
    }

    /// Ends the notifications.
    fn cancel(&self) {
        self.reader.close();
    }
}

/// Returns `None` for a notification that a delivery or a stream shows by itself.
fn convert(notification: Notification) -> Option<ClientNotification> {
    Some(match notification {
        Notification::Health(topic, health) => ClientNotification::HealthChanged {
            pubsub_topic: topic.as_str().into(),
            health: health.into(),
        },
        Notification::Live(id) => ClientNotification::Live { subscription: id.number() },
        Notification::Interrupted(id) => {
            ClientNotification::Interrupted { subscription: id.number() }
        }
        Notification::PeerReady(peer) => ClientNotification::PeerReady { peer: peer.to_string() },
        Notification::PeerLost(peer, failure) => {
            ClientNotification::PeerLost { peer: peer.to_string(), reason: failure.to_string() }
        }
        Notification::PeerDropped(peer) => {
            ClientNotification::PeerDropped { peer: peer.to_string() }
        }
        Notification::Warning(warning) => {
            ClientNotification::Warning { reason: warning.to_string() }
        }
        _ => return None,
    })
}
