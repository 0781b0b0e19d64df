//! A small terminal messenger with rooms, ticks, photos, key changes and an encrypted state.
//!
//! ```sh
//! waku serve --cluster 66    # prints its address; call that $NODE
//! waku key alice.key         # once; it encrypts Alice's state, and she keeps it to herself
//! waku key red.key           # once; give the file to each member of the room
//! cargo run -p waku-adapter-smol --features encryption --example messenger -- \
//!     alice alice-state alice.key $NODE
//! ```
//!
//! Then type `/join red red.key`, and `/help` for the other commands.
//!
//! Start reading at `app.rs`, which has the loop, and at `room.rs`, which uses a channel. Names are
//! only claims: whoever has a room's key can write under any name.

pub(crate) mod app;
mod command;
mod content;
mod membership;
mod photos;
mod room;
mod screen;
mod setup;

use std::error::Error;
use std::path::Path;

use smol::Unblock;
use smol::io::{AsyncBufReadExt, BufReader};
use smol::stream::StreamExt;

pub(crate) use self::setup::{Settings, run};

const USAGE: &str = "usage: messenger NAME DIRECTORY STATE_KEY_FILE NODE...";

/// Errors are only ever shown to the user, so they need no type of their own.
type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> std::process::ExitCode {
    match start() {
        Ok(()) => std::process::ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            std::process::ExitCode::FAILURE
        }
    }
}

fn start() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [name, directory, key_file, nodes @ ..] = &arguments[..] else { return Err(USAGE.into()) };
    let mut peers = Vec::new();
    for node in nodes {
        peers.push(node.parse()?);
    }
    let settings = Settings {
        name: name.clone(),
        directory: directory.into(),
        state_key: membership::read_key(Path::new(key_file))?,
        peers,
    };
    let keyboard = BufReader::new(Unblock::new(std::io::stdin())).split(b'\n');
    let lines = keyboard.map_while(|line| Some(String::from_utf8_lossy(&line.ok()?).into_owned()));
    smol::block_on(run(settings, lines, |line| println!("{line}")))
}
