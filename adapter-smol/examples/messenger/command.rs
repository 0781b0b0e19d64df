//! What the user can type.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

pub(super) const HELP: [&str; 9] = [
    "TEXT                say this in the current room",
    "/join ROOM KEYFILE  enter a room, and read its past",
    "/room ROOM          make another room the current one",
    "/typing             tell the others that you are typing",
    "/photo FILE         send a photo",
    "/cancel NUMBER      stop sending your message with this number",
    "/key KEYFILE        change the room's key; each member does this",
    "/forget ROOM        leave a room, and delete its messages, photos and keys",
    "/quit               stop; unsent messages go out at the next start",
];

/// A room's name goes into a content topic and a path, so it is short and plain.
const MAX_NAME_LEN: usize = 32;

pub(super) enum Command {
    Nothing,
    Say(String),
    Join { room: RoomName, key_file: PathBuf },
    Switch(RoomName),
    Typing,
    Photo(PathBuf),
    Cancel(usize),
    ChangeKey(PathBuf),
    Forget(RoomName),
    Help,
    Quit,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RoomName(String);

impl FromStr for Command {
    type Err = String;

    fn from_str(line: &str) -> Result<Self, String> {
        let line = line.trim();
        if line.is_empty() {
            return Ok(Self::Nothing);
        }
        if !line.starts_with('/') {
            return Ok(Self::Say(line.into()));
        }
        let (verb, rest) = split_word(line);
        let usage = |arguments: &str| format!("write it as: {verb} {arguments}");
        let needs = |what: &str| if rest.is_empty() { Err(usage(what)) } else { Ok(rest) };
        Ok(match verb {
            "/join" => match split_word(rest) {
                (_, "") => return Err(usage("ROOM KEYFILE")),
                (room, key_file) => Self::Join { room: room.parse()?, key_file: key_file.into() },
            },
            "/room" => Self::Switch(needs("ROOM")?.parse()?),
            "/photo" => Self::Photo(needs("FILE")?.into()),
            "/cancel" => {
                Self::Cancel(rest.trim_start_matches('#').parse().map_err(|_| usage("NUMBER"))?)
            }
            "/key" => Self::ChangeKey(needs("KEYFILE")?.into()),
            "/forget" => Self::Forget(needs("ROOM")?.parse()?),
            "/typing" | "/help" | "/quit" if !rest.is_empty() => {
                return Err(format!("{verb} takes nothing after it"));
            }
            "/typing" => Self::Typing,
            "/help" => Self::Help,
            "/quit" => Self::Quit,
            _ => return Err(format!("there is no command {verb:?}: /help lists them")),
        })
    }
}

/// The first word, and the rest, which may be a path with spaces in it.
fn split_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim_start())
}

impl FromStr for RoomName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let is_allowed = |letter| matches!(letter, 'a'..='z' | '0'..='9' | '-');
        if (1..=MAX_NAME_LEN).contains(&name.len()) && name.chars().all(is_allowed) {
            return Ok(Self(name.into()));
        }
        Err(format!("{name:?} is no name for a room: use up to {MAX_NAME_LEN} of a-z, 0-9 and -"))
    }
}

impl fmt::Display for RoomName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
