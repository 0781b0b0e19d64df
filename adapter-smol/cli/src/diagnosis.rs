//! Tells the user what is wrong with a peer, and which flag would mend it.

use std::collections::HashMap;
use std::future::pending;

use futures::FutureExt;
use futures::future::try_join;
use waku_adapter_smol::proto::Shard;
use waku_adapter_smol::{
    Client, ContentTopic, Network, Notification, Origin, PeerFailure, PeerInfo, StreamExt, Warning,
};

use crate::fixed_nodes;

/// Advice for a peer that does not answer. A port that expects another transport waits for us to
/// speak first, and so looks silent.
pub(crate) const CHECK_TRANSPORT: &str = "check the address; a WebSocket port needs /ws or /wss";

/// Logs the client's problems with its peers. It ends only with an error that waiting cannot mend.
pub(crate) async fn log<T>(client: &Client, topics: &[ContentTopic]) -> anyhow::Result<T> {
    try_join(fixed_nodes::watch(client), log_notifications(client, topics).map(Ok)).await?;
    pending().await
}

/// Logs why each peer is lost, unless that repeats its last reason. It also logs each of the user's
/// peers that cannot serve `topics`.
async fn log_notifications(client: &Client, topics: &[ContentTopic]) {
    let mut notifications = client.notifications();
    let shards = shards_of(&client.network(), topics);
    let info = |id| client.peers().into_iter().find(|peer| peer.id == id);
    let mut last_failures = HashMap::new();
    while let Some(notification) = notifications.next().await {
        match notification {
            Notification::PeerLost(peer, failure) => {
                let last = last_failures.insert(peer, failure.clone());
                if last.as_ref() != Some(&failure) {
                    let origin = info(peer).map(|it| it.origin);
                    tracing::warn!("{peer}: {}", explain(&failure, origin.as_ref()));
                }
            }
            Notification::PeerReady(peer) => {
                if last_failures.remove(&peer).is_some() {
                    tracing::warn!("{peer}: it is back");
                }
                if let Some(advice) =
                    info(peer).and_then(|it| advise_on_unserved_shards(&it, &shards))
                {
                    tracing::warn!("{peer}: {advice}");
                }
            }
            Notification::Warning(warning @ Warning::NoRecordOfIds { .. }) => tracing::warn!(
                "{warning}; if it has not sent from elsewhere in this epoch, --rln-assume-unused skips that"
            ),
            Notification::Warning(warning @ Warning::IdsNotSaved) => {
                tracing::warn!("{warning}: pass --state DIR");
            }
            Notification::Warning(warning) => tracing::warn!("{warning}"),
            _ => {}
        }
    }
}

/// A failure, and what to do about it if the peer is one that the user named.
pub(crate) fn explain(failure: &PeerFailure, origin: Option<&Origin>) -> String {
    match failure {
        _ if origin != Some(&Origin::User) => failure.to_string(),
        PeerFailure::OtherCluster(Some(cluster)) => format!("{failure}: pass --cluster {cluster}"),
        PeerFailure::Unreachable => format!("{failure}: {CHECK_TRANSPORT}"),
        PeerFailure::UntrustedCertificate => {
            format!("{failure}; pass its own or its authority's to --trust")
        }
        _ => failure.to_string(),
    }
}

/// The shards that carry `topics`, or all shards of the network if there are no topics.
fn shards_of(network: &Network, topics: &[ContentTopic]) -> Vec<u16> {
    let routes: Vec<_> = match topics {
        [] => network.pubsub_topics().collect(),
        _ => topics.iter().filter_map(|topic| network.route(topic).ok()).collect(),
    };
    routes.iter().filter_map(|route| route.shard()).map(Shard::index).collect()
}

/// Advice, if one of the user's peers serves none of the `wanted` shards. A peer that lists no
/// shard may serve any.
fn advise_on_unserved_shards(peer: &PeerInfo, wanted: &[u16]) -> Option<String> {
    let first = wanted.first()?;
    let has = &peer.shards;
    let is_elsewhere = !has.is_empty() && !wanted.iter().any(|shard| has.contains(shard));
    (peer.origin == Origin::User && is_elsewhere).then(|| {
        format!(
            "it does not serve shard {first}, but {}: pass the network's --shards, or one --shard",
            format_shards(has)
        )
    })
}

/// If `peer` serves the shards from 0 on, and a cluster of that many would carry one of `topics` on
/// another shard than we use, says so. No protocol reveals a cluster's size, so this is a guess.
pub(crate) fn guess_wrong_shard_count(
    network: &Network,
    topics: &[ContentTopic],
    peer: &PeerInfo,
) -> Option<String> {
    let count = u16::try_from(peer.shards.len()).ok()?;
    if !peer.shards.iter().copied().eq(0..count) {
        return None;
    }
    topics.iter().find_map(|topic| {
        let ours = network.route(topic).ok()?.shard()?.index();
        let theirs = Shard::auto(network.cluster_id(), count, topic).ok()?.index();
        (ours != theirs).then(|| {
            format!(
                "{topic:?} was looked for on shard {ours}, but a node serves {count} shards, which puts it on shard {theirs}: pass --shards {count}"
            )
        })
    })
}

/// Writes sorted shards with consecutive ones as a range, as in `0-3, 7`.
pub(crate) fn format_shards(shards: &[u16]) -> String {
    let runs = shards.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.reduce(|all, run| format!("{all}, {run}")).unwrap_or_else(|| "none".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_users_own_peer_is_a_reason_to_change_a_flag() {
        let failure = PeerFailure::OtherCluster(Some(66));
        assert!(explain(&failure, Some(&Origin::User)).ends_with("pass --cluster 66"));
        assert_eq!(explain(&failure, Some(&Origin::Preset)), failure.to_string());
    }

    #[test]
    fn neighbouring_shards_are_shown_as_a_run() {
        assert_eq!([format_shards(&[0, 1, 2, 7]), format_shards(&[])], ["0-2, 7", "none"]);
    }
}
