//! What a client's own transports need in order to dial.

use std::sync::Arc;

use waku_machine::Identity;

use crate::keys::Keys;
use crate::runtime::Runtime;
use crate::transport::{Credentials, Tls};

pub(crate) struct DialSettings {
    pub(crate) runtime: Arc<dyn Runtime>,
    pub(crate) keys: Keys,
    pub(crate) tls: Tls,
}

impl DialSettings {
    pub(crate) fn credentials(&self, identity: Identity) -> Credentials {
        Credentials { key: self.keys.get(identity), tls: self.tls.clone() }
    }
}
