//! What the outside can send to a run.

use std::any::TypeId;
use std::ops::{Deref, DerefMut};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::clock::unix_millis;
use super::digest::digest;
use super::encoding::codec::decode;
use super::encoding::json::Json;
use super::simulation::wall_time;
use super::store_error::StoreError;

/// The most bytes of JSON in one signal.
pub(crate) const MAX_SIGNAL_BYTES: usize = 1 << 20;
/// The most signals that wait for one run.
pub(crate) const MAX_WAITING: u64 = 100_000;
/// The most bytes of them.
pub(crate) const MAX_WAITING_BYTES: u64 = 64 << 20;
/// The most bytes in the key of `send_once`.
const MAX_KEY_BYTES: usize = 1024;

/// A value that can be sent to a run from outside.
///
/// Derive it: see [`Signal`](derive@crate::Signal).
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a signal",
    label = "a run receives only signals",
    note = "put `#[derive(Signal, Serialize, Deserialize)]` on a type of your own"
)]
pub trait Signal: Serialize + DeserializeOwned + Send + 'static {
    /// The name under which it is stored.
    const NAME: &'static str;

    /// What the tree's [`reply`](fn@crate::nodes::reply) to it holds.
    type Reply: Serialize + DeserializeOwned + Send + 'static;
}

/// A signal, with the return address that [`reply`](fn@crate::nodes::reply) needs. It derefs to the signal.
///
/// Give this type to the key that a `receive` writes, or that the signal sets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Asked<S> {
    signal: S,
    /// The number that the reply names, if the sender waits for one.
    request: Option<u64>,
}

impl<S> Deref for Asked<S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.signal
    }
}

impl<S> DerefMut for Asked<S> {
    fn deref_mut(&mut self) -> &mut S {
        &mut self.signal
    }
}

/// What a `receive` can give: a signal, or an [`Asked`] one.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a signal",
    label = "a run receives only signals",
    note = "put `#[derive(Signal, Serialize, Deserialize)]` on a type of your own"
)]
pub trait Receivable: Serialize + DeserializeOwned + Send + 'static {
    /// The signal that was sent.
    type Signal: Signal;

    /// The value for a signal whose sender waits for the reply to `request`, if there is one.
    fn received(signal: Self::Signal, request: Option<u64>) -> Self;
}

#[diagnostic::do_not_recommend]
impl<S: Signal> Receivable for S {
    type Signal = S;

    fn received(signal: S, _: Option<u64>) -> Self {
        signal
    }
}

#[diagnostic::do_not_recommend]
impl<S: Signal> Receivable for Asked<S> {
    type Signal = S;

    fn received(signal: S, request: Option<u64>) -> Self {
        Self { signal, request }
    }
}

/// What a `reply` can go to.
#[diagnostic::on_unimplemented(
    message = "a `{Self}` does not say who has asked, so it cannot be replied to",
    label = "expected `Asked<…>`",
    note = "give the key the type `Option<Asked<{Self}>>`, which holds the signal and its return address"
)]
pub trait ReturnAddress: 'static {
    /// What the reply holds.
    type Reply: Serialize + DeserializeOwned + Send + 'static;

    /// The number that the reply names, if anyone waits for it.
    fn request_number(&self) -> Option<u64>;
}

#[diagnostic::do_not_recommend]
impl<S: Signal> ReturnAddress for Asked<S> {
    type Reply = S::Reply;

    fn request_number(&self) -> Option<u64> {
        self.request
    }
}

/// A type of signal that a run takes.
#[derive(Clone, Copy, Debug)]
pub struct SignalType {
    pub(crate) name: &'static str,
    pub(crate) id: fn() -> TypeId,
}

impl SignalType {
    /// The type `S`.
    pub const fn of<S: Signal>() -> Self {
        Self { name: S::NAME, id: TypeId::of::<S> }
    }
}

/// A key that the signal `S` can set.
#[diagnostic::on_unimplemented(
    message = "the signal `{S}` cannot set a key of type `{Self}`",
    label = "expected `bool`, `{S}`, `Option<{S}>` or `Vec<{S}>`",
    note = "a `bool` becomes true, a `Vec` gets the signal at its end, and the others hold the latest signal; `Asked<{S}>` can stand for `{S}` in an `Option` or a `Vec`"
)]
pub trait SetBy<S> {
    /// Takes the signal in.
    fn set_by(&mut self, asked: Asked<S>);
}

#[diagnostic::do_not_recommend]
impl<S: Signal> SetBy<S> for bool {
    fn set_by(&mut self, _: Asked<S>) {
        *self = true;
    }
}

#[diagnostic::do_not_recommend]
impl<S: Signal> SetBy<S> for S {
    fn set_by(&mut self, asked: Asked<S>) {
        *self = asked.signal;
    }
}

#[diagnostic::do_not_recommend]
impl<S: Signal> SetBy<S> for Option<S> {
    fn set_by(&mut self, asked: Asked<S>) {
        *self = Some(asked.signal);
    }
}

#[diagnostic::do_not_recommend]
impl<S: Signal> SetBy<S> for Vec<S> {
    fn set_by(&mut self, asked: Asked<S>) {
        self.push(asked.signal);
    }
}

#[diagnostic::do_not_recommend]
impl<S: Signal> SetBy<S> for Option<Asked<S>> {
    fn set_by(&mut self, asked: Asked<S>) {
        *self = Some(asked);
    }
}

#[diagnostic::do_not_recommend]
impl<S: Signal> SetBy<S> for Vec<Asked<S>> {
    fn set_by(&mut self, asked: Asked<S>) {
        self.push(asked);
    }
}

