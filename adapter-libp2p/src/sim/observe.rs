//! Keeps what a simulated client tells its application, so that the world can answer for it.

use waku_machine::{Item, Notification};
use waku_sim::program::Output;

use crate::shared::state::State;

impl State {
    pub(crate) fn observe_notification(&mut self, notification: &Notification) {
        if let Some(observed) = &mut self.observed
            && !matches!(notification, Notification::Readable(_) | Notification::HistoryReadable(_))
        {
            observed.push(Output::Notification(notification.clone()));
        }
    }

    pub(crate) fn observe_item(&mut self, item: Option<&Item>) {
        if let Some(observed) = &mut self.observed {
            observed.extend(item.cloned().map(Output::Item));
        }
    }
}
