//! A chat without async, which joins and leaves rooms as it goes.
//!
//! ```sh
//! waku serve --cluster 66    # prints its address; call that $NODE
//! cargo run -p waku-adapter-smol --example chat_on_threads -- $NODE
//! ```
//!
//! Type `/join ROOM`, `/leave ROOM`, or a room and then what to say there.

use std::error::Error;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::thread;
use std::time::Duration;

use waku_adapter_smol::blocking::Client;
use waku_adapter_smol::{ContentTopic, Item, Network, PeerAddress, WaitError};

const TIMEOUT: Duration = Duration::from_secs(60);

fn main() -> Result<(), Box<dyn Error>> {
    let peers = std::env::args().skip(1).map(|peer| peer.parse()).collect::<Result<_, _>>()?;
    let (typed, lines) = mpsc::channel();
    thread::spawn(move || {
        std::io::stdin().lines().map_while(Result::ok).try_for_each(|it| typed.send(it))
    });
    chat(peers, lines, |text| println!("{text}"))
}

pub(crate) fn room(name: &str) -> Result<ContentTopic, Box<dyn Error>> {
    Ok(format!("/toychat/2/{name}/proto").parse()?)
}

/// Runs until `lines` ends.
pub(crate) fn chat(
    peers: Vec<PeerAddress>,
    lines: Receiver<String>,
    mut show: impl FnMut(String),
) -> Result<(), Box<dyn Error>> {
    let client = Client::start(Client::builder(Network::cluster(66, 8)).peers(peers))?;
    let mut rooms = client.subscribe([])?;
    loop {
        match lines.try_recv().as_deref().map(|line| line.split_once(' ')) {
            Ok(Some(("/join", name))) => {
                rooms.handle().add_topics([room(name)?])?;
                rooms.wait_until_live(TIMEOUT)?;
                show(format!("joined {name}"));
            }
            Ok(Some(("/leave", name))) => {
                rooms.handle().remove_topics([room(name)?]);
                show(format!("left {name}"));
            }
            Ok(Some((name, text))) => drop(client.send(room(name)?, text.to_owned())?),
            Ok(None) => show("type /join ROOM, /leave ROOM, or ROOM TEXT".into()),
            Err(TryRecvError::Empty) => {}
            Err(TryRecvError::Disconnected) => return Ok(client.shutdown(TIMEOUT)?),
        }
        match rooms.receive(Duration::from_millis(50)) {
            // Debug escapes what others could do to a terminal.
            Ok(Item::Message(message)) => {
                let text = String::from_utf8_lossy(message.payload());
                show(format!("{:?} {text:?}", message.content_topic().as_str()));
            }
            Ok(gap) => show(format!("{gap:?}")),
            Err(WaitError::TimedOut) => {}
            Err(error) => return Err(error.into()),
        }
    }
}
