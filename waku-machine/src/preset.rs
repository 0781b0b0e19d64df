//! The public networks, by name. A preset is only data: no network is contacted unless a client is
//! configured with it.

use alloc::string::String;
use core::fmt;
use core::str::FromStr;

use serde::{Deserialize, Serialize};
use waku_proto::{Bootstrap, NetworkDescription};

use crate::network::Network;

/// A public network. [`Config::preset`](crate::Config::preset) makes a client look for its nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Preset {
    /// The Waku Network, named `twn`.
    Twn,
    /// The Logos test network, named `logos.test`.
    LogosTest,
    /// The Logos development network, named `logos.dev`.
    LogosDev,
    /// The production network of Status, named `status.prod`.
    StatusProd,
    /// The staging network of Status, named `status.staging`.
    StatusStaging,
    /// The network of RAILGUN, named `railgun`.
    Railgun,
}

impl Preset {
    /// Every preset.
    pub const ALL: &[Self] = &[
        Self::Twn,
        Self::LogosTest,
        Self::LogosDev,
        Self::StatusProd,
        Self::StatusStaging,
        Self::Railgun,
    ];

    /// The network's description, as built into this crate. Its nodes change over time, so a
    /// long-lived application should be able to read a newer description from a file.
    pub fn description(self) -> NetworkDescription {
        let text = match self {
            Self::Twn => include_str!("preset/twn.network"),
            Self::LogosTest => include_str!("preset/logos.test.network"),
            Self::LogosDev => include_str!("preset/logos.dev.network"),
            Self::StatusProd => include_str!("preset/status.prod.network"),
            Self::StatusStaging => include_str!("preset/status.staging.network"),
            Self::Railgun => include_str!("preset/railgun.network"),
        };
        text.parse().expect("a preset's file is well formed")
    }

    /// The network's cluster, shards and limit on the size of a message.
    pub fn network(self) -> Network {
        Network::from(&self.description())
    }

    /// Whether its nodes refuse a message that has no RLN proof. Receiving needs none.
    pub fn needs_proofs(self) -> bool {
        self.description().needs_proofs()
    }

    /// The entries from which a client finds its first peers on this network.
    pub fn bootstrap(self) -> impl Iterator<Item = Bootstrap> {
        let entries = self.description().peers().entries().to_vec();
        entries.into_iter()
    }

    fn name(self) -> &'static str {
        match self {
            Self::Twn => "twn",
            Self::LogosTest => "logos.test",
            Self::LogosDev => "logos.dev",
            Self::StatusProd => "status.prod",
            Self::StatusStaging => "status.staging",
            Self::Railgun => "railgun",
        }
    }
}

/// The error for a name that is not that of any [`Preset`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not a known network: name twn, logos.test, logos.dev, status.prod, status.staging or railgun"
)]
pub struct UnknownPreset(String);

impl FromStr for Preset {
    type Err = UnknownPreset;

    fn from_str(text: &str) -> Result<Self, UnknownPreset> {
        let preset = Self::ALL.iter().find(|it| it.name().eq_ignore_ascii_case(text.trim()));
        preset.copied().ok_or_else(|| UnknownPreset(text.into()))
    }
}

impl fmt::Display for Preset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[cfg(test)]
mod tests {
    use alloc::string::ToString;

    use super::*;

    #[test]
    fn every_preset_is_well_formed_and_named_in_the_error() {
        let error = "mainnet".parse::<Preset>().unwrap_err().to_string();
        for &preset in Preset::ALL {
            assert_eq!(preset.to_string().parse(), Ok(preset));
            assert_eq!(preset.network().check(), Ok(()));
            assert_eq!(preset.description().peers().skipped(), []);
            assert!(preset.bootstrap().count() > 0 && error.contains(preset.name()));
        }
    }
}
