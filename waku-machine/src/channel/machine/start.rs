//! Makes a channel, either empty or from what storage holds.

use alloc::collections::{BTreeSet, VecDeque};
use alloc::format;

use fastrand::Rng;
use waku_proto::Bytes;
use waku_proto::sds::ParticipantId;

use super::joined::Carried;
use super::{Channel, MAX_CLOCK};
use crate::channel::acks::Acks;
use crate::channel::assembly::Assemblies;
use crate::channel::backlog::Backlog;
use crate::channel::config::Config;
use crate::channel::context::{Context, Stats};
use crate::channel::held::HeldMessage;
use crate::channel::inbox::Inbox;
use crate::channel::log::Log;
use crate::channel::missing::Missing;
use crate::channel::outbox::Outbox;
use crate::channel::past::GapReports;
use crate::channel::pieces::PieceId;
use crate::channel::records::RecordWriter;
use crate::channel::repairs::Repairs;
use crate::channel::saved::{self, Key, Record, RestoreError, Saved, SavedEntry};
use crate::channel::settled::Settled;
use crate::channel::step::Steps;
use crate::channel::syncs::SyncSchedule;
use crate::channel::unopened::Unopened;
use crate::config::ConfigError;
use crate::time::Now;

/// The longest content, until the channel is joined to a client whose network has its own limit. It
/// fits nwaku's default of 150 KiB for a message, and leaves room for a cipher.
const DEFAULT_MAX_PIECE: usize = 128 << 10;

/// Making a channel.
impl Channel {
    /// A channel that keeps nothing across a restart. `seed` drives jitter and ids, and must differ
    /// between participants.
    pub fn new(config: Config, seed: u64, now: Now) -> Result<Self, ConfigError> {
        config.check()?;
        Ok(Self::start(config, seed, now, RecordWriter::default(), Saved::default()))
    }

    /// A channel with storage. `records` is all that [`Self::poll_save`] has put there, so nothing
    /// the first time. Those of the client and of other channels are passed over.
    pub fn restore(
        config: Config,
        seed: u64,
        now: Now,
        records: impl IntoIterator<Item = (Bytes, Bytes)>,
    ) -> Result<Self, RestoreError> {
        Self::restore_from(config, seed, now, records, true)
    }

    /// As [`Self::restore`]. Unless the records `are_durable`, storage is still writing some of them,
    /// and nothing that rests on them leaves before [`Self::handle_saved`].
    pub(crate) fn restore_from(
        config: Config,
        seed: u64,
        now: Now,
        records: impl IntoIterator<Item = (Bytes, Bytes)>,
        are_durable: bool,
    ) -> Result<Self, RestoreError> {
        config.check()?;
        let mut writer = RecordWriter::for_storage(&config);
        if !are_durable {
            writer.inherit_batch();
        }
        let saved = Saved::read(&config, records)?;
        Ok(Self::start(config, seed, now, writer, saved))
    }

    fn start(config: Config, seed: u64, now: Now, mut writer: RecordWriter, saved: Saved) -> Self {
        let mut rng = Rng::with_seed(seed);
        let known_id = saved.me.clone().or_else(|| config.participant.clone());
        let me = known_id.unwrap_or_else(|| random_participant(&mut rng, now));
        if saved.format < saved::VERSION {
            writer.put(Key::Header, || Record::header(&me, saved.forgotten_up_to));
        }
        let mut carried = Carried::default();
        carried.is_first_join = saved.me.is_none();
        carried.is_upgraded = saved.format == 1;
        let mut cx = Context {
            config,
            me,
            now,
            rng,
            records: writer,
            stats: Stats::default(),
            steps: Steps::default(),
            keys: None,
        };
        let mut channel = Self {
            schedule: SyncSchedule::new(&mut cx),
            cx,
            clock: 0,
            log: Log::default(),
            backlog: Backlog::default(),
            assemblies: Assemblies::default(),
            missing: Missing::default(),
            settled: Settled::default(),
            unopened: Unopened::default(),
            past: saved.past,
            gap_reports: GapReports::default(),
            inbox: Inbox::default(),
            outbox: Outbox::default(),
            ephemerals: VecDeque::new(),
            acks: Acks::default(),
            repairs: Repairs::default(),
            to_announce: BTreeSet::new(),
            sync: None,
            carried,
            is_connected: true,
            heard_at: None,
            is_draining: false,
            is_closed: false,
            max_piece: DEFAULT_MAX_PIECE,
        };
        channel.restore_saved(saved);
        channel.handle_timeout(now);
        channel
    }

    fn restore_saved(&mut self, mut saved: Saved) {
        let cx = &mut self.cx;
        self.log.forgotten_up_to = saved.forgotten_up_to;
        for SavedEntry { number, entry, is_head } in saved.entries {
            self.clock = self.clock.max(entry.clock.min(MAX_CLOCK));
            if entry.sender != cx.me {
                self.acks.remember(&entry.id);
            }
            self.log.insert_entry(cx, number, entry);
            if is_head {
                self.log.mark_as_head(number);
            }
        }
        for (number, held) in saved.bodies {
            self.log.insert_body(number, held);
        }
        for (number, item) in saved.unread {
            self.inbox.insert(number, item);
        }
        for (number, id, reason) in saved.settled {
            self.settled.insert(cx, number, id, reason);
        }
        for (number, send) in saved.sends {
            self.clock = self.clock.max(send.clock().unwrap_or(0).min(MAX_CLOCK));
            self.outbox.restore(cx, &mut self.log, number, send);
        }
        saved.waiting.sort_by_key(HeldMessage::order);
        for held in saved.waiting {
            self.cx.records.delete(Key::Waiting(held.id().clone()));
            self.acks.remember(held.id());
            let named_at = self.named_at(&held.message, None);
            self.admit(held, named_at);
        }
        for piece in saved.pieces {
            self.cx.records.delete(Key::Piece(piece.id().clone()));
            let named_at = self.named_at(&piece.message, None);
            if !self.has(&PieceId::of(piece.id()).message) {
                self.handle_piece(piece, named_at);
            }
        }
        self.log.trim(&mut self.cx);
        // The last acknowledgements may not have left before the process ended.
        self.acks.request_filter(&mut self.cx);
    }
}

/// The time is mixed in so that two runs with the same seed get different ids.
fn random_participant(rng: &mut Rng, now: Now) -> ParticipantId {
    let id = format!("{:016x}", rng.u64(..) ^ now.wall.as_nanos().cast_unsigned());
    id.parse().expect("16 bytes make an id")
}
