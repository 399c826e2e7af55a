//! The few calls of JetStream's API that mail needs, on one stream.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_nats::jetstream::context::{CreateStreamErrorKind, GetStreamErrorKind, PublishErrorKind};
use async_nats::jetstream::message::{PublishMessage, StreamMessage};
use async_nats::jetstream::stream::{
    Config, DiscardPolicy, PurgeErrorKind, RawMessageError, RawMessageErrorKind,
};
use async_nats::jetstream::{self, ErrorCode};
use futures_util::TryStreamExt;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, MutexGuard};

use super::link::{Link, RequestError};
use super::subjects;
use crate::store::StoreError;

const FORMAT: u64 = 1;
/// The stream's description, before the format. Servers before 2.10 have no other place for it.
const MARK: &str = "jianmu mail, format ";

pub(super) fn decode<T: DeserializeOwned>(message: &StreamMessage) -> Result<T, StoreError> {
    serde_json::from_slice(&message.payload)
        .map_err(|error| StoreError::Corrupt(format!("NATS message {}: {error}", message.sequence)))
}

pub(super) struct Stream {
    pub link: Link,
    pub name: String,
    context: jetstream::Context,
    stream: jetstream::stream::Stream<()>,
    /// The stream is known to have reached this sequence.
    reached: AtomicU64,
    turns: [Mutex<()>; 64],
    hasher: RandomState,
}

impl Stream {
    pub async fn open(
        link: Link,
        name: String,
        replicas: usize,
        duplicate_window: Duration,
    ) -> Result<Self, StoreError> {
        let config = Config {
            name: name.clone(),
            description: Some(format!("{MARK}{FORMAT}")),
            subjects: subjects::stored(&name).into(),
            // At a limit that an operator sets, refuse new mail and keep the old.
            discard: DiscardPolicy::New,
            allow_rollup: true,
            num_replicas: replicas,
            duplicate_window: duplicate_window.min(Duration::from_nanos(i64::MAX.unsigned_abs())),
            ..Config::default()
        };
        let context = jetstream::new(link.client.clone());
        let stream =
            context.get_stream_no_info(&name).await.map_err(|error| link.failure(error))?;
        let turns = std::array::from_fn(|_| Mutex::new(()));
        let this = Self {
            link,
            name,
            context,
            stream,
            reached: 0.into(),
            turns,
            hasher: RandomState::new(),
        };
        let description = this.find_or_create(&config).await?.unwrap_or_default();
        match description.strip_prefix(MARK).and_then(|format| format.parse().ok()) {
            Some(FORMAT) => Ok(this),
            Some(found) if found > FORMAT => Err(StoreError::Newer { found, known: FORMAT }),
            _ => Err(StoreError::Value(format!(
                "the NATS stream `{}` is not one of jianmu's; choose another prefix",
                this.name
            ))),
        }
    }

    /// Gives the stream's description.
    async fn find_or_create(&self, config: &Config) -> Result<Option<String>, StoreError> {
        let find = || async {
            self.context.get_stream(&self.name).await.map_err(|error| match error.kind() {
                GetStreamErrorKind::JetStream(refusal) => RequestError::Refused(refusal),
                _ => RequestError::of(error),
            })
        };
        let create = || async {
            self.context.create_stream(config.clone()).await.map_err(|error| match error.kind() {
                CreateStreamErrorKind::JetStream(refusal) => RequestError::Refused(refusal),
                _ => RequestError::of(error),
            })
        };
        let stream = match self.unless(ErrorCode::STREAM_NOT_FOUND, self.link.ask(find).await?)? {
            Some(stream) => stream,
            None => match self.link.ask(create).await? {
                Ok(stream) => stream,
                // Another process may have come first, with other settings.
                Err(refusal) => self.granted(self.link.ask(find).await?.or(Err(refusal)))?,
            },
        };
        Ok(stream.cached_info().config.description.clone())
    }

    /// Stores a message and gives its sequence; or `None`, if the subject's last one is not `last`,
    /// where 0 stands for none. Of several with one `id`, the server keeps the first.
    pub async fn publish(
        &self,
        subject: &str,
        id: Option<&str>,
        last: Option<u64>,
        body: Vec<u8>,
    ) -> Result<Option<u64>, StoreError> {
        let size = body.len();
        let mut message = PublishMessage::build().payload(body.into());
        if let Some(id) = id {
            message = message.message_id(id);
        }
        if let Some(last) = last {
            message = message.expected_last_subject_sequence(last);
        }
        let answer = self.link.ask(|| self.publish_once(subject, message.clone(), size)).await?;
        self.unless(ErrorCode::STREAM_WRONG_LAST_SEQUENCE, answer)
    }

