//! Reads a list that a server gives in pages.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{
    ClientRequest, ListPromptsRequest, ListResourceTemplatesRequest, ListResourcesRequest,
    ListToolsRequest, PaginatedRequestParams,
};
use serde_json::Value;
use tokio::time::Instant;

use super::request::{Pending, RequestError};
use super::session::Session;
use crate::core::digest::digest;

const MAX_PAGES: usize = 1000;
const MAX_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug)]
pub(super) enum List {
    Tools,
    Resources,
    ResourceTemplates,
    Prompts,
}

#[derive(Default)]
pub(super) struct Listing {
    pub items: Vec<Value>,
    /// Why later pages are missing, if they are.
    pub cut_short: Option<RequestError>,
}

impl List {
    pub fn method(self) -> String {
        self.request(None).method().to_owned()
    }

    /// The member of a page that holds its items.
    fn key(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::Resources => "resources",
            Self::ResourceTemplates => "resourceTemplates",
            Self::Prompts => "prompts",
        }
    }

    fn request(self, cursor: Option<String>) -> ClientRequest {
        let page = PaginatedRequestParams::default().with_cursor(cursor);
        match self {
            Self::Tools => ListToolsRequest::with_param(page).into(),
            Self::Resources => ListResourcesRequest::with_param(page).into(),
            Self::ResourceTemplates => ListResourceTemplatesRequest::with_param(page).into(),
            Self::Prompts => ListPromptsRequest::with_param(page).into(),
        }
    }

    fn is_offered(self, session: &Session) -> bool {
        let capabilities = session.capabilities();
        match self {
            Self::Tools => capabilities.tools.is_some(),
            Self::Resources | Self::ResourceTemplates => capabilities.resources.is_some(),
            Self::Prompts => capabilities.prompts.is_some(),
        }
    }

    /// Reads the pages within `limit`. It fails only if the first page does: rmcp's own walk loses all
    /// the pages to one bad cursor.
    pub async fn read(
        self,
        session: &Arc<Session>,
        limit: Duration,
    ) -> Result<Listing, RequestError> {
        let mut listing = Listing::default();
        if !self.is_offered(session) {
            return Ok(listing);
        }
        let began = Instant::now();
        let mut cursor: Option<String> = None;
        let (mut cursors, mut items, mut bytes) = (HashSet::new(), HashSet::new(), 0);
        while cursors.len() < MAX_PAGES && bytes <= MAX_BYTES {
            let time_left = limit.saturating_sub(began.elapsed());
            let (page, next) = match self.page(session, cursor.clone(), time_left).await {
                Ok(page) => page,
                // Many servers that have resources lack the method for templates.
                Err(RequestError::NoSuchMethod(_)) if matches!(self, Self::ResourceTemplates) => {
                    return Ok(listing);
                }
                Err(fault) if cursor.is_none() => return Err(fault),
                Err(fault) => {
                    // An empty cursor is a cursor by the protocol, but most servers mean "no more" by it.
                    listing.cut_short = Some(fault).filter(|_| cursor.as_deref() != Some(""));
                    return Ok(listing);
                }
            };
            let (known, is_empty) = (listing.items.len(), page.is_empty());
            for item in page {
                let text = item.to_string();
                if items.insert(digest([text.as_bytes()])) {
                    bytes += text.len();
                    listing.items.push(item);
                }
            }
            let repeats_items = !is_empty && listing.items.len() == known;
            cursor = next.filter(|next| cursors.insert(digest([next.as_bytes()])));
            if cursor.is_none() || repeats_items {
                return Ok(listing);
            }
        }
        let why = format!("the list has over {MAX_PAGES} pages or {} MiB", MAX_BYTES >> 20);
        listing.cut_short = Some(RequestError::Failed(why));
        Ok(listing)
    }

    /// A page's items, and the cursor of the next.
    async fn page(
        self,
        session: &Arc<Session>,
        cursor: Option<String>,
        limit: Duration,
    ) -> Result<(Vec<Value>, Option<String>), RequestError> {
        let mut page = Pending::result_of(session, self.request(cursor), limit).await?;
        let next = page["nextCursor"].as_str().map(String::from);
        match page.get_mut(self.key()).map(Value::take) {
            Some(Value::Array(items)) => Ok((items, next)),
            // Go writes an empty list as `null`.
            None | Some(Value::Null) => Ok((Vec::new(), next)),
            Some(_) => Err(RequestError::Unreadable(format!("`{}` is not a list", self.key()))),
        }
    }
}
