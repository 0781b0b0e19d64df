//! Gives the messenger real sockets and a real disk. A test can give it simulated ones instead.

use std::path::PathBuf;

use smol::stream::Stream;
use waku_adapter_smol::encryption::{EncryptedStorage, SymmetricKey};
use waku_adapter_smol::{Client, Network, PeerAddress, StateDirectory};

use super::Result;
use super::app::{Profile, chat};

pub(crate) struct Settings {
    /// The name under which the user joins new rooms.
    pub(crate) name: String,
    /// Where the state and the received photos are kept.
    pub(crate) directory: PathBuf,
    /// The key that encrypts the state.
    pub(crate) state_key: SymmetricKey,
    pub(crate) peers: Vec<PeerAddress>,
}

/// Starts a client, and runs [`chat`] on it.
pub(crate) async fn run(
    settings: Settings,
    keyboard: impl Stream<Item = String>,
    show: impl Fn(String),
) -> Result<()> {
    let Settings { name, directory, state_key, peers } = settings;
    let open = |folder| -> Result<_> {
        Ok(EncryptedStorage::new(StateDirectory::open(directory.join(folder))?, state_key.clone()))
    };
    let rooms = Box::new(open("rooms")?);
    let client =
        Client::builder(Network::cluster(66, 8)).peers(peers).storage(open("client")?).spawn()?;
    chat(client, Profile { name, rooms, photos: directory.join("photos") }, keyboard, show).await
}
