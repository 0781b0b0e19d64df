//! The client's side of TLS: which certificates it accepts, and why it refused one.

use std::io;
use std::sync::Arc;

use futures_rustls::TlsConnector;
use futures_rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use futures_rustls::rustls::client::WebPkiServerVerifier;
use futures_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use futures_rustls::rustls::crypto::ring;
use futures_rustls::rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use waku_machine::proto::{Address, Host};

use super::{UntrustedCertificate, handshake_failed};
use crate::runtime::Socket;

/// Trusts Mozilla's roots, and each of `trusted` both as an authority and as a node's own
/// certificate.
pub(super) fn connector(trusted: &[CertificateDer<'static>]) -> Result<TlsConnector, Error> {
    let mut roots: RootCertStore = webpki_roots::TLS_SERVER_ROOTS.iter().cloned().collect();
    for certificate in trusted {
        roots.add(certificate.clone())?;
    }
    #[allow(deprecated, reason = "libp2p uses ring too, and it needs only a C compiler")]
    let provider = Arc::new(ring::default_provider());
    let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
    let chains = chains.build().expect("there are roots, and no revocation lists");
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { pinned: trusted.to_vec(), chains }))
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}

pub(super) async fn connect(
    connector: &TlsConnector,
    socket: Box<dyn Socket>,
    address: &Address,
) -> io::Result<Box<dyn Socket>> {
    let name = match address.server_name() {
        Some(name) => name.to_owned(),
        None => name_of(address.host())?,
    };
    connect_to(connector, socket, name).await
}

/// The name that a certificate for `host` has.
pub(super) fn name_of(host: &Host) -> io::Result<String> {
    match host {
        Host::Ip(ip) => Ok(ip.to_string()),
        Host::Dns(name) | Host::Dns4(name) | Host::Dns6(name) => Ok(name.clone()),
        _ => Err(io::ErrorKind::Unsupported.into()),
    }
}

pub(super) async fn connect_to(
    connector: &TlsConnector,
    socket: Box<dyn Socket>,
    name: String,
) -> io::Result<Box<dyn Socket>> {
    let server_name = ServerName::try_from(name.clone())
        .map_err(|_| io::Error::other(format!("no certificate can be made for the name {name}")))?;
    match connector.connect(server_name, socket).await {
        Ok(socket) => Ok(Box::new(socket)),
        Err(error) => Err(match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(Error::InvalidCertificate(problem)) => explain(problem, &name),
            _ => handshake_failed("TLS", &error),
        }),
    }
}

fn explain(problem: &CertificateError, name: &str) -> io::Error {
    use CertificateError::*;
    let text = match problem {
        Expired | ExpiredContext { .. } => {
            "its certificate has expired, or this device's clock is ahead".into()
        }
        NotValidYet | NotValidYetContext { .. } => {
            "its certificate is not valid yet, or this device's clock is behind".into()
        }
        NotValidForName | NotValidForNameContext { .. } => {
            format!("its certificate is not for {name}: dial a name that the certificate lists")
        }
        BadEncoding => "its certificate is malformed".into(),
        InvalidPurpose | InvalidPurposeContext { .. } => {
            "its certificate is not one for a server".into()
        }
        _ => return io::Error::other(UntrustedCertificate),
    };
    io::Error::other::<String>(text)
}

/// `openssl req -x509` makes a certificate that is marked as an authority and lists no name, so no
/// check of a chain accepts it. One that the user has named byte for byte needs no such check. The
/// handshake's signature still proves that the node holds its key.
#[derive(Debug)]
struct Verifier {
    pinned: Vec<CertificateDer<'static>>,
    chains: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.pinned.iter().any(|pinned| pinned[..] == certificate[..]) {
            return Ok(ServerCertVerified::assertion());
        }
        self.chains.verify_server_cert(certificate, intermediates, name, ocsp_response, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
