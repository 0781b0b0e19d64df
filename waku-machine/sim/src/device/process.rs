//! What exists only while a simulated client's process does.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use waku_machine::Client;
use waku_machine::channel::Keyring;
use waku_machine::endpoint::{ChannelKey, Endpoint};

/// The same [`Endpoint`] that the adapters drive, and the ciphers of its channels.
///
/// It dereferences to the client, for network events, commands and the application's plain calls.
/// Updates, timeouts, storage and the shutdown go through `endpoint`.
pub(crate) struct Process {
    pub(crate) endpoint: Endpoint,
    pub(super) ciphers: BTreeMap<ChannelKey, Keyring>,
}

impl Process {
    pub(super) fn new(mut endpoint: Endpoint) -> Self {
        endpoint.watch_channels();
        Self { endpoint, ciphers: BTreeMap::new() }
    }
}

impl Deref for Process {
    type Target = Client;

    fn deref(&self) -> &Client {
        self.endpoint.client()
    }
}

impl DerefMut for Process {
    fn deref_mut(&mut self) -> &mut Client {
        self.endpoint.client_mut()
    }
}
