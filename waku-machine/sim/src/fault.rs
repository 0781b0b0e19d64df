//! Everything that can be made to go wrong in a world.

mod active;

use std::fmt;
use std::time::Duration;

use waku_machine::Service;

pub(crate) use self::active::Faults;
use crate::names::{ClientId, NodeId};

/// How long a write takes under [`Fault::SlowDisk`].
pub(crate) const SLOW_WRITE: Duration = Duration::from_secs(2);

/// Something that goes wrong.
///
/// Most faults last from [`World::inject`](crate::World::inject) to
/// [`World::lift`](crate::World::lift). Those marked *once* happen and are over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// Every round trip of the client takes this much longer.
    Latency(ClientId, Duration),
    /// Each packet to or from the client is delayed by up to this much. Order is kept.
    Jitter(ClientId, Duration),
    /// The client's link carries only this many bytes a second each way, for all its connections
    /// together.
    Bandwidth(ClientId, u32),
    /// Bytes to and from the client arrive cut at random points.
    SplitBytes(ClientId),
    /// Once: the client's connections are reset, and both ends learn of it.
    Reset(ClientId),
    /// Once: the client's connections are reset, and the nodes go on holding them.
    HalfReset(ClientId),
    /// Once: the client's connections go dead and neither end is told, as when its address changes.
    SilentBreak(ClientId),
    /// No packet passes to or from the client. TCP retransmits them when this is lifted.
    BlackHole(ClientId),
    /// No packet passes between this client and this node.
    Unreachable(ClientId, NodeId),

    /// Every round trip to the node takes this much longer.
    Distant(NodeId, Duration),
    /// The node is down. It restarts without its subscriptions, and with a hole in its Store.
    Crash(NodeId),
    /// The node's process is frozen: its connections stay open and nothing is answered.
    Hang(NodeId),
    /// The node has no room for a connection, so dials hang.
    Full(NodeId),
    /// Once: the node closes its connections in good order.
    ClosesConnections(NodeId),
    /// The node has no relay peers.
    Partition(NodeId),
    /// One in five relayed messages does not reach the node.
    LossyRelay(NodeId),
    /// The node keeps relay clients out of its mesh, as gossipsub does for a minute with a peer that
    /// has just left it. It forwards nothing to them, and takes what they publish.
    Prunes(NodeId),
    /// The node restarts on a shard that nobody uses.
    WrongShard(NodeId),
    /// The node restarts on another cluster.
    WrongCluster(NodeId),
    /// The node lists its shards only in the deprecated, unpacked field of Metadata.
    OldMetadata(NodeId),
    /// The node relays no shard, and lists none. When this is lifted it relays its shards again,
    /// without telling its peers.
    LacksShards(NodeId),
    /// All clients reach the node from one address, for which it keeps this many connections. A
    /// further one makes it close the oldest.
    CrowdedAddress(NodeId, usize),

    /// The node answers LightPush with success, and drops the message.
    Discards(NodeId),
    /// The node answers LightPush with success, and gives the message to its own subscribers and
    /// Store, but does not relay it.
    Hoards(NodeId),
    /// The node answers LightPush that it has no relay peers, and relays the message all the same.
    RefusesButDelivers(NodeId),
    /// The node serves this many requests a second for this service, and answers the rest with 429.
    RateLimit(NodeId, Service, u32),
    /// The node runs nwaku's limiter, as with `--rate-limit=SERVICE:REQUESTS/PERIOD`. All peers
    /// share that rate. One peer gets three quarters of it, from a bucket that is refilled in one
    /// step after several periods. Both numbers must be above zero.
    TokenBuckets(NodeId, Service, u32, Duration),
    /// The node answers every request for this service with 503.
    Refuses(NodeId, Service),
    /// The node reads requests for this service and never answers. It still answers libp2p pings.
    Stalls(NodeId, Service),
    /// The node carries out requests for this service, and closes their streams without an answer.
    HangsUp(NodeId, Service),
    /// The node's responses, pushes or relayed messages in this service are oversized, truncated or
    /// undecodable.
    Junk(NodeId, Service),

    /// Once: the node forgets its subscriptions and keeps its connections, as go-waku's sweep does.
    ForgetsSubscriptions(NodeId),
    /// The node answers Filter requests and pings, and pushes nothing.
    StopsPushing(NodeId),
    /// The node's Filter pushes leave this much later.
    PushesLate(NodeId, Duration),
    /// The node sends each Filter push twice.
    PushesTwice(NodeId),
    /// With each Filter push, the node sends one for a topic that nobody asked for.
    PushesStrays(NodeId),

    /// The node's Store keeps nothing new, and answers 200 all the same.
    StoreHole(NodeId),
    /// The node's Store takes this long over each query.
    SlowStore(NodeId, Duration),
    /// The node's Store pages wrongly.
    Paging(NodeId, PagingBug),

    /// The device sleeps, and its monotonic clock stands still. Its sockets look open afterwards.
    Sleep(ClientId),
    /// The client's process is suspended while both clocks go on.
    Suspend(ClientId),
    /// The wall clock jumps ahead, and back when this is lifted.
    ClockAhead(ClientId, Duration),
    /// The wall clock jumps back, and ahead when this is lifted.
    ClockBehind(ClientId, Duration),
    /// The application reads none of its subscriptions.
    SlowConsumer(ClientId),
    /// The client's process is killed. It restarts with what had reached its storage, if it has any.
    Kill(ClientId),
    /// The application shuts the client down in good order, and starts it again when this is lifted.
    Quit(ClientId),
    /// Each write to the client's storage takes two seconds.
    SlowDisk(ClientId),

    /// The application has [paused](waku_machine::Client::pause) the client.
    Paused(ClientId),
    /// The application has [metered](waku_machine::Client::set_metered) the client.
    Metered(ClientId),
    /// The application has removed the node from the client's peers, and adds it when this is lifted.
    Removed(ClientId, NodeId),

    /// Each RLN proof of the client takes this long.
    SlowProver(ClientId, Duration),
    /// If the client starts now, its storage has lost the record of its RLN message ids.
    LosesRecordOfIds(ClientId),

    /// The application has put the client into [low-power mode](waku_machine::Client::set_low_power).
    LowPower(ClientId),
}

