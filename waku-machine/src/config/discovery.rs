//! The settings for finding peers, with their defaults.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use waku_proto::{Bootstrap, NetworkDescription, PeerAddress};

use super::{Config, ConfigError, MAX_KNOWN_PEERS};
use crate::peer_info::Service;
use crate::preset::Preset;

const MAX_TREES: u64 = 8;
/// They are never evicted from the address book, so they may take only a part of it.
const MAX_FIXED: u64 = 64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Settings {
    /// Records and trees.
    pub(crate) entries: Vec<Bootstrap>,
    pub(crate) preset: Option<Preset>,
    /// The fixed addresses of a described network, which count as a preset's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) fixed: Vec<PeerAddress>,
    /// Whether the described network needs RLN proofs.
    #[serde(default)]
    pub(crate) needs_proofs: bool,
    pub(crate) peer_exchange: bool,
    pub(crate) own_only: BTreeSet<Service>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            preset: None,
            fixed: Vec::new(),
            needs_proofs: false,
            peer_exchange: true,
            own_only: BTreeSet::new(),
        }
    }
}

impl Settings {
    pub(crate) fn is_on(&self) -> bool {
        Service::ALL.iter().any(|service| !self.own_only.contains(service))
    }

    pub(super) fn needs_proofs(&self) -> bool {
        self.needs_proofs || self.preset.is_some_and(Preset::needs_proofs)
    }

    pub(super) fn check(&self) -> Result<(), ConfigError> {
        let trees = self.entries.iter().filter(|it| matches!(it, Bootstrap::Tree(_))).count();
        ConfigError::check("the number of trees", trees as u64, 0..=MAX_TREES)?;
        ConfigError::check(
            "the number of fixed addresses",
            self.fixed.len() as u64,
            0..=MAX_FIXED,
        )?;
        let records = (self.entries.len() - trees) as u64;
        ConfigError::check("the number of node records", records, 0..=MAX_KNOWN_PEERS as u64)
    }
}

/// Finding peers.
impl Config {
    /// Adds a multiaddr, as [`Self::peer`] does, a node record, or one of up to 8 DNS trees. A node
    /// that is named by address or record is the user's own, and is preferred to any that is found.
    pub fn bootstrap(mut self, entry: Bootstrap) -> Self {
        match entry {
            Bootstrap::Address(address) => self.peers.push(address),
            entry => self.discovery.entries.push(entry),
        }
        self
    }

    /// Looks for peers at a public network's bootstrap entries. The settings should have been made
    /// for [`Preset::network`], or for a shard of its cluster.
    pub fn preset(mut self, preset: Preset) -> Self {
        self.discovery.preset = Some(preset);
        self
    }

    /// Looks for peers where `description` says. Its addresses count as a preset's, and its records
    /// and trees as if given to [`Self::bootstrap`]. The settings should have been made for
    /// `Network::from(description)`, or for a shard of its cluster.
    pub fn description(mut self, description: &NetworkDescription) -> Self {
        self.discovery.needs_proofs |= description.needs_proofs();
        for entry in description.peers().entries().iter().cloned() {
            match entry {
                Bootstrap::Address(address) => self.discovery.fixed.push(address),
                entry => self.discovery.entries.push(entry),
            }
        }
        self
    }

    /// Whether peers are asked for the records of others. Default: on.
    pub fn peer_exchange(mut self, on: bool) -> Self {
        self.discovery.peer_exchange = on;
        self
    }

    /// Leaves these services to the user's own peers. With LightPush, Filter and Store, no other peer
    /// is looked for or dialled, not even in a tree or a preset. Gossipsub relays with any peer that
    /// is connected. Default: none.
    pub fn own_peers_only(mut self, services: impl IntoIterator<Item = Service>) -> Self {
        self.discovery.own_only = services.into_iter().collect();
        self
    }

    /// Whether the client will read a DNS tree, of the user's or of its preset.
    pub fn has_trees(&self) -> bool {
        let Settings { entries, preset, .. } = &self.discovery;
        let mut all = entries.iter().cloned().chain(preset.iter().flat_map(|it| it.bootstrap()));
        self.discovery.is_on() && all.any(|entry| matches!(entry, Bootstrap::Tree(_)))
    }

    /// The services that the client uses. Relay takes the place of Filter.
    pub(crate) fn services(&self) -> [Service; 3] {
        [
            Service::LightPush,
            if self.relay { Service::Relay } else { Service::Filter },
            Service::Store,
        ]
    }

    /// Those of them for which a peer that the user did not name will do.
    pub(crate) fn open_services(&self) -> impl Iterator<Item = Service> + Clone {
        self.services().into_iter().filter(|service| !self.discovery.own_only.contains(service))
    }
}