    async fn publish_once(
        &self,
        subject: &str,
        message: PublishMessage,
        size: usize,
    ) -> Result<u64, RequestError> {
        let published =
            async { self.context.send_publish(subject.to_owned(), message).await?.await };
        match published.await {
            Ok(acknowledgement) => Ok(self.note(acknowledgement.sequence)),
            Err(error) if error.kind() == PublishErrorKind::MaxPayloadExceeded => {
                Err(RequestError::Final(StoreError::Value(format!(
                    "mail of {size} bytes and its headers exceed the NATS server's `max_payload` of {}",
                    self.link.client.max_payload()
                ))))
            }
            Err(error) => Err(RequestError::of(error)),
        }
    }

    /// The first message past `after` whose subject matches `filter`.
    pub async fn next(
        &self,
        filter: &str,
        after: u64,
    ) -> Result<Option<StreamMessage>, StoreError> {
        let Some(sequence) = after.checked_add(1) else { return Ok(None) };
        self.get(|| self.stream.get_first_raw_message_by_subject(filter, sequence)).await
    }

    /// The sequence of the subject's last message, or 0.
    pub async fn last(&self, subject: &str) -> Result<u64, StoreError> {
        let last = self.get(|| self.stream.get_last_raw_message_by_subject(subject)).await?;
        Ok(last.map_or(0, |message| message.sequence))
    }

    pub async fn count(&self, subject: &str) -> Result<usize, StoreError> {
        let count = || async {
            let mut counts =
                self.stream.info_with_subjects(subject).await.map_err(RequestError::of)?;
            Ok(counts.try_next().await.map_err(RequestError::of)?.map_or(0, |(_, count)| count))
        };
        self.granted(self.link.ask(count).await?)
    }

    pub async fn purge(&self, subject: &str, mut through: u64) -> Result<(), StoreError> {
        let connections = self.link.connections();
        // A purge that reaches past the stream's end would take later mail if it were repeated.
        if through > self.reached.load(Ordering::Relaxed) {
            through = through.min(self.last(subject).await?);
        }
        // The server reads a bound of 1 as no bound.
        if through == 0 {
            return Ok(());
        }
        if through >= self.reached.load(Ordering::Relaxed) {
            self.mark_end().await?;
        }
        let purge = || async {
            // After a power cut, new mail may have these positions.
            if self.link.connections() != connections {
                return Err(RequestError::Final(
                    self.link.failure("the connection broke during a purge"),
                ));
            }
            let purge = self.stream.purge().filter(subject).sequence(through.saturating_add(1));
            purge.await.map_err(|error| match error.kind() {
                PurgeErrorKind::JetStream(refusal) => RequestError::Refused(refusal),
                _ => RequestError::of(error),
            })
        };
        self.granted(self.link.ask(purge).await?).map(drop)
    }

    /// Lets this process's conditional writers of a subject take turns, where all but one would lose a race.
    pub async fn turn(&self, subject: &str) -> MutexGuard<'_, ()> {
        self.turns[self.hasher.hash_one(subject) as usize % self.turns.len()].lock().await
    }

    /// Puts a marker at the stream's end, in place of the one before. A 2.9 server that is killed
    /// after its last message was purged forgets that sequence, and gives it again.
    async fn mark_end(&self) -> Result<(), StoreError> {
        let (subject, marker) =
            (subjects::end(&self.name), PublishMessage::build().header("Nats-Rollup", "sub"));
        // A full stream refuses the marker, and only the purge can make room.
        self.link.ask(|| self.publish_once(&subject, marker.clone(), 0)).await.map(drop)
    }

    fn note(&self, sequence: u64) -> u64 {
        self.reached.fetch_max(sequence, Ordering::Relaxed);
        sequence
    }

    /// `request` is no direct get, which a replica that lags may answer.
    async fn get<F: Future<Output = Result<StreamMessage, RawMessageError>>>(
        &self,
        request: impl Fn() -> F,
    ) -> Result<Option<StreamMessage>, StoreError> {
        let get = || async {
            let error = match request().await {
                Ok(message) => return Ok(Some(message)),
                Err(error) => error,
            };
            match error.kind() {
                RawMessageErrorKind::NoMessageFound => Ok(None),
                RawMessageErrorKind::JetStream(refusal) => Err(RequestError::Refused(refusal)),
                _ => Err(RequestError::of(error)),
            }
        };
        let found = self.granted(self.link.ask(get).await?)?;
        Ok(found.inspect(|message| _ = self.note(message.sequence)))
    }

    fn granted<T>(&self, answer: Result<T, jetstream::Error>) -> Result<T, StoreError> {
        answer.map_err(|refusal| self.link.failure(format!("stream `{}`: {refusal}", self.name)))
    }

    fn unless<T>(
        &self,
        code: ErrorCode,
        answer: Result<T, jetstream::Error>,
    ) -> Result<Option<T>, StoreError> {
        match answer {
            Err(refusal) if refusal.error_code() == code => Ok(None),
            answer => self.granted(answer).map(Some),
        }
    }
}