/// A way in which Stores have been seen to page wrongly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PagingBug {
    /// The page after a cursor is empty.
    EmptySecondPage,
    /// The page after a cursor lacks its first message.
    SkipsBoundary,
    /// The page after a cursor starts with the message that the cursor names.
    RepeatsBoundary,
    /// Pages are three times as long as was asked for.
    Oversized,
    /// The cursor is ignored, so the first page comes for ever.
    Endless,
    /// Lookups by hash come back reversed, with a message that was not asked for, as on Postgres.
    Unrelated,
    /// Messages are altered, and no longer fit their hashes.
    Forged,
}

impl PagingBug {
    pub(crate) const ALL: [Self; 7] = [
        Self::EmptySecondPage,
        Self::SkipsBoundary,
        Self::RepeatsBoundary,
        Self::Oversized,
        Self::Endless,
        Self::Unrelated,
        Self::Forged,
    ];
}

/// Whom a fault befalls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    /// One client, in its dealings with every node.
    Client(ClientId),
    /// One node, in its dealings with every client.
    Node(NodeId),
    /// One client and one node, only in their dealings with each other.
    Pair(ClientId, NodeId),
}

impl Scope {
    pub(crate) fn client(self) -> Option<ClientId> {
        match self {
            Self::Client(client) | Self::Pair(client, _) => Some(client),
            Self::Node(_) => None,
        }
    }

    pub(crate) fn node(self) -> Option<NodeId> {
        match self {
            Self::Node(node) | Self::Pair(_, node) => Some(node),
            Self::Client(_) => None,
        }
    }
}

