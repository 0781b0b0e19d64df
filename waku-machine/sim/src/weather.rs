//! When, and for whom, something was wrong. The oracle demands less of a client for such times.

use std::time::Duration;

use waku_machine::Service;

use crate::fault::Fault;
use crate::names::{ClientId, NodeId};

/// How long a client has to get over a fault that lasted no time. A node that has forgotten a
/// subscription is found out by the next Filter ping, which comes within 32 s.
const SHORTEST_RECOVERY: Duration = Duration::from_secs(40);
/// How long a client has to find and use a node that works, whatever went before.
pub(crate) const LONGEST_RECOVERY: Duration = Duration::from_secs(150);
/// A peer on another cluster is not to be redialled in a loop, so it may be left alone for long.
const ESTRANGEMENT: Duration = Duration::from_secs(6 * 3600);
/// A node that keeps evicting a client is to be left alone for minutes.
const EVICTION_BACKOFF: Duration = Duration::from_secs(300);

/// A time in which a client, a node or the link between them was not sound.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Spell {
    /// `None` if it concerns every client.
    client: Option<ClientId>,
    /// `None` if it concerns every node.
    node: Option<NodeId>,
    pub(crate) from: Duration,
    /// [`Duration::MAX`] while it lasts.
    pub(crate) to: Duration,
    /// `None` for a node's own limits, the harm of a dead subscription, and an application's hint.
    pub(crate) fault: Option<Fault>,
    /// A large message was on its way up, which makes a dead connection look like a slow one.
    is_hard_to_notice: bool,
    /// The node has closed connections in good order before, which is all that a client sees of an
    /// eviction.
    is_repeated_close: bool,
}

impl Spell {
    fn new(client: Option<ClientId>, node: Option<NodeId>, from: Duration, to: Duration) -> Self {
        Self {
            client,
            node,
            from,
            to,
            fault: None,
            is_hard_to_notice: false,
            is_repeated_close: false,
        }
    }

    /// Until when it excuses a client.
    pub(crate) fn excuses_until(&self) -> Duration {
        self.to.saturating_add(match self.fault {
            Some(Fault::WrongCluster(_)) => ESTRANGEMENT,
            Some(Fault::CrowdedAddress(..)) => EVICTION_BACKOFF,
            _ if self.is_repeated_close => EVICTION_BACKOFF,
            _ => Duration::ZERO,
        })
    }

    /// By when a client must have got over it. Backoffs grow while a fault lasts, so a long one
    /// takes longer to get over.
    pub(crate) fn recovered_by(&self) -> Duration {
        let recovery = if self.is_hard_to_notice {
            LONGEST_RECOVERY
        } else {
            SHORTEST_RECOVERY.saturating_add(self.to - self.from)
        };
        self.excuses_until().saturating_add(recovery.min(LONGEST_RECOVERY))
    }

    /// Whether it can keep `service` from working. `None` stands for any service.
    pub(crate) fn harms(&self, service: Option<Service>) -> bool {
        match (self.fault.and_then(Fault::service), service) {
            (Some(harmed), Some(service)) => harmed == service,
            // Pushes come whatever the subscriber's clock says.
            (None, Some(Service::Filter)) => !self.is_a_wrong_clock(),
            _ => true,
        }
    }

    pub(crate) fn concerns(&self, client: ClientId) -> bool {
        self.client.is_none_or(|other| other == client)
    }

    pub(crate) fn concerns_everyone(&self) -> bool {
        self.client.is_none()
    }

    /// Whether it stands for a node's answers of 429 to one client.
    pub(crate) fn is_a_rate_limit(&self) -> bool {
        self.fault.is_none() && self.client.is_some() && self.node.is_some()
    }

    pub(crate) fn is_a_wrong_clock(&self) -> bool {
        matches!(self.fault, Some(Fault::ClockAhead(..) | Fault::ClockBehind(..)))
    }

    /// Whether no node had a part in it.
    pub(crate) fn is_the_clients_own(&self) -> bool {
        self.node.is_none()
    }

    /// Faults that a client must shrug off excuse nothing.
    fn excuses(&self) -> bool {
        use Fault::*;
        !matches!(
            self.fault,
            Some(
                SplitBytes(_)
                    | OldMetadata(_)
                    | PushesTwice(_)
                    | SlowConsumer(_)
                    | SlowDisk(_)
                    | Metered(_)
            )
        )
    }
}

#[derive(Debug, Default)]
pub(crate) struct Weather {
    /// In order of their start.
    spells: Vec<Spell>,
}

impl Weather {
    pub(crate) fn begin(&mut self, now: Duration, fault: Fault) {
        let ((client, node), fault_end) = (fault.scope(), fault.happens_once().then_some(now));
        let to = fault_end.unwrap_or(Duration::MAX);
        let is_repeated_close = matches!(fault, Fault::ClosesConnections(_))
            && self.spells.iter().any(|spell| spell.fault == Some(fault));
        let spell = Spell::new(client, node, now, to);
        self.spells.push(Spell { fault: Some(fault), is_repeated_close, ..spell });
    }

