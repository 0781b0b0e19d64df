//! Certificates for secure WebSocket.

use std::fmt;

use futures_rustls::TlsConnector;
use futures_rustls::pki_types::pem::PemObject;
use futures_rustls::pki_types::{CertificateDer, PrivateKeyDer};
use libp2p_websocket::tls;
use zeroize::Zeroizing;

use super::trust;

const MALFORMED: &str = "a certificate in it is malformed";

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
    /// TLS cannot use the certificate or the key, for this reason.
    #[error("it cannot be used: {0}")]
    Unusable(String),
}

/// What secure WebSocket trusts, and what a listener presents. By default it trusts Mozilla's roots
/// and presents nothing. It speaks TLS 1.2 and 1.3.
#[derive(Clone, Default)]
pub struct Tls {
    /// The certificates that are trusted beside the usual roots.
    roots: Vec<CertificateDer<'static>>,
    /// The private key and the chain of certificates that a listener presents.
    server: Option<(tls::PrivateKey, Vec<tls::Certificate>)>,
    /// The settings for a service node or a listener. They are made only when needed, since reading
    /// the usual roots takes time and memory.
    pub(super) config: Option<tls::Config>,
    /// The connector for a client's dials, if it trusts more than the usual roots.
    connector: Option<TlsConnector>,
}

impl Tls {
    /// Trusts every certificate in `pem` as well, as an authority. A client also accepts a node
    /// that presents one of these very certificates, whatever names and dates it has.
    pub fn trust(mut self, pem: &[u8]) -> Result<Self, TlsError> {
        self.roots.extend(certificates(pem)?);
        let connector =
            trust::connector(&self.roots).map_err(|_| TlsError::Unusable(MALFORMED.into()))?;
        Self { connector: Some(connector), ..self }.build()
    }

    /// Has a node's `/wss` listeners present this chain, its own certificate first. Both are in
    /// PEM.
    pub fn present(self, chain: &[u8], private_key: &[u8]) -> Result<Self, TlsError> {
        let key = PrivateKeyDer::from_pem_slice(&normalized(private_key)?)
            .map_err(|_| TlsError::NoKey)?;
        // libp2p panics on a key in a form that this does not recognise.
        PrivateKeyDer::try_from(key.secret_der())
            .map_err(|_| TlsError::Unusable("the private key is malformed".into()))?;
        let key = tls::PrivateKey::new(key.secret_der().to_vec());
        let chain =
            certificates(chain)?.iter().map(|der| tls::Certificate::new(der.to_vec())).collect();
        Self { server: Some((key, chain)), ..self }.build()
    }

    pub(super) fn connector(&self) -> TlsConnector {
        let usual = || trust::connector(&[]).expect("the usual roots are well formed");
        self.connector.clone().unwrap_or_else(usual)
    }

    fn build(self) -> Result<Self, TlsError> {
        let unusable = |reason: &str| TlsError::Unusable(reason.into());
        let mut builder = tls::Config::builder();
        for root in &self.roots {
            builder
                .add_trust(&tls::Certificate::new(root.to_vec()))
                .map_err(|_| unusable(MALFORMED))?;
        }
        if let Some((key, chain)) = self.server.clone() {
            builder.server(key, chain).map_err(|_| {
                unusable("the private key is not that of the first certificate, or is not of RSA, ECDSA or Ed25519")
            })?;
        }
        Ok(Self { config: Some(builder.finish()), ..self })
    }
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&normalized(pem)?).collect();
    all.ok().filter(|all| !all.is_empty()).ok_or(TlsError::NoCertificate)
}

/// Removes a byte order mark, and the indentation of text that was copied out of a YAML file.
fn normalized(pem: &[u8]) -> Result<Zeroizing<Vec<u8>>, TlsError> {
    if pem.starts_with(b"\xff\xfe") || pem.starts_with(b"\xfe\xff") {
        return Err(TlsError::Unusable("it is UTF-16 text: save it as UTF-8".into()));
    }
    let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
    let lines: Vec<_> = pem.split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii).collect();
    Ok(Zeroizing::new(lines.join(&b'\n')))
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").field("roots", &self.roots.len()).finish_non_exhaustive()
    }
}
