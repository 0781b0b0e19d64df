//! The settings of a client that sends as an RLN member.

use std::fmt::Display;

use futures::{FutureExt, TryFutureExt};
use waku_machine::proto::Bytes;
use waku_machine::rln::{Allowance, ProofRequest};

use super::Builder;
use crate::driver::background::Prover;
use crate::runtime::Runtime;

impl<R: Runtime> Builder<R> {
    /// Sends as an RLN member, in place of any [prover](Self::prover). The client keeps count of
    /// the `allowance`, and tells `prove` under which epoch and id to make each proof. An error
    /// fails that send, with its text. The crate waku-rln has such a function.
    ///
    /// Give the client [storage](Self::storage) too, or each start waits for a fresh epoch. The
    /// driver polls up to two futures at a time, so they must leave the computing to another thread.
    pub fn member<F, E>(
        mut self,
        allowance: Allowance,
        mut prove: impl FnMut(ProofRequest) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Bytes, E>> + Send + 'static,
        E: Display,
    {
        let prove = move |request| prove(request).map_err(|error| error.to_string()).boxed();
        self.prover = Some(Prover::WithId(Box::new(prove)));
        self.configure(|config| config.allowance(allowance))
    }

    /// Gives a way to reach other servers, such as a chain's, as this client will reach its nodes.
    /// Set [`Self::dialer`] and [`Self::tls`] first. A client whose dialer is set later is refused,
    /// since the connector would go around that.
    #[cfg(feature = "websocket")]
    pub fn connector(&mut self) -> crate::Connector
    where
        R: Clone,
    {
        use std::sync::Arc;

        let mut runtime: Arc<dyn Runtime> = Arc::new(self.runtime.clone());
        match self.dialer.clone() {
            Some(dialer) => runtime = Arc::new(crate::dialer::ProxiedRuntime { runtime, dialer }),
            None => self.has_direct_connector = true,
        }
        crate::Connector { runtime, tls: self.tls.clone() }
    }
}
