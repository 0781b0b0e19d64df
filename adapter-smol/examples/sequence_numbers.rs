//! Detects loss between two parties with nothing but a number inside the encryption.
//!
//! Alice sends to Bob, whose client drops a fifth of the messages on purpose. Bob sees the holes,
//! and could ask for those numbers again. He cannot see a hole at the very end, so Alice goes on
//! sending until he has heard a number beyond her last line.
//!
//! ```sh
//! waku serve --cluster 66    # prints its address; call that $NODE
//! cargo run -p waku-adapter-smol --features encryption --example sequence_numbers -- $NODE
//! ```

use std::collections::BTreeSet;
use std::error::Error;
use std::time::Duration;

use smol::future::FutureExt;
use waku_adapter_smol::encryption::{Ecies, PrivateKey, SysRng};
use waku_adapter_smol::{
    Cipher, Client, ContentTopic, Decrypted, Decrypting, Network, Outgoing, PeerAddress, StreamExt,
};

pub(crate) const LINES: u64 = 100;

fn main() -> Result<(), Box<dyn Error>> {
    let node = std::env::args().nth(1).ok_or("name a node")?.parse()?;
    println!("Bob lacks {:?}", smol::block_on(holes(node))?);
    Ok(())
}

pub(crate) async fn holes(node: PeerAddress) -> Result<BTreeSet<u64>, Box<dyn Error>> {
    let topic: ContentTopic = "/toychat/2/bob/proto".parse()?;
    let bobs_key = PrivateKey::generate(&mut SysRng)?;
    let client = || Client::builder(Network::cluster(66, 8)).peer(node.clone());
    let alice = client().spawn()?;
    let bob = client().configure(|config| config.drop_rate(0.2)).spawn()?;
    let mut to_bob = Ecies::new(SysRng).encrypt_to(bobs_key.public_key());
    let mut inbox =
        Decrypting::new(bob.subscribe([topic.clone()])?, Ecies::new(SysRng).decrypt_with(bobs_key));
    inbox.get_ref().live_within(Duration::from_secs(60)).await?;

    let send = async {
        for number in 0_u64.. {
            let sealed = to_bob.seal([&number.to_be_bytes()[..], b"hello"].concat().into())?;
            alice
                .send_message(Outgoing::new(topic.clone(), sealed.payload).version(sealed.version))?
                .sent()
                .await?;
        }
        Err("Alice has run out of numbers".into())
    };
    let receive = async {
        let mut expected = 0;
        let mut holes = BTreeSet::new();
        while expected <= LINES {
            let Decrypted::Message(_, opened) = inbox.next().await.ok_or("closed")? else {
                continue;
            };
            let number = u64::from_be_bytes(*opened.plaintext.first_chunk().ok_or("no number")?);
            // Messages can overtake each other, so a hole may yet be filled.
            holes.extend(expected..number.min(LINES));
            holes.remove(&number);
            expected = expected.max(number.saturating_add(1));
        }
        Ok(holes)
    };
    receive.or(send).await
}
