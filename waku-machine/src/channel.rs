//! Channels: causal order and detection of loss from end to end, by the SDS protocol.
