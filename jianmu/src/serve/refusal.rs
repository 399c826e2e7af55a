//! Why a client does not get what it has asked for.

use axum::extract::rejection::JsonRejection;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::Server;
use crate::core::signal::SignalError;
use crate::store::StoreError;

pub(super) enum Refusal {
    /// The client is told this.
    Told(StatusCode, String),
    /// The server's settings say how much of this the client is told.
    Store(StoreError),
}

impl Refusal {
    pub fn new(status: StatusCode, why: impl Into<String>) -> Self {
        Self::Told(status, why.into())
    }

    pub fn bad(why: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, why)
    }

    pub fn explain(self, server: &Server) -> (StatusCode, String) {
        let error = match self {
            Self::Told(status, why) => return (status, why),
            Self::Store(error) => error,
        };
        let status = match &error {
            StoreError::Answer(_) | StoreError::Signal(SignalError::Ended(_)) => {
                StatusCode::CONFLICT
            }
            StoreError::Signal(SignalError::TooLarge { .. }) => StatusCode::PAYLOAD_TOO_LARGE,
            StoreError::Signal(SignalError::InboxFull(_)) => StatusCode::TOO_MANY_REQUESTS,
            passing if passing.may_pass() => {
                return (
                    StatusCode::SERVICE_UNAVAILABLE,
                    server.failure("the store is away", passing),
                );
            }
            other => {
                return (
                    StatusCode::INTERNAL_SERVER_ERROR,
                    server.failure("the server has failed", other),
                );
            }
        };
        (status, error.to_string())
    }

    pub fn into_response(self, server: &Server) -> Response {
        let (status, why) = self.explain(server);
        let mut response = (status, why).into_response();
        if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            response.headers_mut().insert(header::RETRY_AFTER, 1.into());
        }
        response
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl From<JsonRejection> for Refusal {
    fn from(rejection: JsonRejection) -> Self {
        Self::new(rejection.status(), crate::text::shorten(&rejection.body_text(), 500))
    }
}
