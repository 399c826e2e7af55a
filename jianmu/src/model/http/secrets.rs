//! Keeps keys out of messages.

use percent_encoding::percent_decode_str;
use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};

use crate::model::error::excerpt;
use crate::redact::hide;

/// The strings that no message may show.
#[derive(Debug)]
pub(in crate::model) struct Secrets(Vec<SecretString>);

impl Secrets {
    /// Collects the key, and whatever in the URL may be one, in each spelling a server may echo.
    pub fn new(key: Option<&SecretString>, url: &Url) -> Self {
        let parameters = url.query().unwrap_or_default().split('&');
        let in_query = parameters.filter_map(|parameter| {
            let (name, value) = parameter.split_once('=')?;
            (!name.contains("version")).then_some(value)
        });
        let mut spellings: Vec<String> = in_query
            .chain([url.password().unwrap_or(url.username())])
            .chain(key.map(ExposeSecret::expose_secret))
            .filter(|secret| !secret.is_empty())
            .flat_map(|secret| {
                let decoded = percent_decode_str(secret).decode_utf8_lossy().into_owned();
                [secret.to_owned(), decoded, secret.replace('/', "\\/")]
            })
            .collect();
        // Longest first, in case one holds another.
        spellings.sort_by_key(|spelling| std::cmp::Reverse(spelling.len()));
        spellings.dedup();
        Self(spellings.into_iter().map(SecretString::from).collect())
    }

    /// A bounded piece of `text`, fit for a message. Hiding comes first: a cut could split a key.
    pub fn quote(&self, text: &str) -> String {
        let secrets = self.0.iter().map(ExposeSecret::expose_secret);
        excerpt(&secrets.fold(text.to_owned(), |text, secret| hide(&text, secret)))
    }
}