impl Fault {
    pub(crate) fn scope(self) -> Scope {
        use Fault::*;
        match self {
            Unreachable(client, node) | Removed(client, node) => Scope::Pair(client, node),

            Latency(client, _) | Jitter(client, _) | Bandwidth(client, _) => Scope::Client(client),
            SplitBytes(client) | Reset(client) | HalfReset(client) => Scope::Client(client),
            SilentBreak(client) | BlackHole(client) | Sleep(client) => Scope::Client(client),
            ClockAhead(client, _) | ClockBehind(client, _) | Kill(client) => Scope::Client(client),
            Suspend(client) | SlowConsumer(client) | SlowDisk(client) => Scope::Client(client),
            Quit(client) | Paused(client) | Metered(client) => Scope::Client(client),
            SlowProver(client, _) | LosesRecordOfIds(client) => Scope::Client(client),
            LowPower(client) => Scope::Client(client),

            Prunes(node) | LacksShards(node) | CrowdedAddress(node, _) => Scope::Node(node),
            TokenBuckets(node, ..) | SlowStore(node, _) => Scope::Node(node),
            Crash(node) | Hang(node) | Full(node) | ClosesConnections(node) => Scope::Node(node),
            Partition(node) | LossyRelay(node) | OldMetadata(node) => Scope::Node(node),
            WrongShard(node) | WrongCluster(node) | Distant(node, _) => Scope::Node(node),
            Discards(node) | Hoards(node) | RefusesButDelivers(node) => Scope::Node(node),
            RateLimit(node, ..) | Refuses(node, _) | Stalls(node, _) => Scope::Node(node),
            HangsUp(node, _) | Junk(node, _) | ForgetsSubscriptions(node) => Scope::Node(node),
            StopsPushing(node) | PushesLate(node, _) | PushesTwice(node) => Scope::Node(node),
            PushesStrays(node) | StoreHole(node) | Paging(node, _) => Scope::Node(node),
        }
    }

    /// Whether it is over as soon as it has been injected, and so needs no lifting.
    pub(crate) fn happens_once(self) -> bool {
        use Fault::*;
        matches!(
            self,
            Reset(_)
                | HalfReset(_)
                | SilentBreak(_)
                | ClosesConnections(_)
                | ForgetsSubscriptions(_)
        )
    }

    /// The one service that it harms, if it leaves the others working.
    pub(crate) fn service(self) -> Option<Service> {
        use Fault::*;
        match self {
            RateLimit(_, service, _) | TokenBuckets(_, service, ..) => Some(service),
            Refuses(_, service) | Stalls(_, service) => Some(service),
            HangsUp(_, service) | Junk(_, service) => Some(service),
            Discards(_) | RefusesButDelivers(_) => Some(Service::LightPush),
            SlowProver(..) | LosesRecordOfIds(_) => Some(Service::LightPush),
            ForgetsSubscriptions(_) | StopsPushing(_) => Some(Service::Filter),
            PushesLate(..) | PushesTwice(_) | PushesStrays(_) => Some(Service::Filter),
            StoreHole(_) | SlowStore(..) | Paging(..) => Some(Service::Store),
            Prunes(_) => Some(Service::Relay),
            _ => None,
        }
    }

    /// Whether it is a choice of the application, which is carried out by calls on the client.
    pub(crate) fn is_choice(self) -> bool {
        matches!(self, Self::Paused(_) | Self::Metered(_) | Self::LowPower(_) | Self::Removed(..))
    }

    /// The name of its variant. For [`Self::Paging`], the name of the bug is appended.
    pub(crate) fn kind(self) -> String {
        match self {
            Self::Paging(_, bug) => format!("Paging{bug:?}"),
            other => format!("{other:?}").chars().take_while(|c| *c != '(').collect(),
        }
    }

    /// Its kind and its parameters, apart from the client and the node that it befalls.
    pub(crate) fn label(self) -> String {
        use Fault::*;
        let kind = self.kind();
        match self {
            Latency(_, time) | Jitter(_, time) | Distant(_, time) | PushesLate(_, time) => {
                format!("{kind} {time:?}")
            }
            ClockAhead(_, time)
            | ClockBehind(_, time)
            | SlowStore(_, time)
            | SlowProver(_, time) => {
                format!("{kind} {time:?}")
            }
            TokenBuckets(_, service, requests, period) => {
                format!("{kind} {service} {requests}/{period:?}")
            }
            CrowdedAddress(_, slots) => format!("{kind} {slots} slots"),
            Bandwidth(_, bytes) => format!("{kind} {bytes} B/s"),
            RateLimit(_, service, rate) => format!("{kind} {service} {rate}/s"),
            Refuses(_, service) | Stalls(_, service) | HangsUp(_, service) | Junk(_, service) => {
                format!("{kind} {service}")
            }
            _ => kind,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.scope() {
            Scope::Pair(client, node) => write!(f, "{client} to {node}: ")?,
            Scope::Client(client) => write!(f, "{client}: ")?,
            Scope::Node(node) => write!(f, "{node}: ")?,
        }
        f.write_str(&self.label())
    }
}
