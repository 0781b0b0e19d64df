//! One short sync, for a background task.

use std::time::Duration;

use waku_machine::endpoint::SyncReport;

use super::Client;
use crate::error::WaitError;
use crate::shared::state::State;

impl<R> Client<R> {
    /// Connects, sends what is queued, fetches what the subscriptions and channels have missed, closes
    /// every connection and saves, all within `limit`. The report says whether anything is left. The
    /// client is then [paused](Self::pause), until [`Self::resume`] or the next sync.
    ///
    /// Subscribe and join first. The items wait in their handles, and can be read during the sync or
    /// after it. Fetching stops while a subscription is full, so read during the sync if more than
    /// its [capacity](waku_machine::Config::subscription_capacity) may have been missed. A
    /// [metered](Self::set_metered) client only sends.
    ///
    /// The sync begins with this call, and goes on if the future is dropped. A call of `pause` or
    /// `resume` ends it early. It fails if the client has shut down, or if storage has not written
    /// the last batch within `limit`.
    pub fn short_sync(
        &self,
        limit: Duration,
    ) -> impl Future<Output = Result<SyncReport, WaitError>> + Send + use<R> {
        self.shared.update(|state, now| {
            state.sync_report = None;
            state.endpoint.short_sync(now, limit);
        });
        let shared = self.shared.clone();
        self.shared.within(limit, async move {
            let check = |state: &State| {
                if state.is_closed {
                    Some(Err(WaitError::Closed))
                } else {
                    state.sync_report.map(Ok)
                }
            };
            let report = shared.wait(check).await?;
            shared.saved().await?;
            Ok(report)
        })
    }
}
