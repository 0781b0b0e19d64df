//! Checks that a client keeps off the network as far as its application has told it to.

use waku_machine::Command;
use waku_machine::relay::RelayCommand;

use super::queries::Queries;
use super::{CheckResult, View, ensure};
use crate::fault::Fault;
use crate::names::NodeId;
use crate::tap::{Body, Seen};

/// A paused client must send nothing, and a removed peer must not be dialled. To be called with each
/// command, before it is carried out.
pub(crate) fn check_command(view: View, command: &Command) -> CheckResult {
    if view.choices.contains(&Fault::Paused(view.client)) {
        ensure!(is_allowed_while_paused(command), Restraint, "wanted {command:?} while paused");
    }
    if let Command::Dial { address, .. } = command
        && let Some(node) = NodeId::of(address.peer())
    {
        let is_removed = view.choices.contains(&Fault::Removed(view.client, node));
        ensure!(!is_removed, Restraint, "dialled {node}, which was removed");
    }
    Ok(())
}

fn is_allowed_while_paused(command: &Command) -> bool {
    match command {
        // These end traffic, or stay on the device.
        Command::Disconnect { .. } | Command::Abandon { .. } | Command::Prove { .. } => true,
        Command::ProveWithId { .. } => true,
        // These put nothing on the wire once the connections are closed.
        Command::Reset { .. } | Command::Relay(RelayCommand::Join { .. }) => true,
        Command::Relay(RelayCommand::Leave { .. } | RelayCommand::Verdict { .. }) => true,
        _ => false,
    }
}

/// A paused client must have no connection, and no client may have one to a removed peer. To be called
/// when every command has been carried out.
pub(crate) fn check_connections(view: View) -> CheckResult {
    for node in view.out.net.connected_nodes(view.client) {
        let forbidding = [Fault::Paused(view.client), Fault::Removed(view.client, node)];
        let choice = forbidding.iter().find(|choice| view.choices.contains(choice));
        ensure!(choice.is_none(), Restraint, "is connected to {node} despite {choice:?}");
    }
    Ok(())
}

/// A metered client may ask a Store whether it has certain hashes, which confirms a send. It must not
/// ask for anything else.
pub(super) fn check_metering(view: View, seen: &Seen, queries: &Queries) -> CheckResult {
    // Exception: on the wire, the application's own queries cannot be told from recovery.
    if queries.is_any_open() {
        return Ok(());
    }
    if let Seen::Asked(request) = seen
        && let Body::Store(query) = &request.body
        && view.choices.contains(&Fault::Metered(view.client))
    {
        let is_confirmation = !query.hashes.is_empty() && !query.include_data;
        ensure!(is_confirmation, Restraint, "fetched from Store while metered");
    }
    Ok(())
}
