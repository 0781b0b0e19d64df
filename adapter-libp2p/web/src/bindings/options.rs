//! What the application asks for, from the objects that `js/types.ts` describes.

use waku_adapter_libp2p::{
    Bookmark, BootstrapList, Config, ContentTopic, Interest, Meta, Network, NetworkDescription,
    Outgoing, Preset, Priority, PubsubTopic, Query, Timestamp,
};
use wasm_bindgen::JsValue;

use super::error::{Result, invalid};
use super::fields::Field;

const PRIORITIES: [(&str, Priority); 3] =
    [("low", Priority::Low), ("normal", Priority::Normal), ("high", Priority::High)];

pub(super) fn config(options: JsValue) -> Result<Config> {
    let mut fields = Field::new("options", options).fields()?;
    let mut config = config_for(&fields.require("network")?)?;
    for (name, field) in fields.iter() {
        let outbox = config.get_outbox_capacity();
        let subscription = config.get_subscription_capacity();
        config = match name {
            "peers" => with_peers(config, &field)?,
            "peerExchange" => config.peer_exchange(field.flag()?),
            "poolSize" => config.pool_size(field.number()?),
            "maxConnections" => config.max_connections(field.number()?),
            "retries" => config.retries(field.flag()?),
            "confirmation" => config.confirmation(field.flag()?),
            "resends" => config.resends(field.flag()?),
            "restamping" => config.restamping(field.flag()?),
            "timeToLive" => config.time_to_live(field.duration()?),
            "outboxMessages" => config.outbox_capacity(field.number()?, outbox.1),
            "outboxBytes" => config.outbox_capacity(outbox.0, field.number()?),
            "ownMessages" => config.own_messages(field.flag()?),
            "subscriptionMessages" => config.subscription_capacity(field.number()?, subscription.1),
            "subscriptionBytes" => config.subscription_capacity(subscription.0, field.number()?),
            "dedupCapacity" => config.dedup_capacity(field.number()?),
            "clockSkew" => config.clock_skew(field.duration()?),
            _ => return Err(field.is_unknown()),
        };
    }
    Ok(config)
}

/// The default settings on a preset, a described network, or a cluster.
fn config_for(network: &Field<'_>) -> Result<Config> {
    if network.is_string() {
        let preset: Preset = network.parse()?;
        return Ok(Config::new(preset.network()).preset(preset));
    }
    let mut fields = network.fields()?;
    if let Some(text) = fields.take("description") {
        fields.finish()?;
        let description: NetworkDescription = text.parse()?;
        return Ok(Config::new((&description).into()).description(&description));
    }
    let cluster = fields.require("cluster")?.number()?;
    let mut network =
        match [fields.take("shards"), fields.take("shard"), fields.take("pubsubTopic")] {
            [Some(count), None, None] => Network::cluster(cluster, count.number()?),
            [None, Some(index), None] => Network::shard(cluster, index.number()?),
            [None, None, Some(topic)] => Network::pubsub_topic(cluster, topic.parse()?),
            _ => return Err(invalid("network needs exactly one of shards, shard and pubsubTopic")),
        };
    if let Some(size) = fields.take("maxMessageSize") {
        network = network.with_max_message_size(size.number()?);
    }
    fields.finish()?;
    Ok(Config::new(network))
}

/// The entries are read as one list, so one that needs QUIC is no error while others are left.
fn with_peers(config: Config, peers: &Field<'_>) -> Result<Config> {
    let entries: Vec<String> = peers.parse_each()?;
    if entries.is_empty() {
        return Ok(config);
    }
    let list: BootstrapList = entries.join(" ").parse().map_err(|cause| peers.is_wrong(&cause))?;
    Ok(list.entries().iter().cloned().fold(config, Config::bootstrap))
}

pub(super) fn outgoing(topic: JsValue, payload: JsValue, options: JsValue) -> Result<Outgoing> {
    let topic = Field::new("topic", topic).parse()?;
    let mut message = Outgoing::new(topic, Field::new("payload", payload).bytes()?);
    for (name, field) in Field::new("options", options).fields()?.iter() {
        message = match name {
            "pubsubTopic" => message.pubsub_topic(field.parse::<PubsubTopic>()?),
            "version" => message.version(field.number()?),
            "meta" => message.meta(Meta::new(field.bytes()?).map_err(invalid)?),
            "ephemeral" => message.ephemeral(field.flag()?),
            "timestamp" => message.timestamp(field.timestamp()?),
            "preferredTimestamp" => message.preferred_timestamp(field.timestamp()?),
            "timeToLive" => message.time_to_live(field.duration()?),
            "priority" => message.priority(field.choice(&PRIORITIES)?),
            _ => return Err(field.is_unknown()),
        };
    }
    Ok(message)
}

pub(super) fn topics(topics: JsValue) -> Result<Vec<ContentTopic>> {
    Field::new("topics", topics).parse_each()
}

pub(super) fn interest(wanted: JsValue, options: JsValue) -> Result<Interest> {
    let mut interest = Interest::new(topics(wanted)?);
    for (name, field) in Field::new("options", options).fields()?.iter() {
        interest = match name {
            "pubsubTopic" => interest.pubsub_topic(field.parse::<PubsubTopic>()?),
            "since" => interest.since(field.timestamp()?),
            "recovery" => interest.recovery(field.duration()?),
            _ => return Err(field.is_unknown()),
        };
    }
    Ok(interest)
}

pub(super) fn query(wanted: JsValue, options: JsValue) -> Result<Query> {
    let topics = topics(wanted)?;
    let mut fields = Field::new("options", options).fields()?;
    let mut query = match (fields.take("hashes"), &topics[..]) {
        (None, _) => Query::new(topics),
        (Some(hashes), [topic]) => Query::by_hash(topic.clone(), hashes.parse_each()?),
        (Some(_), _) => return Err(invalid("a query by hashes must name exactly one topic")),
    };
    for (name, field) in fields.iter() {
        query = match name {
            "pubsubTopic" => query.pubsub_topic(field.parse::<PubsubTopic>()?),
            "since" => query.since(field.timestamp()?),
            "until" => query.until(field.timestamp()?),
            "after" => query.after(bookmark(&field)?),
            "newestFirst" => query.newest_first(field.flag()?),
            "limit" => query.limit(field.number()?),
            "peer" => query.peer(field.parse()?),
            _ => return Err(field.is_unknown()),
        };
    }
    Ok(query)
}

/// Reads the text that [`stored_item`](super::values::stored_item) has written.
fn bookmark(field: &Field<'_>) -> Result<Bookmark> {
    let read = |text: &str| {
        let (nanos, hash) = text.split_once('/')?;
        Some(Bookmark::new(Timestamp::from_nanos(nanos.parse().ok()?), hash.parse().ok()?))
    };
    read(&field.text()?).ok_or_else(|| field.is_wrong(&"this is not the bookmark of a message"))
}
