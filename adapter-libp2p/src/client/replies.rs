//! Shares one subscription between the requests that are in flight, without a task of its own.
//!
//! Whichever request is polled reads the subscription, and leaves a copy of each item for all the
//! others. The subscription is given a waker that wakes every request, so none of them depends on
//! another being polled.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker, ready};

use futures::{Stream, StreamExt};
use waku_machine::{Item, Received};

use self::sealed::Source;
use super::{Decrypted, Decrypting, Subscription};

/// A stream that a [`Requester`](super::Requester) can read replies from: a [`Subscription`], or
/// one that is read through a cipher.
pub trait Replies: Source {}

impl Replies for Subscription {}
impl Replies for Decrypting<Subscription> {}

mod sealed {
    use super::{Received, Stream, Subscription};

    pub trait Source: Stream<Item: Clone + Send + 'static> + Unpin + Send {
        fn subscription_mut(&mut self) -> &mut Subscription;

        fn take_ready(&mut self) -> Option<Self::Item>;

        /// The message in `item`, unless that is a gap.
        fn message_of(item: &Self::Item) -> Option<&Received>;
    }
}

impl Source for Subscription {
    fn subscription_mut(&mut self) -> &mut Subscription {
        self
    }

    fn take_ready(&mut self) -> Option<Item> {
        self.next_ready()
    }

    fn message_of(item: &Item) -> Option<&Received> {
        if let Item::Message(message) = item { Some(message) } else { None }
    }
}

impl Source for Decrypting<Subscription> {
    fn subscription_mut(&mut self) -> &mut Subscription {
        self.get_mut()
    }

    fn take_ready(&mut self) -> Option<Decrypted> {
        self.next_ready()
    }

    fn message_of(item: &Decrypted) -> Option<&Received> {
        if let Decrypted::Message(message, _) = item { Some(message) } else { None }
    }
}

/// The subscription, and the requests that listen to it.
pub(super) struct SharedReplies<S: Replies> {
    /// This stays locked from reading an item until it is in every queue, so that a listener which
    /// is added in between cannot get an item from before its time.
    source: Mutex<S>,
    queues: Arc<Queues<S::Item>>,
}

/// The queue of each listener, by its number. As a waker, it wakes all of them.
struct Queues<T>(Mutex<BTreeMap<u64, Queue<T>>>);

/// The items that one listener has yet to look at.
struct Queue<T> {
    items: VecDeque<T>,
    waker: Option<Waker>,
}

/// One request's view of the items that have arrived since it began to listen.
pub(super) struct Listener<'a, S: Replies> {
    replies: &'a SharedReplies<S>,
    number: u64,
}

impl<S: Replies> SharedReplies<S> {
    pub(super) fn new(source: S) -> Self {
        Self { source: Mutex::new(source), queues: Arc::new(Queues(Mutex::default())) }
    }

    /// Empties the subscription, whose items are only for the earlier listeners, and adds a new
    /// listener.
    pub(super) fn listen(&self) -> Listener<'_, S> {
        let mut source = lock(&self.source);
        let is_alone = lock(&self.queues.0).is_empty();
        if is_alone {
            // Nobody wants these items, so they are not decrypted.
            while source.subscription_mut().next_ready().is_some() {}
        } else {
            while let Some(item) = source.take_ready() {
                self.queues.push(&item);
            }
        }

        let mut queues = lock(&self.queues.0);
        let number = queues.last_key_value().map_or(0, |(last, _)| last + 1);
        queues.insert(number, Queue { items: VecDeque::new(), waker: None });
        drop(queues);
        drop(source);
        self.queues.wake_by_ref();
        Listener { replies: self, number }
    }

    /// Reads one item into every queue. Gives false if the subscription has ended.
    fn poll_read(&self) -> Poll<bool> {
        let wake_all = Waker::from(self.queues.clone());
        let mut source = lock(&self.source);
        let Some(item) = ready!(source.poll_next_unpin(&mut Context::from_waker(&wake_all))) else {
            return Poll::Ready(false);
        };
        self.queues.push(&item);
        drop(source);
        wake_all.wake();
        Poll::Ready(true)
    }
}

impl<S: Replies> Listener<'_, S> {
    /// The next item, or `None` once the client has shut down.
    pub(super) fn poll_next(&self, cx: &Context<'_>) -> Poll<Option<S::Item>> {
        let mut has_ended = false;
        loop {
            if let Some(item) = self.pop_or_register(cx.waker()) {
                return Poll::Ready(Some(item));
            }
            if has_ended {
                return Poll::Ready(None);
            }
            // Another listener may read the last item just before the end, so the queue is looked
            // at once more.
            has_ended = !ready!(self.replies.poll_read());
        }
    }

    /// The message in `item`, unless that is a gap.
    pub(super) fn message_of(item: &S::Item) -> Option<&Received> {
        S::message_of(item)
    }

    fn pop_or_register(&self, waker: &Waker) -> Option<S::Item> {
        let mut waker = Some(waker.clone());
        let mut queues = lock(&self.replies.queues.0);
        let queue = queues.get_mut(&self.number).expect("a listener has its queue until its end");
        let item = queue.items.pop_front();
        if item.is_none() {
            // The waker that this replaces is dropped after the lock is released.
            std::mem::swap(&mut queue.waker, &mut waker);
        }
        item
    }
}

impl<S: Replies> Drop for Listener<'_, S> {
    fn drop(&mut self) {
        let _queue_to_drop_outside_the_lock = lock(&self.replies.queues.0).remove(&self.number);
    }
}

impl<T: Clone> Queues<T> {
    fn push(&self, item: &T) {
        for queue in lock(&self.0).values_mut() {
            queue.items.push_back(item.clone());
        }
    }
}

impl<T> Wake for Queues<T> {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let wakers: Vec<_> =
            lock(&self.0).values_mut().filter_map(|queue| queue.waker.take()).collect();
        for waker in wakers {
            waker.wake();
        }
    }
}

/// A cipher that panics in one request must not end all the others.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
