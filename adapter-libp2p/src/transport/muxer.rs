//! Prepares a muxer for a swarm of our own.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use libp2p_core::muxing::{StreamMuxer, StreamMuxerBox, StreamMuxerEvent, StreamMuxerExt};

/// Boxes `muxer` so that it closes without waiting, and so that its errors keep their types.
///
/// A swarm keeps a connection until its muxer has written its closing frame, which on a dead link
/// with a full socket never happens. The error is converted to an `io::Error`, because only then
/// can yamux's own error be found inside it, which tells whether the peer closed in good order.
pub(super) fn for_swarm<M>(muxer: M) -> StreamMuxerBox
where
    M: StreamMuxer<Substream: Send, Error: Into<io::Error>> + Send + Unpin + 'static,
{
    StreamMuxerBox::new(QuickClose(muxer))
}

struct QuickClose<M>(M);

impl<M: StreamMuxer<Error: Into<io::Error>> + Unpin> StreamMuxer for QuickClose<M> {
    type Substream = M::Substream;
    type Error = io::Error;

    fn poll_inbound(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<M::Substream>> {
        self.0.poll_inbound_unpin(cx).map_err(Into::into)
    }

    fn poll_outbound(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<M::Substream>> {
        self.0.poll_outbound_unpin(cx).map_err(Into::into)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let _sent_or_stuck = self.0.poll_close_unpin(cx);
        Poll::Ready(Ok(()))
    }

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<StreamMuxerEvent>> {
        self.0.poll_unpin(cx).map_err(Into::into)
    }
}
