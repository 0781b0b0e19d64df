//! A table with one value for each service that has a pool.

use core::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use crate::peer_info::Service;

/// One value for each of [`Service::ALL`]. There is none for Relay, so indexing by that panics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct PerService<T> {
    /// In the order in which [`Service`] declares its variants.
    values: [T; Service::ALL.len()],
}

impl<T> PerService<T> {
    pub(super) fn from_fn(value: impl FnMut(Service) -> T) -> Self {
        Self { values: Service::ALL.map(value) }
    }

    /// Returns `None` for Relay.
    pub(super) fn get(&self, service: Service) -> Option<&T> {
        self.values.get(service as usize)
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &T> {
        self.values.iter()
    }
}

impl<T> Index<Service> for PerService<T> {
    type Output = T;

    fn index(&self, service: Service) -> &T {
        &self.values[service as usize]
    }
}

impl<T> IndexMut<Service> for PerService<T> {
    fn index_mut(&mut self, service: Service) -> &mut T {
        &mut self.values[service as usize]
    }
}
