//! Lets JavaScript use a handle while it waits for that handle's next item.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use js_sys::Promise;
use wasm_bindgen::JsValue;
use wasm_bindgen_futures::future_to_promise;

use super::error::{Result, WakuError, error};
use super::object::Object;

/// One of the adapter's handles that yields items, shared with the promise of its next item.
pub(super) struct Reader<T>(Rc<RefCell<State<T>>>);

struct State<T> {
    /// `None` once it has been closed.
    handle: Option<T>,
    /// The task of the latest promise.
    waiting: Option<Waker>,
}

impl<T: 'static> Reader<T> {
    pub(super) fn new(handle: T) -> Self {
        Self(Rc::new(RefCell::new(State { handle: Some(handle), waiting: None })))
    }

    /// Promises the next item that `convert` does not pass over, or `undefined` at the end. The
    /// caller must not ask again before that.
    pub(super) fn next<Item: 'static>(
        &self,
        poll: fn(&mut T, &mut Context<'_>) -> Poll<Option<Item>>,
        convert: fn(&Item) -> Option<Object>,
    ) -> Promise {
        let state = self.0.clone();
        future_to_promise(poll_fn(move |cx| {
            let State { handle, waiting } = &mut *state.borrow_mut();
            *waiting = Some(cx.waker().clone());
            if let Some(handle) = handle {
                while let Some(item) = ready!(poll(handle, cx)) {
                    if let Some(object) = convert(&item) {
                        return Poll::Ready(Ok(object.into()));
                    }
                }
            }
            Poll::Ready(Ok(JsValue::UNDEFINED))
        }))
    }

    /// Calls the handle, or fails if it has been closed.
    pub(super) fn with<R>(&self, call: impl FnOnce(&mut T) -> R) -> Result<R> {
        let mut state = self.0.borrow_mut();
        state.handle.as_mut().map(call).ok_or_else(|| error("closed", "it has been closed"))
    }

    /// Takes the handle away, which ends the items.
    pub(super) fn close(&self) -> Option<T> {
        let mut state = self.0.borrow_mut();
        if let Some(waiting) = state.waiting.take() {
            waiting.wake();
        }
        state.handle.take()
    }
}

/// Promises the result of a call that waits.
pub(super) fn promise<T: Into<JsValue>, E: Into<WakuError>>(
    call: impl Future<Output = std::result::Result<T, E>> + 'static,
) -> Promise {
    future_to_promise(async { call.await.map(Into::into).map_err(|cause| cause.into().into()) })
}

/// As [`promise`], for a call that gives no value.
pub(super) fn completion<E: Into<WakuError>>(
    call: impl Future<Output = std::result::Result<(), E>> + 'static,
) -> Promise {
    promise(async { call.await.map(|()| JsValue::UNDEFINED) })
}
