//! Values drawn from a script, which is the fuzzer's input. They come from small sets, so that the
//! same topic or peer often comes up twice.

use std::time::Duration;

use arbitrary::{Result, Unstructured};
use waku_machine::proto::{
    Bytes, ContentTopic, FrameDecoder, Meta, PeerAddress, PeerId, PubsubTopic, Timestamp,
    WakuMessage,
};

pub(crate) type Script<'a> = Unstructured<'a>;

pub(crate) const CLUSTER: u16 = 66;
pub(crate) const SHARDS: u16 = 2;

/// True about once in `times`, and never on a script of zeros.
pub(crate) fn rarely(script: &mut Script, times: u8) -> Result<bool> {
    Ok(script.int_in_range(1..=times)? == times)
}

pub(crate) fn maybe<T>(
    script: &mut Script,
    draw: impl FnOnce(&mut Script) -> Result<T>,
) -> Result<Option<T>> {
    script.arbitrary::<bool>()?.then(|| draw(script)).transpose()
}

pub(crate) fn few<T>(
    script: &mut Script,
    mut draw: impl FnMut(&mut Script) -> Result<T>,
) -> Result<Vec<T>> {
    (0..*script.choose(&[1, 1, 2, 3, 0])?).map(|_| draw(script)).collect()
}

/// One of the last eight items of `all`, or `None` if it is empty.
pub(crate) fn recent<T: Clone>(script: &mut Script, all: &[T]) -> Result<Option<T>> {
    Ok(all.iter().rev().nth(script.int_in_range(0..=7)? % all.len().max(1)).cloned())
}

pub(crate) fn junk(script: &mut Script) -> Result<Bytes> {
    let len = script.int_in_range(0..=40)?.min(script.len());
    script.bytes(len).map(Bytes::copy_from_slice)
}

pub(crate) fn duration(script: &mut Script) -> Result<Duration> {
    let millis = [1, 20, 100, 500, 1000, 3000, 11_000, 21_000, 70_000, 310_000, 0, 200_000_000];
    Ok(Duration::from_millis(*script.choose(&millis)?))
}

pub(crate) fn peer(number: u8) -> PeerId {
    PeerId::from_bytes(&[0, 1, number]).unwrap()
}

pub(crate) fn address(number: u8) -> PeerAddress {
    PeerAddress::new("/ip4/127.0.0.1/tcp/1".parse().unwrap(), peer(number))
}

pub(crate) fn content_topic(script: &mut Script) -> Result<ContentTopic> {
    // The first two share shard 0, and the third is on shard 1.
    let topics = ["/myapp/1/a/p", "/myapp/1/b/p", "/toychat/2/c/p", "/myapp/1/a/p", "opaque"];
    Ok(script.choose(&topics)?.parse().unwrap())
}

pub(crate) fn pubsub_topic(script: &mut Script) -> Result<PubsubTopic> {
    let zero = "/waku/2/rs/66/0";
    let one = "/waku/2/rs/66/1";
    Ok(script.choose(&[zero, zero, zero, one, "/waku/2/rs/1/0", " "])?.parse().unwrap())
}

pub(crate) fn timestamp(script: &mut Script, now: Timestamp) -> Result<Timestamp> {
    Ok(match script.int_in_range(0..=9)? {
        0..=5 => now,
        6 | 7 => now - duration(script)?,
        8 => now + duration(script)?,
        _ => *script.choose(&[Timestamp::default(), Timestamp::MIN, Timestamp::MAX])?,
    })
}

pub(crate) fn payload(script: &mut Script) -> Result<Bytes> {
    let len = *script.choose(&[1, 1, 1, 1, 1, 0, 200, 2000])?;
    Ok(vec![script.arbitrary()?; len].into())
}

pub(crate) fn message(script: &mut Script, now: Timestamp) -> Result<WakuMessage> {
    let message = WakuMessage::new(content_topic(script)?, payload(script)?)
        .with_timestamp(timestamp(script, now)?)
        .with_ephemeral(rarely(script, 16)?);
    if !rarely(script, 8)? {
        return Ok(message);
    }
    // This is the `meta` of a re-timestamped message.
    let meta = [&b"re\x01"[..], &timestamp(script, now)?.as_nanos().to_be_bytes()].concat();
    Ok(message.with_meta(Meta::new(meta).unwrap()))
}

/// One of our own frames, without its prefix.
pub(crate) fn unframe(frame: Bytes) -> Bytes {
    let mut decoder = FrameDecoder::new(usize::MAX);
    decoder.push(frame);
    decoder.next_frame().unwrap().unwrap()
}
