//! A certificate for loopback, from an authority that nobody trusts.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// A certificate with its key and its authority, all in PEM.
pub struct Certificate {
    /// The certificate of the authority, which is what a client must trust.
    pub authority: String,
    /// The node's own certificate.
    pub certificate: String,
    /// The private key of the node's certificate.
    pub key: String,
}

impl Certificate {
    /// Makes a new authority, and a certificate from it for `localhost` and 127.0.0.1.
    pub fn generate() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test authority");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new(["localhost".into(), "127.0.0.1".into()]).unwrap();
        let certificate = params.signed_by(&key, &issuer).unwrap().pem();
        Self { authority: issuer.pem(), certificate, key: key.serialize_pem() }
    }

    /// What `openssl req -x509` makes: its own authority, with a common name and no other.
    pub fn self_signed() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "localhost");
        let key = KeyPair::generate().unwrap();
        let certificate = params.self_signed(&key).unwrap().pem();
        Self { authority: certificate.clone(), certificate, key: key.serialize_pem() }
    }
}
