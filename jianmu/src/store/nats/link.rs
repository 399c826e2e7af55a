//! One connection, and requests to JetStream that outlast a short absence of the server.

use std::fmt::Display;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::{Client, ConnectOptions, Event, HeaderMap, Request, RequestErrorKind};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::store::StoreError;

/// How long a request is tried again.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);
/// How long one try waits for its answer.
const ANSWER: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(50);
/// The codes for a server or a stream with no room, which waiting does not mend.
const FULL: [u32; 2] = [10023, 10077];

/// JetStream's answer when it will not do what was asked.
#[derive(Deserialize)]
pub(super) struct Refusal {
    code: u16,
    #[serde(default)]
    pub err_code: u32,
    #[serde(default)]
    pub description: String,
}

#[derive(Deserialize)]
struct Verdict {
    error: Option<Refusal>,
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
            .ping_interval(PATIENCE)
            .request_timeout(None)
            .event_callback(move |event| {
                if matches!(event, Event::Connected | Event::SlowConsumer(_)) {
                    gap.send_replace(());
                }
                std::future::ready(())
            });
        let why = match timeout(PATIENCE * 2, options.connect(server.as_str())).await {
            Ok(Ok(client)) => return Ok(Self { client, server, gaps }),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "timed out".into(),
        };
        Err(StoreError::backend(format!("cannot connect to NATS at {server}: {why}")))
    }

    /// Sends a request until it is answered, so it must be one that is safe to repeat.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        subject: &str,
        headers: Option<HeaderMap>,
        body: Vec<u8>,
    ) -> Result<Result<T, Refusal>, StoreError> {
        let mut request = Request::new().payload(body.into());
        request.headers = headers;
        let deadline = Instant::now() + PATIENCE;
        loop {
            let why = match self.try_once(subject, &request).await? {
                Ok(answer) => {
                    let unreadable = |error| self.failure(format!("unreadable answer: {error}"));
                    match serde_json::from_slice::<Verdict>(&answer).map_err(unreadable)?.error {
                        None => return serde_json::from_slice(&answer).map(Ok).map_err(unreadable),
                        // JetStream is starting, or electing a leader.
                        Some(refusal)
                            if refusal.code == 503 && !FULL.contains(&refusal.err_code) =>
                        {
                            refusal.description
                        }
                        Some(refusal) => return Ok(Err(refusal)),
                    }
                }
                Err(why) => why.into(),
            };
            if Instant::now() >= deadline {
                return Err(self.failure(why));
            }
            sleep(PAUSE).await;
        }
    }

    /// The answer, or why there is none yet. The outer error is one that no later try would mend.
    async fn try_once(
        &self,
        subject: &str,
        request: &Request,
    ) -> Result<Result<Vec<u8>, &'static str>, StoreError> {
        // The client would queue the request, and send it long after its caller had given up.
        if self.client.connection_state() != State::Connected {
            return Ok(Err("the connection is down, and is being made again"));
        }
        let mut copy = Request::new();
        (copy.payload, copy.headers) = (request.payload.clone(), request.headers.clone());
        match timeout(ANSWER, self.client.send_request(subject.to_owned(), copy)).await {
            Ok(Ok(answer)) => Ok(Ok(answer.payload.into())),
            Ok(Err(error)) if error.kind() == RequestErrorKind::MaxPayloadExceeded => {
                Err(StoreError::Value(format!(
                    "mail of {} bytes and its headers exceed the NATS server's `max_payload` of {}",
                    request.payload.as_ref().map_or(0, |payload| payload.len()),
                    self.client.max_payload()
                )))
            }
            Ok(Err(error)) if error.kind() == RequestErrorKind::NoResponders => {
                Ok(Err("JetStream is not enabled (`nats-server -js`), or has lost the stream"))
            }
            _ => Ok(Err("the server does not answer, or does not permit the request")),
        }
    }

    pub fn failure(&self, why: impl Display) -> StoreError {
        StoreError::backend(format!("NATS at {}: {why}", self.server))
    }
}
