//! What `waku sim --seed` tells: the scenario, and what came of it.

use std::fmt::{self, Display};

use serde::Serialize;
use waku_sim::machine::{Item, Outcome};
use waku_sim::{ClientId, Scenario, Seed, World};

#[derive(Serialize)]
pub(super) struct OneSeed {
    /// The nodes, the clients, the faults and the calls, one a line.
    scenario: Vec<String>,
    clients: Vec<ClientResult>,
    /// The promise that was broken, if one was. The `violation` line has the details.
    #[serde(skip)]
    broken: Option<String>,
}

/// What one client told its application. The copies of a channel's messages count too.
#[derive(Default, Serialize)]
struct ClientResult {
    name: String,
    confirmed: usize,
    accepted: usize,
    failed: usize,
    delivered: usize,
    /// How many of the delivered messages came from a Store.
    recovered: usize,
    gaps: usize,
}

impl OneSeed {
    pub(super) fn run(seed: Seed) -> Self {
        let scenario = Scenario::random(seed);
        let run = scenario.run();
        let world = run.world();
        Self {
            scenario: scenario.outline().lines().map(Into::into).collect(),
            clients: world.client_ids().map(|client| ClientResult::of(world, client)).collect(),
            broken: run.violation().map(|violation| violation.promise.to_string()),
        }
    }
}

impl ClientResult {
    fn of(world: &World, client: ClientId) -> Self {
        let gaps = world.gaps(client).len();
        let mut result = Self { name: client.to_string(), gaps, ..Self::default() };
        for (_, outcome) in world.outcomes(client) {
            match outcome {
                Outcome::Confirmed { .. } => result.confirmed += 1,
                Outcome::Failed(_) => result.failed += 1,
                _ => result.accepted += 1,
            }
        }
        for (_, item) in world.items(client) {
            if let Item::Message(message) = item {
                result.delivered += 1;
                result.recovered += usize::from(message.is_recovered());
            }
        }
        result
    }
}

impl Display for OneSeed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Scenario")?;
        for line in &self.scenario {
            writeln!(f, "  {line}")?;
        }
        writeln!(f, "\nResult")?;
        for client in &self.clients {
            let ClientResult { name, confirmed, accepted, failed, delivered, recovered, gaps } =
                client;
            write!(f, "  {name}: {confirmed} confirmed, {accepted} accepted, {failed} failed; ")?;
            writeln!(f, "{delivered} delivered, {recovered} of them from a Store; {gaps} gaps")?;
        }
        match &self.broken {
            Some(promise) => writeln!(f, "  The run broke the promise that {promise}."),
            None => writeln!(f, "  Every promise was kept."),
        }
    }
}
