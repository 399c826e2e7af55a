//! Routing: carrying mail from one participant to another, once and in order.

pub(super) mod batch;
pub(super) mod delivery;
mod fetching;
pub(super) mod ledger;
mod left_replies;
pub(super) mod mailbox;
pub(super) mod participant;
pub(super) mod receiving;
mod request;
pub(super) mod sending;
