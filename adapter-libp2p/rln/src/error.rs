//! Why a member cannot be opened, or cannot make a proof.

use std::path::PathBuf;

/// What has gone wrong. No text holds a secret, a password, or more of a URL than its host and port.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file is not a keystore that this crate can read, as the text says.
    #[error("the keystore cannot be read: {0}")]
    Keystore(String),
    /// The password opens none of the keystore's memberships.
    #[error("the password does not open the keystore, or the keystore is damaged")]
    WrongPassword,
    /// The keystore's memberships have these indexes, and not exactly one of them was asked for.
    #[error("the keystore's memberships have the indexes {0:?}: choose one that only one has")]
    WhichMembership(Vec<u64>),
    /// The endpoint's URL cannot be used, as the text says.
    #[error("the RPC endpoint's URL {0}: write it as https://rpc.example/path")]
    Url(&'static str),
    /// The endpoint cannot be reached, or does not answer as an Ethereum node does.
    #[error("the RPC endpoint {endpoint} does not work: {reason}")]
    #[non_exhaustive]
    Endpoint {
        /// Its host and port.
        endpoint: String,
        /// What it has done.
        reason: String,
    },
    /// The endpoint serves another chain than the one on which the membership was registered.
    #[error("the RPC endpoint serves chain {actual}, but the membership is on chain {expected}")]
    #[non_exhaustive]
    WrongChain {
        /// The id of the chain that the keystore names.
        expected: u64,
        /// The id of the endpoint's chain.
        actual: u64,
    },
    /// The address that the keystore names has no membership contract.
    #[error("there is no membership contract at {0} on this chain")]
    NoContract(String),
    /// The registry does not know the member.
    #[error("this identity is not a member: it was never registered there, or has been erased")]
    UnknownMember,
    /// The membership's grace period is over.
    #[error("the membership has expired: register a new one")]
    Expired,
    /// The registry has failed, or has given an answer that cannot be right, as the text says.
    #[error("the registry of members cannot be used: {0}")]
    Registry(String),
    /// Another process holds the lock in this file.
    #[error(
        "another process is sending as this member, and two would give away its secret: stop that one, which has locked {0:?}"
    )]
    Locked(PathBuf),
    /// One of the member's files cannot be used.
    #[error("cannot use {path:?}: {reason}")]
    #[non_exhaustive]
    File {
        /// The file or its directory.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// The proof could not be computed, as the text says.
    #[error("no proof could be made: {0}")]
    Proving(String),
}
