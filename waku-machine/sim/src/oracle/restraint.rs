//! Whether a client keeps off the network as far as its application has told it to.

use waku_machine::Command;
use waku_machine::relay::RelayCommand;

use super::{Verdict, View, ensure};
use crate::fault::Fault;
use crate::names::{Host, NodeId};
use crate::tap::{Body, Seen};

/// To be called with each command, before it is carried out.
pub(crate) fn check_command(view: View, command: &Command) -> Verdict {
    if view.choices.contains(&Fault::Paused(view.client)) {
        let is_silent = match command {
            Command::Disconnect { .. } | Command::Abandon { .. } | Command::Prove { .. } => true,
            // These put nothing on the wire once the connections are closed.
            Command::Reset { .. } | Command::Relay(RelayCommand::Join { .. }) => true,
            Command::Relay(RelayCommand::Leave { .. } | RelayCommand::Verdict { .. }) => true,
            _ => false,
        };
        ensure!(is_silent, Restraint, "wanted {command:?} while paused");
    }
    if let Command::Dial { address, .. } = command
        && let Some(node) = NodeId::of(address.peer())
    {
        let is_removed = view.choices.contains(&Fault::Removed(view.client, node));
        ensure!(!is_removed, Restraint, "dialled {node}, which was removed");
    }
    Ok(())
}

/// To be called when every command has been carried out.
pub(crate) fn check_connections(view: View) -> Verdict {
    for node in view.out.net.nodes_of(Host::Client(view.client)) {
        let bars = [Fault::Paused(view.client), Fault::Removed(view.client, node)];
        let bar = bars.iter().find(|choice| view.choices.contains(choice));
        ensure!(bar.is_none(), Restraint, "is connected to {node} despite {bar:?}");
    }
    Ok(())
}

/// The application's own queries look like recovery, so `has_query` excuses it.
pub(super) fn check_metering(view: View, seen: &Seen, has_query: bool) -> Verdict {
    if let Seen::Asked(request) = seen
        && let Body::Store(query) = &request.body
        && view.choices.contains(&Fault::Metered(view.client))
    {
        let is_confirmation = !query.hashes.is_empty() && !query.include_data;
        ensure!(is_confirmation || has_query, Restraint, "fetched from Store while metered");
    }
    Ok(())
}
