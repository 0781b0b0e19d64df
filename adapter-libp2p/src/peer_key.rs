//! A fixed key, for a node or for a client that must keep its peer id.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs};

use libp2p_identity::{Keypair, secp256k1};
use waku_machine::proto::PeerId;
use zeroize::Zeroizing;

use crate::error::Error;
use crate::keys;

/// The most bytes of a key file that are read. That is room for 64 digits even in UTF-16, and for a
/// byte order mark and blank lines.
const MAX_FILE_LEN: u64 = 512;

/// A secp256k1 key, from which a peer id follows.
#[derive(Clone)]
pub struct PeerKey(pub(crate) Keypair);

/// Why a key file cannot be used. The file is left as it was.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum KeyFileError {
    /// The file at this path could not be read, or could not be created.
    #[error("cannot use the key file {0:?}: {1}")]
    Io(PathBuf, #[source] Arc<io::Error>),
    /// The file at this path does not hold a secp256k1 key in hexadecimal.
    #[error(
        "{0:?} holds no secp256k1 key: write 64 hexadecimal digits in UTF-8, or name a file that does not exist yet"
    )]
    Malformed(PathBuf),
}

impl PeerKey {
    /// A new key, from the operating system's randomness.
    pub fn generate() -> Result<Self, Error> {
        let (key, _secret) = random_key().map_err(Error::system)?;
        Ok(key)
    }

    /// The key with this secret, as in nwaku's `--nodekey`. Returns `None` if the secret is zero,
    /// or is not below the order of the curve.
    pub fn from_bytes(secret: [u8; 32]) -> Option<Self> {
        let secret = secp256k1::SecretKey::try_from_bytes(secret).ok()?;
        Some(Self(secp256k1::Keypair::from(secret).into()))
    }

    /// The key in a file of 64 hexadecimal digits. If there is no such file, it is made, with a new
    /// key, and on Unix for its owner alone to read.
    pub fn load_or_create(path: impl AsRef<Path>) -> Result<Self, KeyFileError> {
        let path = path.as_ref();
        let key = match read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => create(path).map(Some),
            text => text.map(|text| parse(&text)),
        };
        key.map_err(|error| KeyFileError::Io(path.into(), error.into()))?
            .ok_or_else(|| KeyFileError::Malformed(path.into()))
    }

    /// The id of a peer with this key.
    pub fn peer_id(&self) -> PeerId {
        keys::peer_id(self.0.public().to_peer_id())
    }
}

/// The same secret, to sign or decrypt payloads with.
#[cfg(feature = "encryption")]
impl From<&PeerKey> for crate::encryption::PrivateKey {
    fn from(key: &PeerKey) -> Self {
        let pair = key.0.clone().try_into_secp256k1().expect("it is of secp256k1");
        Self::from_bytes(&Zeroizing::new(pair.secret().to_bytes())).expect("it is in range")
    }
}

impl fmt::Debug for PeerKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PeerKey").field(&self.peer_id()).finish()
    }
}

/// A new key and its secret. Very rarely 32 random bytes are no valid secret, and then it draws
/// again.
fn random_key() -> io::Result<(PeerKey, Zeroizing<[u8; 32]>)> {
    loop {
        let secret = Zeroizing::new(keys::random()?);
        if let Some(key) = PeerKey::from_bytes(*secret) {
            return Ok((key, secret));
        }
    }
}

fn read(path: &Path) -> io::Result<Zeroizing<Vec<u8>>> {
    let mut text = Zeroizing::new(Vec::with_capacity(MAX_FILE_LEN as usize + 1));
    File::open(path)?.take(MAX_FILE_LEN).read_to_end(&mut text)?;
    Ok(text)
}

fn parse(text: &[u8]) -> Option<PeerKey> {
    let digits = str::from_utf8(text).ok()?.trim_start_matches('\u{feff}').trim();
    let mut secret = Zeroizing::new([0; 32]);
    let digits = digits.strip_prefix("0x").or(digits.strip_prefix("0X")).unwrap_or(digits);
    hex::decode_to_slice(digits, &mut *secret).ok()?;
    PeerKey::from_bytes(*secret)
}

fn create(path: &Path) -> io::Result<PeerKey> {
    let (key, secret) = random_key()?;
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = options.write(true).create_new(true).open(path)?;
    let digits = Zeroizing::new(hex::encode(*secret));
    let written = writeln!(file, "{}", *digits).and_then(|()| file.sync_all());
    // Half a key would be refused at every later start.
    if let Err(error) = written {
        let _the_first_error_matters = fs::remove_file(path);
        return Err(error);
    }
    Ok(key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn key_is_read_as_editors_save_it() {
        let digits = "0a".repeat(32);
        let id = PeerKey::from_bytes([10; 32]).unwrap().peer_id();
        for text in [digits.clone(), format!("\u{feff}\r\n0X{}\r\n", digits.to_uppercase())] {
            assert_eq!(parse(text.as_bytes()).map(|key| key.peer_id()), Some(id));
        }
        for text in ["", &digits[2..], &"00".repeat(32), &"ff".repeat(32)] {
            assert!(parse(text.as_bytes()).is_none(), "{text}");
        }
    }
}
