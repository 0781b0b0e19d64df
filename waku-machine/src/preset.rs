//! The public networks, by name. These are data: nothing contacts one unless it is asked to.

use alloc::string::String;
use core::fmt;
use core::str::FromStr;

use serde::{Deserialize, Serialize};
use waku_proto::Bootstrap;

use crate::network::Network;

/// A public network. [`Config::preset`](crate::Config::preset) makes a client look for its nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Preset {
    /// `twn`, The Waku Network.
    Twn,
    /// `logos.test`.
    LogosTest,
    /// `logos.dev`.
    LogosDev,
    /// `status.prod`.
    StatusProd,
}

impl Preset {
    /// Every preset.
    pub const ALL: &[Self] = &[Self::Twn, Self::LogosTest, Self::LogosDev, Self::StatusProd];

    /// Its cluster, shards and size limit.
    pub fn network(self) -> Network {
        match self {
            Self::Twn => Network::cluster(1, 8),
            Self::LogosTest => Network::cluster(2, 8),
            Self::LogosDev => Network::cluster(3, 8),
            Self::StatusProd => Network::cluster(16, 1).with_max_message_size(1 << 20),
        }
    }

    /// Whether its nodes refuse a message that has no RLN proof. Receiving needs none.
    pub fn needs_proofs(self) -> bool {
        self == Self::Twn
    }

    /// Where a client starts.
    pub fn bootstrap(self) -> impl Iterator<Item = Bootstrap> {
        let entries: &[_] = match self {
            Self::Twn => &[
                "enrtree://AIRVQ5DDA4FFWLRBCHJWUWOO6X6S4ZTZ5B667LQ6AJU6PEYDLRD5O@sandbox.waku.nodes.status.im",
                "enrtree://AOGYWMBYOUIMOENHXCHILPKY3ZRFEULMFI4DOM442QSZ73TT2A7VI@test.waku.nodes.status.im",
            ],
            Self::LogosTest => &[
                "/dns4/node-01.do-ams3.logos.test.status.im/tcp/30303/p2p/16Uiu2HAmQ9X2xDfPG3uL77V9piYDhjq14JhKCtcmNYsTMKNqrKCj",
            ],
            Self::LogosDev => &[
                "/dns4/delivery-01.do-ams3.logos.dev.status.im/tcp/30303/p2p/16Uiu2HAmTUbnxLGT9JvV6mu9oPyDjqHK4Phs1VDJNUgESgNSkuby",
            ],
            Self::StatusProd => &[
                "enrtree://AMOJVZX4V6EXP7NTJPMAYJYST2QP6AJXYW76IU6VGJS7UVSNDYZG4@boot.prod.status.nodes.status.im",
            ],
        };
        entries.iter().map(|entry| entry.parse().expect("a preset's entries are well formed"))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Twn => "twn",
            Self::LogosTest => "logos.test",
            Self::LogosDev => "logos.dev",
            Self::StatusProd => "status.prod",
        }
    }
}

/// A name that no [`Preset`] has.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a known network: name twn, logos.test, logos.dev or status.prod")]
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
            assert!(preset.bootstrap().count() > 0 && error.contains(preset.name()));
        }
    }
}
