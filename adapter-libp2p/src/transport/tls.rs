//! Certificates for secure WebSocket.

use std::fmt;

use futures_rustls::pki_types::pem::PemObject;
use futures_rustls::pki_types::{CertificateDer, PrivateKeyDer};
use libp2p_websocket::tls;

/// Why certificates or a key cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TlsError {
    /// The text holds no certificate in PEM.
    #[error("there is no certificate: one starts with -----BEGIN CERTIFICATE-----")]
    NoCertificate,
    /// The text holds no private key in PEM.
    #[error("there is no private key: one starts with -----BEGIN PRIVATE KEY----- or the like")]
    NoKey,
    /// rustls does not take it, for this reason.
    #[error("it cannot be used: {0}")]
    Unusable(String),
}

/// What secure WebSocket trusts, and what a listener presents. By default it trusts Mozilla's roots
/// and presents nothing. It speaks TLS 1.2 and 1.3.
#[derive(Clone, Default)]
pub struct Tls {
    roots: Vec<tls::Certificate>,
    server: Option<(tls::PrivateKey, Vec<tls::Certificate>)>,
    /// Made only when needed, since reading the usual roots takes time and memory.
    pub(super) config: Option<tls::Config>,
}

impl Tls {
    /// Trusts every certificate in `pem` as well.
    pub fn trust(mut self, pem: &[u8]) -> Result<Self, TlsError> {
        self.roots.extend(certificates(pem)?);
        self.build()
    }

    /// Has a node's `/wss` listeners present this chain, its own certificate first. Both are in PEM.
    pub fn present(self, chain: &[u8], private_key: &[u8]) -> Result<Self, TlsError> {
        let key = PrivateKeyDer::from_pem_slice(private_key).map_err(|_| TlsError::NoKey)?;
        // libp2p panics on a key in a form that this does not recognise.
        PrivateKeyDer::try_from(key.secret_der()).map_err(|why| TlsError::Unusable(why.into()))?;
        let key = tls::PrivateKey::new(key.secret_der().to_vec());
        Self { server: Some((key, certificates(chain)?)), ..self }.build()
    }

    fn build(self) -> Result<Self, TlsError> {
        let unusable = |error| TlsError::Unusable(super::describe(&error));
        let mut builder = tls::Config::builder();
        for root in &self.roots {
            builder.add_trust(root).map_err(unusable)?;
        }
        if let Some((key, chain)) = self.server.clone() {
            builder.server(key, chain).map_err(unusable)?;
        }
        Ok(Self { config: Some(builder.finish()), ..self })
    }
}

fn certificates(pem: &[u8]) -> Result<Vec<tls::Certificate>, TlsError> {
    let all = CertificateDer::pem_slice_iter(pem)
        .map(|der| Some(tls::Certificate::new(der.ok()?.to_vec())));
    all.collect::<Option<Vec<_>>>().filter(|all| !all.is_empty()).ok_or(TlsError::NoCertificate)
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").field("roots", &self.roots.len()).finish_non_exhaustive()
    }
}
