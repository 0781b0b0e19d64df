//! Sleeps on `setTimeout`.

use std::time::Duration;

use gloo_timers::future::TimeoutFuture;
use js_sys::{Promise, Reflect};
use wasm_bindgen::JsValue;
use wasm_bindgen_futures::JsFuture;
use web_sys::MessageChannel;
use web_time::Instant;

/// `setTimeout` fires at once if it is given over 2^31 ms, which is 24 days.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// Dropping the future clears its timer, so that Node can exit.
pub(crate) async fn sleep_until(deadline: Instant) {
    loop {
        let rest = deadline.saturating_duration_since(Instant::now()).min(LONGEST_TIMEOUT);
        if rest.is_zero() {
            return;
        }
        TimeoutFuture::new(rest.as_micros().div_ceil(1000) as u32).await;
        if is_page_hidden() {
            leave_the_timer_task().await;
        }
    }
}

/// This is false in a worker and in Node, which have no document.
fn is_page_hidden() -> bool {
    let document = Reflect::get(&js_sys::global(), &"document".into()).unwrap_or_default();
    Reflect::get(&document, &"hidden".into()).is_ok_and(|hidden| hidden.is_truthy())
}

/// Goes on in the task of a message.
///
/// In a hidden page, Chromium runs a timer that descends from a few other timers only once a
/// minute, and any other once a second. While nothing arrives, as in an outage, the client's timers
/// form such a chain. It would redial late, and take each missed deadline for a sleep of the device.
async fn leave_the_timer_task() {
    let Ok(channel) = MessageChannel::new() else { return };
    let arrival = Promise::new(&mut |resolve, _| channel.port1().set_onmessage(Some(&resolve)));
    if channel.port2().post_message(&JsValue::NULL).is_ok() {
        let _never_rejected = JsFuture::from(arrival).await;
    }
    channel.port1().close();
}
