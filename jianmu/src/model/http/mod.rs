//! What every HTTP protocol shares: addresses, secrets, framing, limits and failures.

mod endpoint;
mod exchange;
mod failure;
mod limits;
mod secrets;
mod sse;

pub(super) use endpoint::{Endpoint, Protocol};
pub(super) use exchange::{Decoder, Progress};
pub(super) use failure::{error_in, reported_failure};
pub(super) use limits::Limits;
pub(super) use secrets::Secrets;
