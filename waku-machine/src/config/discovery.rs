//! The settings for finding peers, with their defaults.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::{Address, Bootstrap, NetworkDescription, PeerAddress, Transport};

use super::{Config, ConfigError, MAX_KNOWN_PEERS};
use crate::latency::millis;
use crate::peer_info::Service;
use crate::preset::Preset;

const MAX_TREES: u64 = 8;
/// Fixed addresses are never evicted from the address book, so they must not be able to fill it.
const MAX_FIXED: u64 = 64;
/// An nwaku node that has no room lets a dial hang instead of refusing it, so this is short.
const DIRECT_DIAL_TIMEOUT: Duration = Duration::from_secs(10);
/// Tor may first have to build a circuit, for which it allows a minute by default.
const PROXIED_DIAL_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Settings {
    /// The node records and DNS trees to start from.
    pub(crate) entries: Vec<Bootstrap>,
    pub(crate) preset: Option<Preset>,
    /// The addresses from a network description. They are treated like those of a preset.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) fixed: Vec<PeerAddress>,
    /// Whether the described network needs RLN proofs.
    #[serde(default)]
    pub(crate) needs_proofs: bool,
    pub(crate) peer_exchange: bool,
    /// The services for which only peers that the user named are used.
    pub(crate) own_only: BTreeSet<Service>,
    /// The transports that the adapter cannot dial.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) undialable: Vec<Transport>,
    #[serde(default)]
    proxied: bool,
    /// It is `None` unless the user has chosen one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    dial_timeout: Option<Duration>,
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
            undialable: Vec::new(),
            proxied: false,
            dial_timeout: None,
        }
    }
}

impl Settings {
    /// Whether any service may use a peer that the user did not name.
    pub(crate) fn allows_discovered_peers(&self) -> bool {
        Service::ALL.iter().any(|service| !self.own_only.contains(service))
    }

    pub(super) fn needs_proofs(&self) -> bool {
        self.needs_proofs || self.preset.is_some_and(Preset::needs_proofs)
    }

    /// How long a dial may take.
    pub(crate) fn dial_timeout(&self) -> Duration {
        let default = if self.proxied { PROXIED_DIAL_TIMEOUT } else { DIRECT_DIAL_TIMEOUT };
        self.dial_timeout.unwrap_or(default)
    }

    pub(super) fn check(&self) -> Result<(), ConfigError> {
        ConfigError::check("dial_timeout in ms", millis(self.dial_timeout()), 1000..=600_000)?;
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
    /// Adds a bootstrap entry: a multiaddr (like [`Self::peer`]), a node record, or one of up to 8
    /// DNS trees. A node that is given by address or record counts as one of the user's own peers,
    /// which are preferred to discovered ones.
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

    /// Looks for peers at the bootstrap entries of `description`. Its addresses are treated like a
    /// preset's, and its records and trees as if given to [`Self::bootstrap`]. The settings should
    /// have been made for `Network::from(description)`, or for a shard of its cluster.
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

    /// Whether the client asks its peers for the records of other nodes, by peer exchange. Default:
    /// on.
    pub fn peer_exchange(mut self, on: bool) -> Self {
        self.discovery.peer_exchange = on;
        self
    }

    /// Uses only the user's own peers for these services. If LightPush, Filter and Store are all
    /// listed, no other peer is looked for or dialled, not even from a tree or a preset. Gossipsub
    /// still relays with any connected peer. Default: none.
    pub fn own_peers_only(mut self, services: impl IntoIterator<Item = Service>) -> Self {
        self.discovery.own_only = services.into_iter().collect();
        self
    }

    /// Tells the client which transports the adapter can dial. Default: all.
    ///
    /// Other addresses are left out of the address book, so a record's WebSocket address is not
    /// crowded out by its TCP ones. One that the user has named brings a
    /// [warning](crate::Warning::CannotDial), and the settings are refused if no way to find a peer
    /// is left.
    pub fn transports(mut self, transports: impl IntoIterator<Item = Transport>) -> Self {
        self.discovery.undialable = Transport::ALL.to_vec();
        for transport in transports {
            self.discovery.undialable.retain(|other| *other != transport);
        }
        self
    }

    /// Tells the client that its connections go through a proxy such as Tor, where a dial
    /// [takes longer](Self::dial_timeout). An adapter sets this when it is given one. Default: off.
    pub fn proxied(mut self, on: bool) -> Self {
        self.discovery.proxied = on;
        self
    }

    /// How long a dial may take with its handshakes, from 1 s to 10 minutes. Default: 10 s, or 60 s
    /// if the client is [proxied](Self::proxied).
    pub fn dial_timeout(mut self, timeout: Duration) -> Self {
        self.discovery.dial_timeout = Some(timeout);
        self
    }

    /// Whether `address` has one of the [`Self::transports`].
    pub fn can_dial(&self, address: &Address) -> bool {
        !self.discovery.undialable.contains(&address.transport())
    }

    /// The addresses of the user's own peers, with the first address of each that a record names.
    pub(crate) fn named_addresses(&self) -> Vec<PeerAddress> {
        let of_records = self.discovery.entries.iter().filter_map(|entry| {
            let Bootstrap::Record(record) = entry else { return None };
            Some(PeerAddress::new(record.claims().addresses.first()?.clone(), record.peer()))
        });
        self.peers.iter().cloned().chain(of_records).collect()
    }

    /// Fails if the settings name addresses, but neither one that can be dialled nor a tree.
    pub(super) fn check_transports(&self) -> Result<(), ConfigError> {
        let Settings { entries, preset, fixed, undialable, .. } = &self.discovery;
        if undialable.is_empty() || self.has_trees() {
            return Ok(());
        }
        let mut named: Vec<_> =
            self.peers.iter().chain(fixed).map(|it| it.address().clone()).collect();
        for entry in entries.iter().cloned().chain(preset.iter().flat_map(|it| it.bootstrap())) {
            match entry {
                Bootstrap::Address(address) => named.push(address.address().clone()),
                Bootstrap::Record(record) => named.extend_from_slice(&record.claims().addresses),
                _ => {}
            }
        }
        match named.first() {
            Some(first) if !named.iter().any(|address| self.can_dial(address)) => {
                Err(ConfigError::CannotDial(Box::new(first.clone())))
            }
            _ => Ok(()),
        }
    }

    /// Whether the client will read a DNS tree, of the user's or of its preset.
    pub fn has_trees(&self) -> bool {
        let Settings { entries, preset, .. } = &self.discovery;
        let mut all = entries.iter().cloned().chain(preset.iter().flat_map(|it| it.bootstrap()));
        self.discovery.allows_discovered_peers()
            && all.any(|entry| matches!(entry, Bootstrap::Tree(_)))
    }

    /// Whether the preset or the description lists addresses, from which the client can start if
    /// it cannot read their DNS trees.
    pub fn has_fixed_addresses(&self) -> bool {
        let Settings { fixed, preset, .. } = &self.discovery;
        let mut of_preset = preset.iter().flat_map(|it| it.bootstrap());
        !fixed.is_empty() || of_preset.any(|entry| matches!(entry, Bootstrap::Address(_)))
    }

    /// The services that the client uses. Relay takes the place of Filter.
    pub(crate) fn services(&self) -> [Service; 3] {
        [
            Service::LightPush,
            if self.relay { Service::Relay } else { Service::Filter },
            Service::Store,
        ]
    }

    /// Those of [`Self::services`] that may use a peer that the user did not name.
    pub(crate) fn discoverable_services(&self) -> impl Iterator<Item = Service> + Clone {
        self.services().into_iter().filter(|service| !self.discovery.own_only.contains(service))
    }
}
