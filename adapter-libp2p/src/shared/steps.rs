//! What has become of one send so far, for whoever waits for it.

use std::task::{Context, Poll, Waker};

pub(crate) struct Steps<P> {
    taken: Vec<P>,
    waker: Option<Waker>,
}

impl<P> Steps<P> {
    pub(crate) fn push(&mut self, step: P) {
        self.taken.push(step);
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    /// Ready once `find` has an answer.
    pub(crate) fn poll<T>(
        &mut self,
        cx: &Context<'_>,
        find: impl Fn(&[P]) -> Option<T>,
    ) -> Poll<T> {
        let found = find(&self.taken);
        self.waker = found.is_none().then(|| cx.waker().clone());
        found.map_or(Poll::Pending, Poll::Ready)
    }
}

impl<P> Default for Steps<P> {
    fn default() -> Self {
        Self { taken: Vec::new(), waker: None }
    }
}
