//! The flags that say how payloads are encrypted, and `waku key`.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use clap::Args;
use serde::Serialize;
use waku_adapter_smol::channel::Keyring;
use waku_adapter_smol::encryption::{
    Ecies, KeyError, PrivateKey, PublicKey, Symmetric, SymmetricKey, SysRng,
};
use waku_adapter_smol::{Cipher, PeerId, PeerKey, Plain};
use zeroize::Zeroizing;

use crate::files::Input;
use crate::flags::bad_usage;
use crate::output::{Output, as_text};

/// The most bytes of a key file that are read. That is room for a public key, and for a byte order
/// mark and blank lines.
const MAX_FILE_LEN: usize = 1024;

#[derive(Args)]
#[command(next_help_heading = "Encryption (keys are in hex, as `waku key` makes them)")]
pub(crate) struct KeyFlags {
    /// Encrypt and decrypt with this shared key [default: $WAKU_SYMMETRIC_KEY]
    #[arg(long, value_name = "FILE")]
    symmetric_key_file: Option<PathBuf>,
    /// Encrypt to this public key, by ECIES [default: $WAKU_RECIPIENT_KEY]
    #[arg(long, value_name = "FILE")]
    recipient_key_file: Option<PathBuf>,
    /// Decrypt with this private key, by ECIES [default: $WAKU_PRIVATE_KEY]
    #[arg(long, value_name = "FILE")]
    private_key_file: Option<PathBuf>,
    /// Sign what is encrypted with this private key [default: $WAKU_SIGNING_KEY]
    #[arg(long, value_name = "FILE")]
    signing_key_file: Option<PathBuf>,
    /// With --channel: a shared key from before, to open what it sealed; repeat it for more
    #[arg(long = "earlier-key-file", value_name = "FILE", requires = "channel")]
    earlier_key_files: Vec<PathBuf>,
}

/// What a verb will do with its cipher.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Use {
    Seal,
    Open,
    Both,
}

impl KeyFlags {
    pub(crate) fn inputs(&self) -> impl Iterator<Item = Input> {
        let inputs = [
            Input::of("--symmetric-key-file", self.symmetric_key_file.as_ref()),
            Input::of("--recipient-key-file", self.recipient_key_file.as_ref()),
            Input::of("--private-key-file", self.private_key_file.as_ref()),
            Input::of("--signing-key-file", self.signing_key_file.as_ref()),
        ];
        let earlier = self.earlier_key_files.iter();
        let earlier = earlier.map(|path| Input::of("--earlier-key-file", Some(path)));
        inputs.into_iter().chain(earlier).flatten()
    }

    /// A channel's ciphers: the earlier keys, and then `current`.
    pub(crate) fn keyring(&self, current: Option<Box<dyn Cipher>>) -> anyhow::Result<Keyring> {
        let mut ciphers: Vec<Box<dyn Cipher>> = Vec::new();
        for path in &self.earlier_key_files {
            let key = key(Some(path), "WAKU_EARLIER_KEY")?;
            ciphers.extend(key.map(|key| Box::new(Symmetric::new(key, SysRng)) as Box<dyn Cipher>));
        }
        let Some(current) = current else {
            return match ciphers[..] {
                [] => Ok(Keyring::new(Plain)),
                _ => Err(bad_usage("--earlier-key-file needs the current key too")),
            };
        };
        ciphers.push(current);
        let oldest = Keyring::new(ciphers.remove(0));
        Ok(ciphers.into_iter().fold(oldest, Keyring::then))
    }

    /// The cipher that the flags and the environment ask for, or `None` if they name no key.
    pub(crate) fn cipher(&self, purpose: Use) -> anyhow::Result<Option<Box<dyn Cipher>>> {
        let symmetric = key(self.symmetric_key_file.as_deref(), "WAKU_SYMMETRIC_KEY")?;
        let recipient = key(self.recipient_key_file.as_deref(), "WAKU_RECIPIENT_KEY")?;
        let private = key(self.private_key_file.as_deref(), "WAKU_PRIVATE_KEY")?;
        let signing = key(self.signing_key_file.as_deref(), "WAKU_SIGNING_KEY")?;
        let has_ecies_key = recipient.is_some() || private.is_some();
        if let Some(key) = symmetric {
            if has_ecies_key {
                return Err(bad_usage(
                    "a symmetric key and an ECIES key were both given: use one kind",
                ));
            }
            let mut cipher = Symmetric::new(key, SysRng);
            if let Some(key) = signing {
                cipher = cipher.sign(key);
            }
            return Ok(Some(Box::new(cipher)));
        }
        if !has_ecies_key {
            if signing.is_some() {
                return Err(bad_usage(
                    "only encrypted payloads are signed: give a symmetric or a recipient key too",
                ));
            }
            return Ok(None);
        }

        let mut cipher = ecies(purpose, recipient, private)?;
        if let Some(key) = signing {
            cipher = cipher.sign(key);
        }
        Ok(Some(Box::new(cipher)))
    }
}

