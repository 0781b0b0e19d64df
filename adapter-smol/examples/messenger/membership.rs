//! Which rooms the user is in, and with which keys. The client's storage keeps no key and joins
//! nothing by itself, so the application saves both.

use std::fs;
use std::path::Path;

use waku_adapter_smol::channel::{Keyring, ParticipantId};
use waku_adapter_smol::encryption::{ClientRng, Symmetric, SymmetricKey, TryRng};
use waku_adapter_smol::{Bytes, Changes, Storage};

use super::Result;
use super::command::RoomName;

/// What it takes to join one room again.
#[derive(Clone)]
pub(super) struct Membership {
    pub(super) room: RoomName,
    pub(super) participant: ParticipantId,
    /// The keys from before the current one, oldest first. They still open what they sealed.
    earlier_keys: Vec<SymmetricKey>,
    key: SymmetricKey,
}

/// The saved memberships, one record for each room.
pub(super) struct Memberships {
    storage: Box<dyn Storage>,
}

impl Membership {
    /// No two participants may share an id, not even two devices of one user. So the id is the
    /// user's name with a random ending.
    pub(super) fn new(
        room: RoomName,
        user: &str,
        key: SymmetricKey,
        mut rng: ClientRng,
    ) -> Result<Self> {
        let participant = format!("{user}#{:x}", rng.try_next_u64()?).parse()?;
        Ok(Self { room, participant, earlier_keys: Vec::new(), key })
    }

    pub(super) fn with_key(&self, key: SymmetricKey) -> Self {
        let earlier_keys = self.keys().cloned().collect();
        Self { earlier_keys, key, ..self.clone() }
    }

    pub(super) fn cipher(&self, rng: &ClientRng) -> Symmetric<ClientRng> {
        Symmetric::new(self.key.clone(), rng.clone())
    }

    pub(super) fn keyring(&self, rng: &ClientRng) -> Keyring {
        let mut ciphers = self.keys().map(|key| Symmetric::new(key.clone(), rng.clone()));
        let oldest = Keyring::new(ciphers.next().expect("there is always a current key"));
        ciphers.fold(oldest, Keyring::then)
    }

    fn keys(&self) -> impl Iterator<Item = &SymmetricKey> {
        self.earlier_keys.iter().chain([&self.key])
    }

    /// The keys in hex with spaces between them, and then the id on a line of its own.
    fn encode(&self) -> Bytes {
        let keys: Vec<_> = self.keys().map(|key| key.reveal().to_string()).collect();
        format!("{}\n{}", keys.join(" "), self.participant).into()
    }

    fn decode(room: &[u8], record: &[u8]) -> Option<Self> {
        let (keys, participant) = str::from_utf8(record).ok()?.split_once('\n')?;
        let mut keys: Vec<_> =
            keys.split(' ').map(|key| key.parse().ok()).collect::<Option<_>>()?;
        Some(Self {
            room: str::from_utf8(room).ok()?.parse().ok()?,
            participant: participant.parse().ok()?,
            key: keys.pop()?,
            earlier_keys: keys,
        })
    }
}

impl Memberships {
    /// Call [`Self::load`] next.
    pub(super) fn new(storage: Box<dyn Storage>) -> Self {
        Self { storage }
    }

    pub(super) fn load(&mut self) -> Result<Vec<Membership>> {
        let mut memberships = Vec::new();
        for (room, record) in self.storage.load()? {
            let damaged = || format!("the record of the room {room:?} is damaged");
            memberships.push(Membership::decode(&room, &record).ok_or_else(damaged)?);
        }
        Ok(memberships)
    }

    pub(super) fn save(&mut self, membership: &Membership) -> Result<()> {
        Ok(self.storage.save(&change(&membership.room, Some(membership.encode())))?)
    }

    pub(super) fn erase(&mut self, room: &RoomName) -> Result<()> {
        Ok(self.storage.save(&change(room, None).erasing())?)
    }
}

fn change(room: &RoomName, record: Option<Bytes>) -> Changes {
    let mut changes = Changes::default();
    changes.extend([(room.to_string().into(), record)]);
    changes
}

/// Reads a file that `waku key` has made.
pub(super) fn read_key(path: &Path) -> Result<SymmetricKey> {
    let text =
        fs::read_to_string(path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
    Ok(text.parse().map_err(|error| format!("{path:?} holds no key: {error}"))?)
}
