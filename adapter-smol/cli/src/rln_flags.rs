//! The flags that make a client an RLN member.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::anyhow;
use clap::{Args, ValueEnum};
use waku_adapter_smol::{Builder, Smol};
use waku_rln::{Contract, Credential, Error, Member, ProofKind, Settings};
use zeroize::Zeroizing;

use crate::files::Input;
use crate::flags::{self, bad_usage};
use crate::peer_flags::read;

const PASSWORD_VARIABLE: &str = "WAKU_RLN_PASSWORD";

#[derive(Args)]
#[command(next_help_heading = "RLN")]
pub(crate) struct RlnFlags {
    /// Send as the member in this keystore, as `wakunode2 generateRlnKeystore` makes it
    #[arg(long, value_name = "FILE", requires = "rln_rpc")]
    rln_keystore: Option<PathBuf>,
    /// An Ethereum JSON-RPC endpoint of the chain on which the member is registered
    #[arg(long, value_name = "URL", requires = "rln_keystore")]
    rln_rpc: Option<String>,
    /// The keystore's password [default: $WAKU_RLN_PASSWORD]
    #[arg(long, value_name = "FILE", requires = "rln_keystore")]
    rln_password_file: Option<PathBuf>,
    /// The member's place in the tree, if the keystore has several
    #[arg(long, value_name = "N", requires = "rln_keystore")]
    rln_index: Option<u64>,
    /// The length of the network's epochs
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = epoch_seconds, requires = "rln_keystore")]
    rln_epoch: u64,
    /// The kind of proof that the nodes want
    #[arg(long, value_name = "KIND", default_value = "hashed", requires = "rln_keystore")]
    rln_kind: Kind,
    /// With no record of used ids in --state, send at once and not in a fresh epoch. If the member
    /// has sent in this epoch from another device or program, that gives away its secret
    #[arg(long, requires = "rln_keystore")]
    rln_assume_unused: bool,
    /// Where the member is locked to one process, and notes its latest ids; always name the same
    /// [default: waku/rln in $XDG_STATE_HOME or ~/.local/state]
    #[arg(long, value_name = "DIR", requires = "rln_keystore")]
    rln_dir: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    /// For nwaku 0.38 and later
    Hashed,
    /// For nwaku 0.36 and 0.37
    Plain,
}

/// All that the flags say of a member.
pub(crate) struct Described {
    pub(crate) credential: Credential,
    pub(crate) contract: Contract,
    pub(crate) settings: Settings,
}

impl RlnFlags {
    pub(crate) fn inputs(&self) -> impl Iterator<Item = Input> {
        let keystore = Input::of("--rln-keystore", self.rln_keystore.as_ref());
        keystore
            .into_iter()
            .chain(Input::of("--rln-password-file", self.rln_password_file.as_ref()))
    }

    /// Makes the client a member, if there is a keystore. Its dialer must have been set.
    pub(crate) async fn apply(&self, mut builder: Builder<Smol>) -> anyhow::Result<Builder<Smol>> {
        let Some(Described { credential, contract, settings }) = self.describe(&mut builder)?
        else {
            return Ok(builder);
        };
        Ok(Member::open(credential, contract, &settings).await?.attach(builder))
    }

    /// Decrypts the keystore, if there is one. The chain is reached as `builder` reaches nodes.
    pub(crate) fn describe(
        &self,
        builder: &mut Builder<Smol>,
    ) -> anyhow::Result<Option<Described>> {
        let (Some(path), Some(url)) = (&self.rln_keystore, &self.rln_rpc) else { return Ok(None) };
        let (json, password) = (read(path)?, self.password()?);
        let credential = Credential::from_keystore(&json, &password, self.rln_index).map_err(
            |error| match error {
                Error::WhichMembership(_) => {
                    bad_usage(format!("{path:?}: {error}, by --rln-index"))
                }
                Error::WrongPassword if password.is_empty() => {
                    bad_usage(format!("{path:?}: {error}; the password that was given is empty"))
                }
                Error::WrongPassword if password.trim() != *password => bad_usage(format!(
                    "{path:?}: {error}; the password that was given has a space at one end"
                )),
                _ => bad_usage(format!("{path:?}: {error}")),
            },
        )?;
        let contract = Contract::new(builder.connector(), url, &credential).map_err(bad_usage)?;
        let settings = Settings::new(self.directory()?)
            .epoch_seconds(self.rln_epoch)
            .assume_unused(self.rln_assume_unused)
            .kind(match self.rln_kind {
                Kind::Hashed => ProofKind::Hashed,
                Kind::Plain => ProofKind::Plain,
            });
        Ok(Some(Described { credential, contract, settings }))
    }

    fn password(&self) -> anyhow::Result<Zeroizing<String>> {
        if let Some(path) = &self.rln_password_file {
            return read_password(path);
        }
        let password = std::env::var_os(PASSWORD_VARIABLE).ok_or_else(|| {
            bad_usage(format!(
                "give the keystore's password in --rln-password-file or in ${PASSWORD_VARIABLE}"
            ))
        })?;
        let text = password.into_string().map(Zeroizing::new);
        text.map_err(|_| bad_usage(format!("${PASSWORD_VARIABLE} is not UTF-8 text")))
    }

    fn directory(&self) -> anyhow::Result<PathBuf> {
        if let Some(directory) = &self.rln_dir {
            return Ok(directory.clone());
        }
        let named = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
        let usual = || Some(std::env::home_dir()?.join(".local/state"));
        let state = named.filter(|path| path.is_absolute()).or_else(usual);
        Ok(state
            .ok_or_else(|| anyhow!("there is no home directory: pass --rln-dir"))?
            .join("waku/rln"))
    }
}

/// The first line that is not blank. Its spaces are kept, since they may be part of the password.
fn read_password(path: &Path) -> anyhow::Result<Zeroizing<String>> {
    // The path is not shown, since it may be the password that was given in its place.
    let bytes = Zeroizing::new(std::fs::read(path).map_err(|error| {
        bad_usage(format!("cannot read the file of --rln-password-file: {error}"))
    })?);
    let text =
        str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0')).ok_or_else(|| {
            bad_usage("the file of --rln-password-file is not UTF-8 text: save it as that")
        })?;
    let mut lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']);
    Ok(Zeroizing::new(lines.find(|line| !line.trim().is_empty()).unwrap_or_default().into()))
}

fn epoch_seconds(text: &str) -> Result<u64, String> {
    let length = flags::duration(text)?;
    let is_allowed = (1..=24 * 3600).contains(&length.as_secs());
    if !is_allowed || length != Duration::from_secs(length.as_secs()) {
        return Err("write whole seconds from 1s to 24h".into());
    }
    Ok(length.as_secs())
}