    pub(crate) fn end(&mut self, now: Duration, fault: Fault) {
        let mut spells = self.spells.iter_mut();
        if let Some(spell) = spells.find(|s| s.fault == Some(fault) && s.to == Duration::MAX) {
            spell.to = now;
        }
    }

    /// Notes a bad time that no fault stands for.
    pub(crate) fn note(
        &mut self,
        client: Option<ClientId>,
        node: Option<NodeId>,
        from: Duration,
        to: Duration,
    ) {
        let mut spells = self.spells.iter_mut().rev();
        match spells.find(|s| (s.client, s.node, s.fault) == (client, node, None)) {
            Some(last) if from <= last.to => last.to = to.max(last.to),
            _ => {
                let place = self.spells.partition_point(|spell| spell.from <= from);
                self.spells.insert(place, Spell::new(client, node, from, to));
            }
        }
    }

    /// Notes that `client` has written a large request to `node`.
    pub(crate) fn note_upload(&mut self, now: Duration, client: ClientId, node: NodeId) {
        for spell in &mut self.spells {
            let is_silent = matches!(
                spell.fault,
                Some(
                    Fault::SilentBreak(_)
                        | Fault::BlackHole(_)
                        | Fault::Unreachable(..)
                        | Fault::Hang(_)
                )
            );
            let is_between = spell.concerns(client) && spell.node.is_none_or(|it| it == node);
            spell.is_hard_to_notice |= is_silent && is_between && now <= spell.recovered_by();
        }
    }

    pub(crate) fn spells(&self) -> &[Spell] {
        &self.spells
    }

    /// The longest stretch from `from` to `to` in which all was well between the two.
    pub(crate) fn longest_calm(
        &self,
        (client, node): (ClientId, NodeId),
        from: Duration,
        to: Duration,
    ) -> Duration {
        let (mut calm_since, mut longest) = (from, Duration::ZERO);
        for spell in self.between(client, node).filter(|spell| spell.from <= to) {
            longest = longest.max(spell.from.saturating_sub(calm_since));
            calm_since = calm_since.max(spell.excuses_until());
        }
        longest.max(to.saturating_sub(calm_since))
    }

    /// When anything was last wrong.
    pub(crate) fn calm_since(&self) -> Duration {
        self.spells.iter().map(|spell| spell.to).max().unwrap_or_default()
    }

    /// The spells in which the client may have had no good answer from the node. A hole in a Store,
    /// a wrong clock and a wait for a dead subscriber leave no trace in its answers.
    pub(crate) fn troubles(
        &self,
        (client, node): (ClientId, NodeId),
    ) -> impl Iterator<Item = &Spell> {
        self.between(client, node).filter(|spell| match spell.fault {
            Some(fault) => !matches!(fault, Fault::StoreHole(_)) && !spell.is_a_wrong_clock(),
            None => !spell.concerns_everyone(),
        })
    }

    /// The spells that may excuse what the client does with the node.
    pub(crate) fn between(&self, client: ClientId, node: NodeId) -> impl Iterator<Item = &Spell> {
        self.spells.iter().filter(move |spell| {
            spell.concerns(client)
                && spell.node.is_none_or(|other| other == node)
                && spell.excuses()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ALICE, BOB, secs};

    #[test]
    fn calm_is_what_no_spell_of_the_pair_covers() {
        let mut weather = Weather::default();
        weather.begin(secs(10), Fault::BlackHole(ALICE));
        weather.begin(secs(15), Fault::ClosesConnections(NodeId(1)));
        weather.end(secs(20), Fault::BlackHole(ALICE));
        weather.begin(secs(50), Fault::Crash(NodeId(0)));

        assert_eq!(weather.longest_calm((ALICE, NodeId(0)), secs(0), secs(100)), secs(30));
        assert_eq!(weather.longest_calm((BOB, NodeId(1)), secs(0), secs(100)), secs(85));
    }

    #[test]
    fn long_fault_takes_longer_to_get_over_and_one_service_does_not_excuse_another() {
        let mut weather = Weather::default();
        let fault = Fault::Stalls(NodeId(0), Service::Store);
        for (from, to) in [(0, 5), (100, 400)] {
            weather.begin(secs(from), fault);
            weather.end(secs(to), fault);
        }
        let [short, long] = weather.spells() else { panic!("there are not two spells") };

        assert_eq!((short.recovered_by(), long.recovered_by()), (secs(50), secs(550)));
        assert!(short.harms(Some(Service::Store)) && !short.harms(Some(Service::Filter)));
    }
}
