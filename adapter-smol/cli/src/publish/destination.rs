//! Where the lines of `waku publish` go: out as plain messages, or into a channel.

use waku_adapter_smol::channel::{self, Sender};
use waku_adapter_smol::{Bytes, Cipher, Client, ContentTopic, Outgoing, SendError};

use super::report::Queued;

pub(super) enum Destination {
    Plain { client: Client, topic: ContentTopic, ephemeral: bool, cipher: Box<dyn Cipher> },
    Channel(Sender),
}

/// What came of one line.
pub(super) struct Sent {
    pub(super) queued: Queued,
    /// False if the client or the channel has closed, and so takes no further line.
    pub(super) is_open: bool,
}

impl Destination {
    /// What an earlier run left in the state.
    pub(super) fn resumed(&self) -> Vec<Queued> {
        match self {
            Self::Plain { client, .. } => client.resumed().into_iter().map(Queued::from).collect(),
            Self::Channel(sender) => sender.resumed().into_iter().map(Queued::from).collect(),
        }
    }

    /// Waits for room, and then queues one line.
    pub(super) async fn send(&mut self, payload: Bytes) -> Sent {
        match self {
            Self::Plain { client, topic, ephemeral, cipher } => {
                let message = match cipher.seal(payload) {
                    Ok(sealed) => {
                        Outgoing::new(topic.clone(), sealed.payload).version(sealed.version)
                    }
                    Err(error) => return Sent { queued: Queued::refused(error), is_open: true },
                };
                let result = client.send_when_room(message.ephemeral(*ephemeral)).await;
                let is_open = !matches!(result, Err(SendError::ShutDown));
                Sent { queued: result.map_or_else(Queued::refused, Queued::from), is_open }
            }
            Self::Channel(sender) => {
                let result = sender.send_when_room(payload).await;
                let is_open = !matches!(result, Err(channel::SendError::Closed));
                Sent { queued: result.map_or_else(Queued::refused, Queued::from), is_open }
            }
        }
    }
}
