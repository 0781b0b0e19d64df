//! The numbers by which the client, its storage and the application name ongoing work.

use core::fmt;

use serde::{Deserialize, Serialize};

macro_rules! public_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub(crate) u64);

        impl $name {
            /// Its number, for logs and for the application's own tables.
            pub fn number(self) -> u64 {
                self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

public_id! {
    /// Names one call of [`Client::send`](crate::Client::send). With storage, it survives a restart,
    /// and is not given again.
    SendId
}

public_id! {
    /// Names one call of [`Client::subscribe`](crate::Client::subscribe).
    SubscriptionId
}

public_id! {
    /// Names one call of [`Client::query`](crate::Client::query).
    QueryId
}

/// Names a feed, which is one topic of one subscription. It survives a restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct FeedId(pub(crate) u64);

/// Names one comparison of some feeds with the Stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct RecoveryId(pub(crate) u64);
