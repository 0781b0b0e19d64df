//! RLN proofs for a Waku client, so that it can send on a network such as The Waku Network.
//!
//! Read a [`Credential`] from an nwaku keystore, look it up in a [`Registry`] such as the
//! [`Contract`], and attach the resulting [`Member`] to a client. The client decides under which
//! epoch and id each proof is made. This crate makes the proofs, on a thread of its own.
//!
//! ```no_run
//! use waku_adapter_smol::{Client, Preset, StateDirectory};
//! use waku_rln::{Contract, Credential, Member, Settings};
//!
//! # async fn run(password: &str) -> Result<(), Box<dyn std::error::Error>> {
//! let mut builder = Client::builder_for_preset(Preset::Twn).storage(StateDirectory::open("state")?);
//!
//! let credential = Credential::from_keystore(&std::fs::read("keystore.json")?, password, None)?;
//! let contract = Contract::new(builder.connector(), "https://rpc.example", &credential)?;
//! let member = Member::open(credential, contract, &Settings::new("/var/lib/app/rln")).await?;
//!
//! let client = member.attach(builder).spawn()?;
//! client.send("/toychat/2/lobby/proto".parse()?, "hello")?.await.into_result()?;
//! # Ok(()) }
//! ```

mod contract;
mod credential;
mod error;
mod field;
mod http;
mod id_file;
mod keystore;
mod member;
mod proof;
mod registry;
mod rpc;
mod settings;
#[cfg(test)]
mod tests;
mod worker;

pub use contract::Contract;
pub use credential::Credential;
pub use error::Error;
pub use field::FieldElement;
pub use member::Member;
pub use proof::ProofKind;
pub use registry::{Membership, Registry};
pub use settings::Settings;
