//! Keeps configured values out of messages, even when a server repeats them.

use std::fmt;

use reqwest::Url;

use super::server::Server;
use crate::redact::{DISTINCTIVE_LENGTH, hide};

#[derive(Clone, Default)]
pub(super) struct Secrets(Vec<String>);

impl Secrets {
    pub fn add(&mut self, value: &str) {
        // A server may repeat only the token of `Bearer token`.
        let words = value.split_whitespace();
        let parts =
            words.clone().filter(|word| word.len() >= DISTINCTIVE_LENGTH).chain(words.last());
        for part in parts.chain([value.trim()]).filter(|part| !part.is_empty()) {
            self.0.extend([part.into(), part.escape_debug().collect(), part.replace('/', "\\/")]);
        }
        // Longest first, in case one holds another.
        self.0.sort_by(|a, b| b.len().cmp(&a.len()).then_with(|| a.cmp(b)));
        self.0.dedup();
    }

    pub fn add_all_of(&mut self, server: &Server) {
        match server {
            Server::Stdio(server) => server.env.values().for_each(|value| self.add(value)),
            Server::Http(server) => {
                server.headers.values().for_each(|value| self.add(value));
                let Ok(mut url) = Url::parse(&server.url) else { return };
                url.query_pairs().for_each(|(_, value)| self.add(&value));
                self.add(url.password().unwrap_or(url.username()));
                // Some services put the key in the path. Errors show a URL without its user.
                let _ = (url.set_username(""), url.set_password(None));
                self.add(url.as_str());
            }
        }
    }

    pub fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| hide(&text, secret))
    }

    /// The start of `text`. Hiding comes first, since a cut could split a value.
    pub fn quote(&self, text: &str) -> String {
        let mut text = self.hide(text);
        if let Some((end, _)) = text.char_indices().nth(1000) {
            text.replace_range(end.., "…");
        }
        text
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secrets")
    }
}
