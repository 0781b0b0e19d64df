//! Follows all messages of `waku publish` that are under way, and takes on new ones.

use std::collections::HashSet;
use std::io;
use std::task::{Context, Poll};

use anyhow::{Context as _, ensure};
use futures::stream::{Fuse, FusedStream, LocalBoxStream, SelectAll, StreamExt};
use waku_adapter_smol::channel::Acknowledged;

use super::alone_warning::AloneWarning;
use super::report::{Report, Reports};
use crate::items::ItemLine;
use crate::output::Output;

/// Each participant's acknowledgement of each of our messages in a channel, however late.
pub(super) type Acknowledgements = LocalBoxStream<'static, Acknowledged>;

pub(super) struct Publisher {
    /// The reports of each message that has no outcome yet.
    under_way: SelectAll<Reports>,
    acknowledgements: Fuse<Acknowledgements>,
    /// The acknowledgements that a `confirmed` line has told of, and that are not printed again.
    /// Each is the id of the message and of the participant.
    confirmed: HashSet<(String, String)>,
    alone_warning: AloneWarning,
    /// How many messages have failed.
    failed: u64,
    /// Why the input ended early. It is reported once the messages before it have their outcomes.
    read_error: Option<io::Error>,
}

impl Publisher {
    /// `resumed` are the messages that an earlier run has left.
    pub(super) fn new(
        resumed: impl Iterator<Item = Reports>,
        acknowledgements: Acknowledgements,
    ) -> Self {
        Self {
            under_way: resumed.collect(),
            acknowledgements: acknowledgements.fuse(),
            confirmed: HashSet::new(),
            alone_warning: AloneWarning::NothingSent,
            failed: 0,
            read_error: None,
        }
    }

    /// Pushes reports to `output`, and takes new messages from `input`. It is ready when `output`
    /// should be flushed, and gives false once the input has ended and every message has its
    /// outcome.
    ///
    /// Reports are taken before input, so a stalled reader of the output also stops the input.
    pub(super) fn poll_gather(
        &mut self,
        cx: &mut Context<'_>,
        input: &mut (impl FusedStream<Item = io::Result<Reports>> + Unpin),
        output: &mut Output,
    ) -> Poll<bool> {
        self.alone_warning.watch(cx);
        let mut has_gathered = false;
        while !output.is_full() {
            if let Poll::Ready(Some(report)) = self.under_way.poll_next_unpin(cx) {
                self.note(&report);
                output.push(&report);
                has_gathered = true;
                continue;
            }
            if let Poll::Ready(Some(acknowledged)) = self.acknowledgements.poll_next_unpin(cx) {
                let ids = (acknowledged.id.to_string(), acknowledged.by.to_string());
                let was_told = self.confirmed.remove(&ids);
                if !was_told {
                    output.push(&ItemLine::Acknowledged(acknowledged));
                    has_gathered = true;
                }
                continue;
            }
            match input.poll_next_unpin(cx) {
                Poll::Ready(Some(Ok(reports))) => self.under_way.push(reports),
                Poll::Ready(Some(Err(error))) => self.read_error = Some(error),
                Poll::Ready(None) if self.under_way.is_empty() => return Poll::Ready(false),
                _ if has_gathered => break,
                _ => return Poll::Pending,
            }
        }
        Poll::Ready(true)
    }

    /// Fails if the input could not be read to its end, or if any message has failed.
    pub(super) fn finish(self) -> anyhow::Result<()> {
        if let Some(error) = self.read_error {
            return Err(error).context("cannot read standard input");
        }
        ensure!(self.failed == 0, "{} of the messages failed", self.failed);
        Ok(())
    }

    fn note(&mut self, report: &Report) {
        if report.is_failure() {
            self.failed += 1;
        }
        if let Some(ids) = report.acknowledgement() {
            self.confirmed.insert(ids);
        }
        self.alone_warning.note(report);
    }
}
