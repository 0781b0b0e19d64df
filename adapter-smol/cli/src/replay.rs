//! `waku replay`.

use std::fmt::{self, Display};
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, ensure};
use serde::Serialize;
use waku_adapter_smol::Bytes;
use waku_sim::Timeline;
use waku_sim::machine::record::{Divergence, Recording, Source};
use waku_sim::machine::{Instant, Now};

use crate::files::{Input, refuse_to_replace};
use crate::output::{Escaped, Output};

/// How much of a call is printed. One call can hold a whole page of messages.
const MAX_TEXT_CHARS: usize = 500;
/// How much of the file is read at a time.
const PIECE_LEN: u64 = 256 << 10;

/// Run a recording through a fresh client, and check that it does the same
#[derive(clap::Args)]
pub(crate) struct Replay {
    /// What --record has written, or one file in --record-dir
    file: PathBuf,
    /// Draw what the recorded client saw
    #[arg(long, value_name = "FILE.svg")]
    timeline: Option<PathBuf>,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum Line {
    Divergence { at_s: f64, call: String, recorded: String, replayed: String },
    Summary { events: u64, identical: bool, truncated: bool, recorded_by: String },
}

impl Replay {
    pub(crate) async fn run(self, output: &mut Output) -> anyhow::Result<()> {
        let unusable = || format!("cannot replay {:?}", self.file);
        let unopened = || format!("{}, which should be a file from --record", unusable());
        let recording = open(&self.file).with_context(unopened)?;
        if let Some(path) = &self.timeline {
            let input = Input::of("the recording", Some(&self.file));
            refuse_to_replace("--timeline", path, input.as_slice())?;
            let svg = Timeline::of(&recording).with_context(unusable)?.to_svg();
            fs::write(path, svg).with_context(|| format!("cannot write {path:?}"))?;
        }
        let replay = recording.replay().with_context(unusable)?;
        if let Some(divergence) = &replay.divergence {
            output.push(&Line::divergence(divergence, recording.start()));
        }
        let events = replay.events;
        let identical = replay.divergence.is_none();
        let truncated = recording.is_truncated();
        let recorded_by = recording.version().into();
        output.print(&Line::Summary { events, identical, truncated, recorded_by }).await?;
        ensure!(identical, "the replay differs from the recording after {events} events");
        Ok(())
    }
}

/// A pipe can be read only once, so what comes from one is held in memory.
pub(crate) fn open(path: &Path) -> anyhow::Result<Recording> {
    ensure!(!path.is_dir(), "it is a directory: name one of the recordings in it");
    let mut file = File::open(path)?;
    if file.metadata()?.is_file() {
        return Ok(Recording::open_source(RecordingFile(Mutex::new(file)))?);
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(Recording::open(bytes)?)
}

#[derive(Debug)]
struct RecordingFile(Mutex<File>);

impl Source for RecordingFile {
    fn read_at(&self, offset: u64) -> Result<Bytes, String> {
        let mut file = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut piece = Vec::with_capacity(PIECE_LEN as usize);
        let mut read = || -> io::Result<usize> {
            file.seek(SeekFrom::Start(offset))?;
            file.by_ref().take(PIECE_LEN).read_to_end(&mut piece)
        };
        read().map_err(|error| error.to_string())?;
        Ok(piece.into())
    }
}

impl Line {
    fn divergence(divergence: &Divergence, start: Now) -> Self {
        let Divergence { recorded, output, deadline, .. } = divergence;
        let seconds = |at: Instant| at.since(start.monotonic()).as_secs_f64();
        let short = |text: String| text.chars().take(MAX_TEXT_CHARS).collect();
        let result = |output, deadline: Option<Instant>| {
            short(format!("deadline {:?} s, output {output:?}", deadline.map(seconds)))
        };
        Self::Divergence {
            at_s: seconds(recorded.now.monotonic()),
            call: short(format!("{:?}", recorded.call)),
            recorded: result(&recorded.output, recorded.deadline),
            replayed: result(output, *deadline),
        }
    }
}

impl Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Divergence { at_s, call, recorded, replayed } => {
                writeln!(f, "at {at_s:.3} s: {}", Escaped(call))?;
                write!(f, "  recorded: {}\n  replayed: {}", Escaped(recorded), Escaped(replayed))
            }
            Self::Summary { events, truncated, recorded_by, identical } => {
                write!(f, "{events} events replayed identically")?;
                if !identical {
                    write!(f, " before that; version {} made the recording", Escaped(recorded_by))?;
                } else if *truncated {
                    write!(f, "; the file is cut off after them")?;
                }
                Ok(())
            }
        }
    }
}
