//! An encrypted group chat, in which everybody sees every line in causal order or hears of its
//! loss.
//!
//! ```sh
//! waku serve --cluster 66    # prints its address; call that $NODE
//! waku key group.key         # once; give the file to each member
//! cargo run -p waku-adapter-smol --features encryption --example group_chat -- group.key $NODE
//! ```

use std::error::Error;
use std::time::Duration;

use smol::Unblock;
use smol::future::FutureExt;
use smol::io::{AsyncBufReadExt, BufReader};
use smol::stream::{Stream, StreamExt};
use waku_adapter_smol::channel::{self, Item, Outcome};
use waku_adapter_smol::encryption::{Symmetric, SymmetricKey, SysRng};
use waku_adapter_smol::{Client, Network, PeerAddress};

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let key =
        std::fs::read_to_string(arguments.next().ok_or("name a key file, and then some nodes")?)?;
    let peers = arguments.map(|peer| peer.parse()).collect::<Result<_, _>>()?;
    let lines = BufReader::new(Unblock::new(std::io::stdin())).lines().filter_map(Result::ok);
    smol::block_on(chat(key.parse()?, peers, lines, |text| println!("{text}")))
}

/// Runs until `lines` ends, and each of them has its outcome.
pub(crate) async fn chat(
    key: SymmetricKey,
    peers: Vec<PeerAddress>,
    mut lines: impl Stream<Item = String> + Unpin,
    show: impl Fn(String),
) -> Result<(), Box<dyn Error>> {
    let client = Client::builder(Network::cluster(66, 8)).peers(peers).spawn()?;
    let config = channel::Config::new("/toychat/2/group/proto".parse()?, "group".parse()?);
    let mut group = client.join(config, Symmetric::new(key, SysRng))?;
    let sender = group.sender().clone();

    let write = async {
        let mut deliveries = Vec::new();
        while let Some(line) = lines.next().await {
            match sender.send_when_room(line).await {
                Ok(delivery) => deliveries.push(delivery),
                Err(error) => show(format!("not sent: {error}")),
            }
        }
        for delivery in deliveries {
            if !matches!(delivery.await, Outcome::Confirmed { .. }) {
                show("nobody has acknowledged one of your lines".into());
            }
        }
    };
    let read = async {
        while let Some(item) = group.next().await {
            match item {
                // Debug escapes what others could do to a terminal.
                Item::Message(message) => {
                    show(format!("{:?}", String::from_utf8_lossy(message.content())))
                }
                Item::Gap(gap) => show(format!("earlier lines are passed over: {}", gap.cause)),
                _ => show("a line is lost for good".into()),
            }
        }
    };
    write.or(read).await;
    Ok(client.shutdown(Duration::ZERO).await?)
}
