//! The call that lists a client's bytes and requests.

use waku_machine::Traffic;

use super::Client;

impl<R> Client<R> {
    /// Lists the bytes and requests since the client was made, for each peer and protocol that has
    /// had any. The 256 peers that were active last are named, and earlier ones are added up.
    pub fn traffic(&self) -> Vec<Traffic> {
        self.shared.with(|state| state.endpoint.client().traffic())
    }
}
