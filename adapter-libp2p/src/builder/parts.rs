//! What a driver needs to carry out commands, whichever way it makes its connections.

use waku_machine::Identity;

use crate::clock::Timer;
use crate::driver::background::BackgroundRequests;
use crate::keys::Keys;
use crate::transport::{Credentials, Tls};

pub(crate) struct TransportParts {
    pub(crate) keys: Keys,
    pub(crate) tls: Tls,
    pub(crate) background: BackgroundRequests,
    pub(crate) timer: Timer,
}

impl TransportParts {
    pub(crate) fn credentials(&self, identity: Identity) -> Credentials {
        Credentials { key: self.keys.get(identity), tls: self.tls.clone() }
    }
}
