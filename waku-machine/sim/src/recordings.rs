//! Joins the recordings of several clients, and the files of one, on one axis of time.

mod clock;

use std::time::Duration;

use waku_machine::proto::Timestamp;
use waku_machine::record::{Call, Entry, Output, RecordError, Recording};

use self::clock::RecordedClock;
use crate::names::ClientId;
use crate::tap::{Seen, Sniffer};

/// The recordings of one or more clients, to be [explained](Self::explain) or
/// [drawn](Self::timeline) together.
///
/// Times count from the start of the earliest recording. The clients are aligned by their wall
/// clocks, so those must agree. Nothing is replayed, so a recording can be of any version that
/// this one can read.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Recordings {
    clients: Vec<RecordedClient>,
    /// The wall time from which times count, if that is not the start of the earliest recording.
    origin: Option<Timestamp>,
}

/// One run of one client. Its place in the list is its [`ClientId`].
#[derive(Clone, Debug)]
struct RecordedClient {
    name: String,
    /// There is at least one, and they are in order of time.
    files: Vec<Recording>,
}

/// One entry of a client's recording, or the end of its last file.
pub(crate) struct Moment<'a> {
    pub(crate) client: ClientId,
    /// The time since the origin. It never goes back for one client.
    pub(crate) at: Duration,
    /// If the client did not run for a while before this moment, the last time at which it did.
    pub(crate) asleep_since: Option<Duration>,
    /// The wall clock has just been set back, so it is or has been wrong.
    pub(crate) is_clock_set_back: bool,
    /// It is `None` at the end.
    pub(crate) entry: Option<&'a Entry>,
    /// The traffic that the entry completes. At the end, these are the requests that are still open.
    pub(crate) seen: &'a [Seen],
    pub(crate) sniffer: &'a Sniffer,
}

impl Recordings {
    /// No recording yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the recording of a client, which is called `name` in explanations and pictures.
    ///
    /// Give all files of one client the same name, and add them from the oldest to the newest. One
    /// that starts with a snapshot then continues the one before, and any other is a new run.
    pub fn with(mut self, name: impl Into<String>, recording: Recording) -> Self {
        let name = name.into();
        let is_continued = |client: &&mut RecordedClient| {
            let is_earlier =
                |file: &Recording| file.start().monotonic() <= recording.start().monotonic();
            recording.has_snapshot() && client.files.last().is_some_and(is_earlier)
        };
        match self.clients.iter_mut().rfind(|client| client.name == name).filter(is_continued) {
            Some(client) => client.files.push(recording),
            None => self.clients.push(RecordedClient { name, files: vec![recording] }),
        }
        self
    }

    pub(crate) fn counted_from(self, origin: Timestamp) -> Self {
        Self { origin: Some(origin), ..self }
    }

    /// The name of each client, in the order of their ids.
    pub(crate) fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.clients.iter().map(|client| client.name.as_str())
    }

    pub(crate) fn first_file(&self, client: ClientId) -> &Recording {
        &self.clients[client.0].files[0]
    }

    /// The run of the same client before this one, if that was recorded too.
    pub(crate) fn previous_run(&self, client: ClientId) -> Option<ClientId> {
        let name = &self.clients[client.0].name;
        self.clients[..client.0].iter().rposition(|it| it.name == *name).map(ClientId)
    }

    /// When the client's first file starts.
    pub(crate) fn start(&self, client: ClientId) -> Duration {
        let start_of = |client: &RecordedClient| client.files[0].start().wall();
        let origin = self.origin.or(self.clients.iter().map(start_of).min()).unwrap_or_default();
        start_of(&self.clients[client.0]).since(origin)
    }

    /// Reads each client's entries in order, one client after the other.
    pub(crate) fn read(&self, mut visit: impl FnMut(&Moment)) -> Result<(), RecordError> {
        (0..self.clients.len()).try_for_each(|index| self.read_client(ClientId(index), &mut visit))
    }

    fn read_client(
        &self,
        client: ClientId,
        visit: &mut impl FnMut(&Moment),
    ) -> Result<(), RecordError> {
        let files = &self.clients[client.0].files;
        let mut clock = RecordedClock::new(files[0].start(), self.start(client));
        let mut sniffer = Sniffer::default();
        for file in files {
            clock.begin_file();
            for (connection, peer) in file.connections() {
                sniffer.inherit(connection, peer);
            }
            for entry in file.entries() {
                let entry = entry?;
                let is_clock_set_back = clock.is_set_back(entry.now);
                let asleep_since = clock.advance(&entry);
                let at = clock.at();
                if let Call::Handle(event) = &entry.call {
                    sniffer.inherit_stream_of_event(event);
                    sniffer.event(event);
                }
                if let Some(Output::Command(command)) = &entry.output {
                    sniffer.inherit_stream_of_command(command);
                    sniffer.command(at, command);
                }
                let entry = Some(&entry);
                let seen = &sniffer.seen;
                visit(&Moment {
                    client,
                    at,
                    asleep_since,
                    is_clock_set_back,
                    entry,
                    seen,
                    sniffer: &sniffer,
                });
                sniffer.seen.clear();
            }
        }
        sniffer.exit();
        let at = clock.at();
        let seen = &sniffer.seen;
        visit(&Moment {
            client,
            at,
            asleep_since: None,
            is_clock_set_back: false,
            entry: None,
            seen,
            sniffer: &sniffer,
        });
        Ok(())
    }
}

impl From<Recording> for Recordings {
    /// The one recording, whose client is called "client".
    fn from(recording: Recording) -> Self {
        Self::new().with("client", recording)
    }
}
