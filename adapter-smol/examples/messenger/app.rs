//! The loop that waits for the keyboard and for every room, and carries out commands.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use futures::future::select_all;
use smol::future::FutureExt;
use smol::stream::{Stream, StreamExt};
use waku_adapter_smol::encryption::SymmetricKey;
use waku_adapter_smol::{ClientOn, Runtime, Storage};

use super::Result;
use super::command::{Command, HELP, RoomName};
use super::content::Content;
use super::membership::{Membership, Memberships, read_key};
use super::room::{Event, Room};

/// How long quitting waits for unfinished sends. Those that are left go out at the next start.
const GRACE: Duration = Duration::from_secs(3);

const NO_ROOM: &str = "choose a room first, with /join ROOM KEYFILE or /room ROOM";

/// Who the user is, and where the messenger keeps what is its own to save.
pub(crate) struct Profile {
    /// The name under which the user joins new rooms.
    pub(crate) name: String,
    /// Holds the rooms that the user is in, with their keys.
    pub(crate) rooms: Box<dyn Storage>,
    /// The folder for received photos.
    pub(crate) photos: PathBuf,
}

struct App<R, F> {
    name: String,
    client: ClientOn<R>,
    memberships: Memberships,
    photos: PathBuf,
    rooms: BTreeMap<RoomName, Room>,
    /// The room that the user writes in.
    current: Option<RoomName>,
    show: F,
}

/// Whichever comes first while the messenger waits.
enum Input {
    Typed(String),
    InRoom(RoomName, Event),
    /// The keyboard has ended, or the client has, as it does when storage fails.
    End,
}

/// Runs until the user quits or `keyboard` ends. Each line for the screen goes to `show`.
pub(crate) async fn chat(
    client: ClientOn<impl Runtime>,
    profile: Profile,
    keyboard: impl Stream<Item = String>,
    show: impl Fn(String),
) -> Result<()> {
    let mut app = App::start(client, profile, show)?;
    let mut keyboard = pin!(keyboard);
    loop {
        let typed = async { keyboard.next().await.map_or(Input::End, Input::Typed) };
        match typed.or(app.next_input()).await {
            Input::Typed(line) => match app.obey(&line).await {
                Ok(ControlFlow::Continue(())) => {}
                Ok(ControlFlow::Break(())) => break,
                Err(error) => (app.show)(format!("error: {error}")),
            },
            Input::InRoom(name, event) => {
                let line = app.rooms.get_mut(&name).and_then(|room| room.handle(event));
                app.show_in(&name, line);
            }
            Input::End => break,
        }
    }
    app.rooms.values_mut().for_each(Room::acknowledge);
    // The rooms are still held here, because dropping a channel would end its sends at once.
    Ok(app.client.shutdown(GRACE).await?)
}

impl<R, F: Fn(String)> App<R, F> {
    /// Enters the rooms of the previous run.
    fn start(client: ClientOn<R>, profile: Profile, show: F) -> Result<Self> {
        let Profile { name, rooms, photos } = profile;
        let mut memberships = Memberships::new(rooms);
        let saved = memberships.load()?;
        let rooms = BTreeMap::new();
        let mut app = Self { name, client, memberships, photos, rooms, current: None, show };
        for membership in saved {
            let name = membership.room.clone();
            let room = Room::join(&app.client, membership, &app.photos)?;
            app.enter(name, room);
        }
        Ok(app)
    }

    /// Waits for all rooms at once. A room that is not read stops acknowledging once it is full.
    async fn next_input(&mut self) -> Input {
        let events = self.rooms.iter_mut().map(|(name, room)| {
            async { Input::InRoom(name.clone(), room.next_event().await) }.boxed_local()
        });
        let closed = async {
            let _returned_again_by_shutdown = self.client.closed().await;
            Input::End
        };
        select_all(events.chain([closed.boxed_local()])).await.0
    }

    /// Carries out one typed line. An error concerns only that line.
    async fn obey(&mut self, line: &str) -> Result<ControlFlow<()>> {
        match line.parse()? {
            Command::Nothing => {}
            Command::Say(text) => {
                let line = self.current_room()?.send(Content::Text(&text))?;
                self.show_in_current(line);
            }
            Command::Photo(path) => {
                let line = self.current_room()?.send_photo(&path)?;
                self.show_in_current(line);
            }
            Command::Typing => self.current_room()?.send_typing()?,
            Command::Cancel(number) => self.current_room()?.cancel(number)?,
            Command::Join { room, key_file } => self.join(room, read_key(&key_file)?)?,
            Command::Switch(name) => self.switch_to(name)?,
            Command::ChangeKey(key_file) => self.change_key(read_key(&key_file)?)?,
            Command::Forget(name) => self.forget(name).await?,
            Command::Help => HELP.into_iter().for_each(|line| (self.show)(line.into())),
            Command::Quit => return Ok(ControlFlow::Break(())),
        }
        Ok(ControlFlow::Continue(()))
    }

    fn join(&mut self, name: RoomName, key: SymmetricKey) -> Result<()> {
        if self.rooms.contains_key(&name) {
            return Err(format!("you are in {name} already: use /room {name}").into());
        }
        let membership = Membership::new(name.clone(), &self.name, key, self.client.rng())?;
        // This is saved first, so that the client never holds a room that the user cannot see.
        self.memberships.save(&membership)?;
        match Room::join(&self.client, membership, &self.photos) {
            Ok(room) => self.enter(name, room),
            Err(error) => return self.memberships.erase(&name).and(Err(error)),
        }
        Ok(())
    }

    fn enter(&mut self, name: RoomName, mut room: Room) {
        self.show_in(&name, room.restore());
        self.rooms.insert(name.clone(), room);
        self.current = Some(name);
        self.show_in_current("you are writing here".into());
    }

    fn switch_to(&mut self, name: RoomName) -> Result<()> {
        if !self.rooms.contains_key(&name) {
            return Err(not_in(&name).into());
        }
        self.current = Some(name);
        self.show_in_current("you are writing here".into());
        Ok(())
    }

    fn change_key(&mut self, key: SymmetricKey) -> Result<()> {
        let room = self.current.as_ref().and_then(|name| self.rooms.get_mut(name));
        room.ok_or(NO_ROOM)?.change_key(key, &mut self.memberships)?;
        self.show_in_current("the key is changed".into());
        Ok(())
    }

    async fn forget(&mut self, name: RoomName) -> Result<()> {
        let room = self.rooms.remove(&name).ok_or_else(|| not_in(&name))?;
        self.current.take_if(|current| *current == name);
        room.forget(&mut self.memberships).await?;
        self.show_in(&name, ["forgotten".into()]);
        Ok(())
    }

    fn current_room(&mut self) -> Result<&mut Room> {
        Ok(self.current.as_ref().and_then(|name| self.rooms.get_mut(name)).ok_or(NO_ROOM)?)
    }

    fn show_in_current(&self, line: String) {
        if let Some(name) = &self.current {
            self.show_in(name, [line]);
        }
    }

    fn show_in(&self, name: &RoomName, lines: impl IntoIterator<Item = String>) {
        for line in lines {
            (self.show)(format!("[{name}] {line}"));
        }
    }
}

fn not_in(name: &RoomName) -> String {
    format!("you are not in a room called {name}")
}