/// Sets `key`, if the signal called `name` is an `S`.
pub fn set_key<S: Signal>(
    key: &mut impl SetBy<S>,
    name: &str,
    json: &str,
    request: Option<u64>,
) -> serde_json::Result<()> {
    if name == S::NAME {
        key.set_by(Asked { signal: decode(json.as_bytes())?, request });
    }
    Ok(())
}

/// Why a signal was refused, or got no reply. A refused signal is not stored. A run with no store has an empty id.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SignalError {
    /// The run's tree has no `receive` of this signal, and its state has no key that the signal sets.
    #[error(
        "{} never receives the signal `{signal}`; it receives {}",
        the_run(run),
        if received.is_empty() { "no signals".to_owned() } else { format!("`{}`", received.join("`, `")) }
    )]
    #[non_exhaustive]
    NotReceived {
        /// The run's id.
        run: String,
        /// The signal's name.
        signal: String,
        /// The names of the signals that the run does receive.
        received: Vec<String>,
    },
    /// The run takes two types of signal under this name, and could not tell which is meant.
    #[error(
        "the run takes two types of signal under the name `{0}`; give one of them another with `#[signal(name = \"…\")]`"
    )]
    Ambiguous(String),
    /// No run has this id.
    #[error("there is no run `{0}`")]
    NoSuchRun(String),
    /// The run of this id has ended.
    #[error("{} has ended", the_run(.0))]
    Ended(String),
    /// The signal is too large.
    #[error("the signal `{signal}` is too large: it has {bytes} bytes, and the limit is {limit}")]
    #[non_exhaustive]
    TooLarge {
        /// The signal's name.
        signal: String,
        /// Its size as JSON.
        bytes: usize,
        /// The limit.
        limit: usize,
    },
    /// Too many signals wait for the run of this id. Send again once it has taken some.
    #[error(
        "the inbox of {} is full: the limits are {MAX_WAITING} signals and {MAX_WAITING_BYTES} bytes",
        the_run(.0)
    )]
    InboxFull(String),
    /// The run of this id got the signal, and ended with no reply to it.
    #[error("{} has ended with no reply", the_run(.0))]
    NoReply(String),
    /// The work on the signal of this name was halted, and the host has chosen to drop the signal.
    #[error("the signal `{0}` has been dropped with no reply")]
    Dropped(String),
}

fn the_run(id: &str) -> String {
    if id.is_empty() { "the run".to_owned() } else { format!("the run `{id}`") }
}

impl SignalError {
    /// Refuses `signal` unless it is among those `received`, once.
    pub(crate) fn check_received(
        run: &str,
        signal: &str,
        received: &[impl AsRef<str>],
    ) -> Result<(), Self> {
        match received.iter().filter(|name| name.as_ref() == signal).count() {
            0 => {}
            1 => return Ok(()),
            _ => return Err(Self::Ambiguous(signal.to_owned())),
        }
        let received = received.iter().map(|name| name.as_ref().to_owned()).collect();
        Err(Self::NotReceived { run: run.to_owned(), signal: signal.to_owned(), received })
    }
}

/// Refuses a key of `send_once` that is empty or too long.
pub(crate) fn check_key(key: &str) -> Result<(), StoreError> {
    match key.len() {
        1..=MAX_KEY_BYTES => Ok(()),
        length => Err(StoreError::Value(format!(
            "a signal's key has 1 to {MAX_KEY_BYTES} bytes, and this has {length}"
        ))),
    }
}

/// A signal on its way to a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SentSignal {
    pub name: String,
    /// In milliseconds since 1970.
    pub time: u64,
    /// The number that its reply must name, if its sender waits for one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<u64>,
    pub value: Json,
}

impl SentSignal {
    /// Refuses a signal that is too large, or that could not be read back.
    pub fn of<T: Signal>(signal: &T) -> Result<Self, StoreError> {
        let value = Json::readable(signal).map_err(|error| {
            StoreError::Value(format!("the signal `{}` cannot be stored: {error}", T::NAME))
        })?;
        Self::named(T::NAME, value)
    }

    /// A signal whose type the sender does not have.
    pub fn of_json(name: &str, value: &serde_json::Value) -> Result<Self, StoreError> {
        Self::named(name, Json::of(value).map_err(StoreError::unencodable)?)
    }

    fn named(name: &str, value: Json) -> Result<Self, StoreError> {
        let (name, bytes) = (name.to_owned(), value.text().len());
        if bytes > MAX_SIGNAL_BYTES {
            return Err(
                SignalError::TooLarge { signal: name, bytes, limit: MAX_SIGNAL_BYTES }.into()
            );
        }
        Ok(Self { name, time: unix_millis(wall_time()), request: None, value })
    }
}

/// One entry of a run's inbox. All but a signal are orders.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum InboxEntry {
    Signal(SentSignal),
    Cancel,
    Pause,
    Resume,
}

impl InboxEntry {
    pub fn is_order(&self) -> bool {
        !matches!(self, Self::Signal(_))
    }

    /// Its checksum, a space, and its JSON.
    pub fn to_bytes(&self) -> Result<Vec<u8>, StoreError> {
        let json = serde_json::to_vec(self).map_err(StoreError::unencodable)?;
        Ok([format!("{:016x} ", digest([&json[..]])).into_bytes(), json].concat())
    }

    pub fn from_bytes(run: &str, position: u64, bytes: &[u8]) -> Result<Self, StoreError> {
        let corrupt = |why: String| {
            StoreError::Corrupt(format!("entry {position} in the inbox of the run `{run}` {why}"))
        };
        let (checksum, json) = bytes.split_at_checked(17).unwrap_or_default();
        if checksum != format!("{:016x} ", digest([json])).as_bytes() {
            return Err(corrupt("fails its checksum".to_owned()));
        }
        serde_json::from_slice(json).map_err(|error| corrupt(format!("is unreadable: {error}")))
    }
}
