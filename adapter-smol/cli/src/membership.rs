//! `waku membership`.

use std::fmt;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use waku_adapter_smol::{Client, Network, timestamp};
use waku_rln::Registry;

use crate::flags::bad_usage;
use crate::output::Output;
use crate::peer_flags::DialFlags;
use crate::rln_flags::{Described, RlnFlags};

/// Show an RLN membership, and how much of this epoch's quota is left
#[derive(clap::Args)]
#[command(override_usage = "waku membership [OPTIONS] --rln-keystore <FILE> --rln-rpc <URL>")]
pub(crate) struct Membership {
    #[command(flatten)]
    rln: RlnFlags,
    #[command(flatten)]
    dial: DialFlags,
}

#[derive(Serialize)]
#[serde(tag = "event", rename = "membership")]
struct Line {
    commitment: String,
    chain_id: u64,
    contract: String,
    index: u64,
    /// In RFC 3339, if the contract tells it.
    expires: Option<String>,
    limit: u32,
    /// It counts only what was sent with the same `--rln-dir`.
    left: u32,
    renewed_in_s: u64,
}

impl Membership {
    pub(crate) async fn run(self, output: &mut Output) -> anyhow::Result<()> {
        // No client is started, so its network does not matter.
        let mut builder = self.dial.apply(Client::builder(Network::shard(0, 0)))?;
        let Some(Described { credential, contract, settings }) = self.rln.describe(&mut builder)?
        else {
            return Err(bad_usage("name the member by --rln-keystore, and its chain by --rln-rpc"));
        };
        let membership = contract.membership(credential.commitment()).await?;
        let allowance = settings.allowance(&credential, &membership)?;
        let quota = allowance.quota_at(timestamp(SystemTime::now()));
        let expires = membership.expires().and_then(|time| jiff::Timestamp::try_from(time).ok());
        let line = Line {
            commitment: credential.commitment().to_string(),
            chain_id: credential.chain_id(),
            contract: credential.contract().into(),
            index: membership.index(),
            expires: expires.map(|time| time.to_string()),
            limit: quota.limit(),
            left: quota.left(),
            renewed_in_s: quota.renewed_in().as_secs() + 1,
        };
        Ok(output.print(&line).await?)
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { commitment, chain_id, contract, index, limit, left, .. } = self;
        writeln!(f, "Member {index} of {contract} on chain {chain_id}")?;
        writeln!(f, "Commitment {commitment}")?;
        if let Some(time) = &self.expires {
            writeln!(f, "It expires at {time}, unless it is extended")?;
        }
        let wait = humantime::format_duration(Duration::from_secs(self.renewed_in_s));
        write!(f, "{left} of {limit} messages are left, and the next epoch begins in {wait}")
    }
}
