//! The page's files, and what it can ask for.

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Router, middleware};

use super::guard::{self, Guard};
use super::sources::Sources;
use super::{act, lists, view};
use crate::core::failure::error_chain;

/// The limit on a request's size. It is above the arguments of any call that a person would edit.
const MAX_BODY: usize = 8 << 20;

macro_rules! assets {
    ($($kind:literal: $($name:literal)*;)*) => {
        [$($(($name, concat!($kind, "; charset=utf-8"), include_str!(concat!("assets/", $name))),)*)*]
    };
}

const ASSETS: [(&str, &str, &str); 16] = assets! {
    "text/html": "index.html";
    "text/css": "studio.css";
    "image/svg+xml": "icon.svg";
    "text/javascript": "activity.js" "api.js" "attention.js" "conversation.js" "dom.js" "inspector.js" "main.js"
        "place.js" "requests.js" "result.js" "run.js" "swarm.js" "tree.js";
};

pub(super) fn router(guard: Guard, sources: Arc<Sources>) -> Router {
    let root = format!("/{}/", guard.token);
    let mut router = Router::new()
        .route(&format!("{root}api/index"), get(lists::index))
        .route(&format!("{root}api/attention"), get(lists::attention))
        .route(&format!("{root}api/run"), get(view::run))
        .route(&format!("{root}api/export"), get(view::export))
        .route(&format!("{root}api/act"), post(act::act));
    #[cfg(feature = "swarm")]
    {
        router = router.route(&format!("{root}api/swarm"), get(lists::swarm));
    }
    for (name, kind, text) in ASSETS {
        let path = format!("{root}{}", name.trim_end_matches("index.html"));
        router = router.route(&path, get(async move || ([(header::CONTENT_TYPE, kind)], text)));
    }
    router
        .route(root.trim_end_matches('/'), get(Redirect::temporary(&root)))
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .layer(middleware::from_fn_with_state(Arc::new(guard), guard::check))
        .with_state(sources)
}

/// An error for the page, which shows the text.
pub(super) struct Refusal(pub String);

impl<E: std::error::Error + 'static> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self(error_chain(&error))
    }
}

impl Refusal {
    pub fn because(why: &str) -> Self {
        Self(why.to_owned())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (StatusCode::CONFLICT, self.0).into_response()
    }
}
