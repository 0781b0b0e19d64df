//! What an RLN member may still send.

use waku_machine::rln::Quota;

use super::Client;

impl<R> Client<R> {
    /// What is left of the present RLN epoch, if the client sends as a
    /// [member](crate::Builder::member).
    pub fn quota(&self) -> Option<Quota> {
        self.shared.update(|state, now| {
            // An idle client has not looked at the clock since the last epoch.
            state.endpoint.handle_timeout(now);
            state.endpoint.client().quota()
        })
    }
}