/// An ECIES cipher with these keys. Fails if one that `purpose` needs is missing.
fn ecies(
    purpose: Use,
    recipient: Option<PublicKey>,
    private: Option<PrivateKey>,
) -> anyhow::Result<Ecies<SysRng>> {
    let mut cipher = Ecies::new(SysRng);
    match recipient {
        Some(key) => cipher = cipher.encrypt_to(key),
        None if purpose == Use::Open => {}
        None => return Err(bad_usage("sending by ECIES needs --recipient-key-file")),
    }
    match private {
        Some(key) => cipher = cipher.decrypt_with(key),
        None if purpose == Use::Seal => {}
        None => return Err(bad_usage("receiving by ECIES needs --private-key-file")),
    }
    Ok(cipher)
}

pub(crate) fn warn_of_skipped(skipped: u64) {
    if skipped > 0 {
        tracing::warn!("{skipped} of the messages did not decrypt, and were skipped");
    }
}

/// Reads the key in a file, and makes the file if it is missing. A name that is itself a key is
/// refused: the secret would show in a directory listing, and a different key would be used.
pub(crate) fn load_or_create(path: &Path) -> anyhow::Result<PeerKey> {
    if is_a_key(path) && !path.exists() {
        return Err(bad_usage(
            "that is a key, and not a file: put it in a file, and name the file",
        ));
    }
    PeerKey::load_or_create(path).map_err(bad_usage)
}

fn is_a_key(path: &Path) -> bool {
    let is_key =
        |text: &str| text.parse::<SymmetricKey>().is_ok() || text.parse::<PublicKey>().is_ok();
    path.to_str().is_some_and(is_key)
}

/// The key of the state directory, if its flag or the environment gives one.
pub(crate) fn state_key(path: Option<&Path>) -> anyhow::Result<Option<SymmetricKey>> {
    key(path, "WAKU_STATE_KEY")
}

/// Reads a key from the file at `path`, or else from the environment variable.
fn key<K: FromStr<Err = KeyError>>(
    path: Option<&Path>,
    variable: &str,
) -> anyhow::Result<Option<K>> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(MAX_FILE_LEN + 1));
    let source = match (path, std::env::var_os(variable)) {
        (Some(path), _) => {
            let read = |file: File| file.take(MAX_FILE_LEN as u64).read_to_end(&mut bytes);
            // The path is not shown, since it may be a key that was given in its place.
            let flag = variable.trim_start_matches("WAKU_").to_lowercase().replace('_', "-");
            let source = format!("the file of --{flag}-file");
            File::open(path).and_then(read).map_err(|error| {
                bad_usage(if is_a_key(path) {
                    format!("--{flag}-file takes a file, and not the key: put it in one, or in ${variable}")
                } else {
                    format!("cannot read {source}: {error}; check the path, or make a key with `waku key FILE`")
                })
            })?;
            source
        }
        (None, Some(value)) => {
            *bytes = value.into_encoded_bytes();
            format!("${variable}")
        }
        (None, None) => return Ok(None),
    };
    let text = str::from_utf8(&bytes)
        .map_err(|_| bad_usage(format!("{source} is not UTF-8 text: save it as that")))?;
    let key = text.parse();
    let wanted = match variable {
        "WAKU_RECIPIENT_KEY" => "the public key that `waku key` prints for the recipient",
        _ => "a secret key, as in the file that `waku key` makes",
    };
    key.map(Some).map_err(|error| bad_usage(format!("{source}: {error}; it should hold {wanted}")))
}

/// Make a key file if there is none, and print its public key and peer id
#[derive(Args)]
pub(crate) struct Key {
    /// The file: 64 hex digits that only its owner can read. Any key flag but --recipient-key-file takes it
    file: PathBuf,
}

#[derive(Serialize)]
#[serde(tag = "event", rename = "key")]
struct Public {
    #[serde(serialize_with = "as_text")]
    public_key: PublicKey,
    #[serde(serialize_with = "as_text")]
    peer_id: PeerId,
}

impl Key {
    pub(crate) async fn run(self, output: &mut Output) -> anyhow::Result<()> {
        let key = load_or_create(&self.file)?;
        let public_key = PrivateKey::from(&key).public_key();
        Ok(output.print(&Public { public_key, peer_id: key.peer_id() }).await?)
    }
}

impl fmt::Display for Public {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Public key: {}\nPeer id:    {}", self.public_key, self.peer_id)
    }
}
