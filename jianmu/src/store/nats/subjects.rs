//! The subjects under a prefix. Names are encoded, so that none can be a wildcard or a separator.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::mail::DeadLetter;
use crate::store::StoreError;

/// The server closes a connection that sends a line above 4 KiB, and the line holds more than the subject.
const MAX_SUBJECT: usize = 3_500;

/// The subjects that the stream keeps.
pub(super) fn stored(prefix: &str) -> [String; 3] {
    [format!("{prefix}.mail.*"), format!("{prefix}.dead.>"), end(prefix)]
}

pub(super) fn end(prefix: &str) -> String {
    format!("{prefix}.end")
}

pub(super) fn bell(prefix: &str) -> String {
    format!("{prefix}.bell")
}

pub(super) fn mailbox(prefix: &str, name: &str) -> Result<String, StoreError> {
    checked(format!("{prefix}.mail.{}", token(name)))
}

pub(super) fn dead_letter(
    prefix: &str,
    swarm: &str,
    letter: &DeadLetter,
) -> Result<String, StoreError> {
    let [swarm, agent, id] = [swarm, &letter.agent, &letter.mail.id().to_string()].map(token);
    checked(format!("{prefix}.dead.{swarm}.{agent}.{id}"))
}

pub(super) fn dead_letters(
    prefix: &str,
    swarm: &str,
    agent: Option<&str>,
) -> Result<String, StoreError> {
    checked(format!("{prefix}.dead.{}.{}.*", token(swarm), agent.map_or("*".into(), token)))
}

/// Encodes a name as one token of a subject. The leading `n` keeps the token of an empty name from being
/// empty.
fn token(name: &str) -> String {
    format!("n{}", URL_SAFE_NO_PAD.encode(name))
}

fn checked(subject: String) -> Result<String, StoreError> {
    match subject.len() {
        ..=MAX_SUBJECT => Ok(subject),
        length => Err(StoreError::Value(format!(
            "a name is too long for NATS: its subject has {length} bytes, and {MAX_SUBJECT} fit"
        ))),
    }
}
