//! Where the lines of `waku publish` go: out as plain messages, or into a channel.

use waku_adapter_smol::channel::{self, Sender};
use waku_adapter_smol::{Bytes, Cipher, Client, ContentTopic, Outgoing, SendError};

use super::report::Queued;

pub(super) enum Outlet {
    Plain { client: Client, topic: ContentTopic, ephemeral: bool, cipher: Box<dyn Cipher> },
    Channel(Sender),
}

impl Outlet {
    /// What an earlier run left in the state.
    pub(super) fn resumed(&self) -> Vec<Queued> {
        match self {
            Self::Plain { client, .. } => client.resumed().into_iter().map(Queued::from).collect(),
            Self::Channel(sender) => sender.resumed().into_iter().map(Queued::from).collect(),
        }
    }

    /// Waits for room. The flag is false if no further line can be taken.
    pub(super) async fn send(&mut self, payload: Bytes) -> (Queued, bool) {
        match self {
            Self::Plain { client, topic, ephemeral, cipher } => {
                let message = match cipher.seal(payload) {
                    Ok(sealed) => {
                        Outgoing::new(topic.clone(), sealed.payload).version(sealed.version)
                    }
                    Err(error) => return (Queued::refused(error), true),
                };
                let result = client.send_when_room(message.ephemeral(*ephemeral)).await;
                let is_open = !matches!(result, Err(SendError::ShutDown));
                (result.map_or_else(Queued::refused, Queued::from), is_open)
            }
            Self::Channel(sender) => {
                let result = sender.send_when_room(payload).await;
                let is_open = !matches!(result, Err(channel::SendError::Closed));
                (result.map_or_else(Queued::refused, Queued::from), is_open)
            }
        }
    }
}
