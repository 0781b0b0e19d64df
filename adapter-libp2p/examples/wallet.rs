//! A wallet on tokio that reaches its broadcasters through a SOCKS5 proxy, such as Tor's.
//!
//! ```sh
//! waku serve --cluster 5 --shard 1    # prints its address; call that $NODE
//! cargo run -p waku-adapter-libp2p --features tokio --example wallet -- 127.0.0.1:9050 $NODE
//! ```

use std::error::Error;
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use waku_adapter_libp2p::tokio::Client;
use waku_adapter_libp2p::{
    Bytes, Decrypted, Network, PeerAddress, Plain, Priority, Requester, Socks5, StreamExt, Topic,
    timestamp,
};

pub(crate) const FEES: &str = "/wallet/1/fees/json";
pub(crate) const REQUESTS: &str = "/wallet/1/transact/json";
pub(crate) const RESPONSES: &str = "/wallet/1/transact-response/json";
const TIMEOUT: Duration = Duration::from_secs(60);
/// How long a broadcaster holds to a fee that it has announced.
const FEE_LIFETIME: Duration = Duration::from_secs(120);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let proxy = arguments.next().ok_or("name a SOCKS5 proxy, and then some nodes")?.parse()?;
    let peers = arguments.map(|peer| peer.parse()).collect::<Result<_, _>>()?;
    println!("{:?}", transact(proxy, peers).await?);
    Ok(())
}

/// Accepts the latest fee, and returns the broadcaster's response.
pub(crate) async fn transact(
    proxy: SocketAddr,
    peers: Vec<PeerAddress>,
) -> Result<Bytes, Box<dyn Error>> {
    let client = Client::builder(Network::shard(5, 1))
        .dialer(Socks5::isolated(proxy))
        .peers(peers)
        .spawn()?;
    // A real wallet gives these topics its ciphers, in place of `Plain`.
    let fees = client.topic(FEES.parse()?, Plain);
    let requests = client.topic(REQUESTS.parse()?, Plain);
    let responses = client.topic(RESPONSES.parse()?, Plain);
    // The subscription recovers from Stores, so it also finds a response that comes in an outage.
    let requester = Requester::new(&client, responses.subscribe()?);

    let fee = latest_fee(&fees).await?;
    // All wallets share the topic of responses, so a response starts with its request's id.
    let id = format!("{:016x} ", getrandom::u64()?);
    let request = requests.seal([id.as_bytes(), b"pay ", &fee].concat())?;
    let pick = |item: &Decrypted| {
        let Decrypted::Message(_, response) = item else { return None };
        response.plaintext.strip_prefix(id.as_bytes()).map(Bytes::copy_from_slice)
    };
    // If this fails, the error says whether the payment may have gone out. It cannot go out later.
    let response = requester.request(request.priority(Priority::High), TIMEOUT, pick).await;
    client.shutdown(Duration::ZERO).await?;
    Ok(response?)
}

/// The newest fee that still holds, or else the next one that is announced.
async fn latest_fee(fees: &Topic) -> Result<Bytes, Box<dyn Error>> {
    let since = timestamp(SystemTime::now() - FEE_LIFETIME);
    let mut announcements = fees.subscribe_with(|interest| interest.since(since))?;
    // So few announcements fit into the subscription, and need not be read meanwhile.
    announcements.caught_up_within(TIMEOUT).await?;

    let mut known = Vec::new();
    while let Some(item) = announcements.next_ready() {
        if let Decrypted::Message(message, fee) = item {
            known.push((message.message().timestamp(), fee.plaintext));
        }
    }
    if let Some((_, fee)) = known.into_iter().max_by_key(|(time, _)| *time) {
        return Ok(fee);
    }
    loop {
        match tokio::time::timeout(TIMEOUT, announcements.next()).await? {
            Some(Decrypted::Message(_, fee)) => return Ok(fee.plaintext),
            Some(gap) => eprintln!("{gap:?}"),
            None => return Err("the client has shut down".into()),
        }
    }
}
