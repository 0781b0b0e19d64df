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
    Bytes, Interest, Item, Network, Outgoing, PeerAddress, Priority, Socks5, StreamExt,
    Subscription, timestamp,
};

pub(crate) const FEES: &str = "/wallet/1/fees/json";
pub(crate) const REQUESTS: &str = "/wallet/1/transact/json";
pub(crate) const RESPONSES: &str = "/wallet/1/transact-response/json";
const TIMEOUT: Duration = Duration::from_secs(60);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let proxy = arguments.next().ok_or("name a SOCKS5 proxy, and then some nodes")?.parse()?;
    let peers = arguments.map(|peer| peer.parse()).collect::<Result<_, _>>()?;
    println!("{:?}", transact(proxy, peers).await?);
    Ok(())
}

/// Accepts the first fee that it hears of, and returns the broadcaster's response.
pub(crate) async fn transact(
    proxy: SocketAddr,
    peers: Vec<PeerAddress>,
) -> Result<Bytes, Box<dyn Error>> {
    let client =
        Client::builder(Network::shard(5, 1)).dialer(Socks5::new(proxy)).peers(peers).spawn()?;

    // A fee holds for two minutes, so there is no need to wait for the next announcement.
    let since = timestamp(SystemTime::now() - Duration::from_secs(120));
    let mut fees = client.subscribe(Interest::new([FEES.parse()?]).since(since))?;
    // A response to an earlier request is of no use.
    let mut responses =
        client.subscribe(Interest::new([RESPONSES.parse()?]).recovery(Duration::ZERO))?;

    let fee = next_payload(&mut fees).await?;
    responses.live_within(TIMEOUT).await?;
    let request = Outgoing::new(REQUESTS.parse()?, [b"pay ", &fee[..]].concat());
    let mut delivery =
        client.send_message(request.priority(Priority::High).time_to_live(TIMEOUT))?;
    // It goes to each peer of the pool at once. The first to take it wins; confirming goes on
    // behind.
    println!("sent as {}", delivery.sent().await?);

    let response = next_payload(&mut responses).await?;
    client.shutdown(Duration::ZERO).await?;
    Ok(response)
}

async fn next_payload(subscription: &mut Subscription) -> Result<Bytes, Box<dyn Error>> {
    loop {
        match tokio::time::timeout(TIMEOUT, subscription.next()).await? {
            Some(Item::Message(message)) => return Ok(message.payload().clone()),
            Some(gap) => eprintln!("{gap:?}"),
            None => return Err("the client has shut down".into()),
        }
    }
}
