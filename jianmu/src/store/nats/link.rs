//! One connection to NATS. Its requests to JetStream are retried while the server is briefly unreachable.

use std::error::Error;
use std::fmt::Display;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::jetstream::{self, ErrorCode};
use async_nats::{Client, ConnectOptions, Event};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::store::StoreError;

/// How long a request is retried before it fails.
pub(super) const RETRY_TIME: Duration = Duration::from_secs(5);
/// How long one try waits for its answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(50);

/// A server or a stream has no room, which waiting does not mend.
const FULL: [ErrorCode; 2] = [ErrorCode::INSUFFICIENT_RESOURCES, ErrorCode::STREAM_STORE_FAILED];
/// A replicated stream is still storing another write to the subject, or one with the same id. The answer to the next
/// try says which write has won.
const IN_FLIGHT: [ErrorCode; 2] =
    [ErrorCode::STREAM_WRONG_LAST_SEQUENCE_CONSTANT, ErrorCode::STREAM_DUPLICATE_MESSAGE_CONFLICT];

/// Why one try has given no result.
pub(super) enum RequestError {
    /// JetStream will not do what was asked.
    Refused(jetstream::Error),
    /// There is no answer yet.
    Unanswered(String),
    /// An error that no later try would mend.
    Final(StoreError),
}

impl RequestError {
    /// Classifies an error from the client. JetStream's refusal may be among its sources.
    pub fn of(error: impl Error + 'static) -> Self {
        let mut causes =
            std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
        match causes.find_map(|cause| cause.downcast_ref::<jetstream::Error>()) {
            Some(refusal) => Self::Refused(refusal.clone()),
            None => Self::Unanswered(format!(
                "{error}; JetStream is not enabled (`nats-server -js`), or has lost the stream"
            )),
        }
    }
}

pub(super) struct Link {
    pub client: Client,
    /// The URL, without a login.
    pub server: String,
    /// Changes whenever a subscription may have missed something.
    pub gaps: watch::Receiver<()>,
}

impl Link {
    pub async fn connect(server: String, options: ConnectOptions) -> Result<Self, StoreError> {
        let (gap, gaps) = watch::channel(());
        let options = options
            .name("jianmu")
            .max_reconnects(None)
            .reconnect_delay_callback(|tries| PAUSE * tries.saturating_sub(1).min(20) as u32)
            // Unanswered pings are the only sign of a server that vanished without closing.
            .ping_interval(RETRY_TIME)
            .request_timeout(None)
            .event_callback(move |event| {
                if matches!(event, Event::Connected | Event::SlowConsumer(_)) {
                    gap.send_replace(());
                }
                std::future::ready(())
            });
        let why = match timeout(RETRY_TIME * 2, options.connect(server.as_str())).await {
            Ok(Ok(client)) => return Ok(Self { client, server, gaps }),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "timed out".into(),
        };
        Err(StoreError::backend(format!("cannot connect to NATS at {server}: {why}")))
    }

    /// How many times the client has connected. Whenever this changes, the server may have restarted.
    pub fn connections(&self) -> u64 {
        self.client.statistics().connects.load(Ordering::Acquire)
    }

    /// Repeats `request` until it is answered, so the request must be safe to repeat. The inner error is
    /// JetStream's refusal.
    pub async fn ask<T, F: Future<Output = Result<T, RequestError>>>(
        &self,
        request: impl Fn() -> F,
    ) -> Result<Result<T, jetstream::Error>, StoreError> {
        let deadline = Instant::now() + RETRY_TIME;
        loop {
            let why = match self.try_once(&request).await {
                Ok(answer) => return Ok(Ok(answer)),
                Err(RequestError::Final(error)) => return Err(error),
                Err(RequestError::Unanswered(why)) => why,
                Err(RequestError::Refused(refusal)) => {
                    // 503 says that JetStream is starting, or electing a leader.
                    let is_away = refusal.code() == 503 && !FULL.contains(&refusal.error_code());
                    if !is_away && !IN_FLIGHT.contains(&refusal.error_code()) {
                        return Ok(Err(refusal));
                    }
                    refusal.to_string()
                }
            };
            if Instant::now() >= deadline {
                return Err(self.failure(why));
            }
            sleep(PAUSE).await;
        }
    }

    async fn try_once<T, F: Future<Output = Result<T, RequestError>>>(
        &self,
        request: impl Fn() -> F,
    ) -> Result<T, RequestError> {
        // The client would queue the request, and send it long after its caller had given up.
        if self.client.connection_state() != State::Connected {
            return Err(RequestError::Unanswered(
                "the connection is down, and is being made again".into(),
            ));
        }
        let silence = |_| {
            RequestError::Unanswered(
                "the server does not answer, or does not permit the request".into(),
            )
        };
        timeout(ANSWER_TIMEOUT, request()).await.map_err(silence)?
    }

    pub fn failure(&self, why: impl Display) -> StoreError {
        StoreError::backend(format!("NATS at {}: {why}", self.server))
    }
}
