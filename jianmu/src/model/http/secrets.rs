//! Keeps keys out of messages.

use percent_encoding::percent_decode_str;
use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};

use crate::model::error::excerpt;

/// A key shorter than this, such as `x`, is also part of ordinary words, which stay readable.
const DISTINCTIVE_LENGTH: usize = 8;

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

fn hide(text: &str, secret: &str) -> String {
    let mut hidden = String::new();
    let mut copied = 0;
    for (start, _) in text.match_indices(secret) {
        let end = start + secret.len();
        let inside_a_word = text[..start].ends_with(char::is_alphanumeric)
            || text[end..].starts_with(char::is_alphanumeric);
        if secret.len() >= DISTINCTIVE_LENGTH || !inside_a_word {
            hidden.push_str(&text[copied..start]);
            hidden.push_str("[redacted]");
            copied = end;
        }
    }
    hidden + &text[copied..]
}
