//! The faults that a test can name. Random faults are drawn from all that the simulator has.

use waku_adapter_smol::sim::{self, ClientId, NodeId};

/// Something that goes wrong, and where.
#[derive(uniffi::Enum)]
pub(crate) enum Fault {
    Device { device: u32, fault: DeviceFault },
    Node { node: u32, fault: NodeFault },
}

/// The Python package describes each.
#[derive(uniffi::Enum)]
pub(crate) enum DeviceFault {
    BlackHole,
    Reset,
    SilentBreak,
    Kill,
    Quit,
    SlowDisk,
}

/// The Python package describes each.
#[derive(uniffi::Enum)]
pub(crate) enum NodeFault {
    Crash,
    Hang,
    Partition,
    Discards,
    StopsPushing,
    StoreHole,
}

impl From<Fault> for sim::Fault {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Device { device, fault } => {
                let client = ClientId(device as usize);
                match fault {
                    DeviceFault::BlackHole => Self::BlackHole(client),
                    DeviceFault::Reset => Self::Reset(client),
                    DeviceFault::SilentBreak => Self::SilentBreak(client),
                    DeviceFault::Kill => Self::Kill(client),
                    DeviceFault::Quit => Self::Quit(client),
                    DeviceFault::SlowDisk => Self::SlowDisk(client),
                }
            }
            Fault::Node { node, fault } => {
                let node = NodeId(node as usize);
                match fault {
                    NodeFault::Crash => Self::Crash(node),
                    NodeFault::Hang => Self::Hang(node),
                    NodeFault::Partition => Self::Partition(node),
                    NodeFault::Discards => Self::Discards(node),
                    NodeFault::StopsPushing => Self::StopsPushing(node),
                    NodeFault::StoreHole => Self::StoreHole(node),
                }
            }
        }
    }
}
