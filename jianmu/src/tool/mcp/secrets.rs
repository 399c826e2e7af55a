//! Keeps a server's secrets out of messages, even when the server repeats them.
//!
//! Hiding every configured value would blank out words such as `true` and `1`, which a model needs in
//! order to understand an error. So a value is a secret if its name says so, or if it looks like a key.
//!
//! A successful result is data, which a model may write back, so a wrong guess there would spoil it. In a result, a
//! value is hidden only if it is known to be a secret, and could not be an ordinary word.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::server::Server;
use crate::core::lock;
use crate::redact::{DISTINCTIVE_LENGTH, Spellings};
use crate::text::shorten;

/// A name with a word that ends in one of these is a secret's: `API_KEY`, `PGPASSWORD`, `x-auth`.
const SECRET_ENDINGS: &str = "auth authorization bearer cookie credential credentials creds jwt key keys \
    pass passcode passphrase passwd password pw pwd secret secrets session sessionid signature token";
/// The same, but only as whole words.
const SECRET_WORDS: &str = "pat pin sig";
/// A name that ends in one of these says something about a secret, and is none: `TOKEN_FILE`, `AUTH_MODE`.
const ABOUT_WORDS: &str =
    "dir enabled endpoint file format method mode name path timeout type uri url";
/// A name that ends in one of these is a setting's, even if its value has digits: `AWS_REGION`.
const SETTING_WORDS: &str =
    "agent bucket database db email host hostname model project region user username version";
const PLAIN_VALUES: &str = "true false yes no on off 0 1 none null";

/// An unbroken run of this many letters and digits is a key, wherever it stands.
const KEY_RUN: usize = 20;

/// How many OAuth tokens are remembered. Older ones have long been replaced.
const REMEMBERED_TOKENS: usize = 4;

#[derive(Clone, Default)]
pub(super) struct Secrets {
    /// What is hidden in errors: the known secrets, and the values that only look like keys.
    configured: Spellings,
    /// The part of `configured` that is hidden in successful results too.
    certain: Spellings,
    /// Shared by the clones, since tokens come and go while a server is in use.
    tokens: Arc<Mutex<VecDeque<String>>>,
}

impl Secrets {
    /// Adds a value that is known to be a secret.
    pub fn add(&mut self, value: &str) {
        self.add_suspected(value);
        for part in parts_of(value).filter(|part| is_unmistakable(part)) {
            self.certain.add(part);
        }
    }

    /// Adds a value that looks like a key, but may be the id of something.
    fn add_suspected(&mut self, value: &str) {
        for part in parts_of(value) {
            self.configured.add(part);
        }
    }

    /// Adds whatever is secret in the value of the variable, header or option `name`.
    pub fn add_named(&mut self, name: &str, value: &str) {
        let value = value.trim().trim_matches(['"', '\'']);
        let last_word = name.rsplit(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
        let is_harmless = is_among(last_word, ABOUT_WORDS) || is_among(value, PLAIN_VALUES);
        if !is_harmless && names_a_secret(name) {
            self.add(value);
        } else if !is_harmless && looks_like_a_key(value) && !is_among(last_word, SETTING_WORDS) {
            self.add_suspected(value);
        }
        self.add_within(value);
    }

    /// Adds the secrets inside a URL, a JSON object, a connection string or a header, and any plain key.
    fn add_within(&mut self, value: &str) {
        if is_one_word(value) && longest_run(value) >= KEY_RUN {
            self.add_suspected(value);
        }
        if let Ok(Value::Object(members)) = serde_json::from_str(value) {
            for (name, member) in members {
                self.add_named(
                    &name,
                    &member.as_str().map_or_else(|| member.to_string(), String::from),
                );
            }
            return;
        }
        value.split_whitespace().for_each(|word| self.add_url(word));
        // Each level of a value such as `a=a=a=…` would take a frame of the stack.
        if value.matches(['=', ':']).count() > 64 {
            return;
        }
        for part in value.split([';', '\n']) {
            // One header, one setting, or several settings such as `host=db password=x`.
            let header = part.split_once(':').filter(|(name, _)| is_name(name));
            let pairs = match header {
                Some((_, rest)) if rest.starts_with("//") => Vec::new(),
                Some(header) => vec![header],
                None if part.split_whitespace().filter(|word| word.contains('=')).count() == 1 => {
                    Vec::from_iter(part.split_once('='))
                }
                None => part.split_whitespace().filter_map(|word| word.split_once('=')).collect(),
            };
            for (name, value) in pairs.into_iter().filter(|(name, _)| is_name(name)) {
                self.add_named(name.trim(), value);
            }
        }
    }

    /// Adds the secrets in a URL. The URL is taken apart by hand, since a database's URL with several hosts does not parse.
    fn add_url(&mut self, word: &str) {
        let Some((scheme, rest)) = word.split_once("://") else { return };
        let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (user, place) = address.rsplit_once('@').unwrap_or(("", address));
        match user.split_once(':') {
            Some((_, password)) => self.add(password),
            // With no password, the user's name is the key.
            None if scheme.contains("http") && !user.contains('/') => self.add(user),
            None => {}
        }
        for segment in place.split('/').skip(1).filter(|segment| looks_like_a_key(segment)) {
            self.add_suspected(segment);
        }
        for (name, value) in query.split('&').filter_map(|pair| pair.split_once('=')) {
            if !value.contains("://") {
                self.add_named(name, value);
            }
        }
    }

    /// Adds the secrets in the settings of `server`.
    pub fn with_those_of(mut self, server: &Server) -> Self {
        self.tokens = Arc::default();
        match server {
            Server::Stdio(server) => {
                server.env.iter().for_each(|(name, value)| self.add_named(name, value));
                let mut option = None;
                for arg in &server.args {
                    match option.filter(|_| !arg.starts_with('-')) {
                        Some(option) if names_a_secret(option) => self.add_named(option, arg),
                        _ => self.add_within(arg),
                    }
                    option = arg.strip_prefix('-').filter(|option| !option.contains('='));
                }
            }
            Server::Http(server) => {
                server.headers.iter().for_each(|(name, value)| self.add_named(name, value));
                self.add_within(&server.url);
                self.add(server.oauth.secret.as_deref().unwrap_or_default());
            }
        }
        self
    }

    /// Adds an OAuth token that is about to be sent.
    pub fn add_token(&self, token: &str) {
        let mut tokens = lock(&self.tokens);
        if !tokens.iter().any(|known| known == token) {
            tokens.push_front(token.to_owned());
            tokens.truncate(REMEMBERED_TOKENS);
        }
    }

    /// Hides everything that may be a secret in the text of an error.
    pub fn hide(&self, text: &str) -> String {
        self.with_tokens(&self.configured).hide(text)
    }

    /// The secrets to hide in whatever else the server sends.
    pub fn for_results(&self) -> Spellings {
        self.with_tokens(&self.certain)
    }

    /// Hides the secrets in each string of `value`, which is not an error.
    pub fn hide_in_json(&self, value: &mut Value) {
        let spellings = self.for_results();
        let mut unvisited = vec![value];
        while let Some(value) = unvisited.pop() {
            match value {
                Value::String(text) => *text = spellings.hide(text),
                Value::Array(items) => unvisited.extend(items),
                Value::Object(members) => unvisited.extend(members.values_mut()),
                _ => {}
            }
        }
    }

    fn with_tokens(&self, spellings: &Spellings) -> Spellings {
        let mut spellings = spellings.clone();
        for token in lock(&self.tokens).iter() {
            spellings.add(token);
        }
        spellings
    }

    /// The start of `text`. Hiding comes first, since a cut could split a value.
    pub fn quote(&self, text: &str) -> String {
        shorten(&self.hide(text), 1000).into_owned()
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.configured.fmt(f)
    }
}

/// A secret, and the words of it that a server may repeat alone, such as the token of `Bearer token`.
fn parts_of(secret: &str) -> impl Iterator<Item = &str> {
    let long_words = secret.split_whitespace().filter(|word| word.len() >= DISTINCTIVE_LENGTH);
    long_words.chain(secret.split_whitespace().last()).chain([secret.trim()])
}

/// Whether ordinary data would not hold `secret` by chance, as it may hold `postgres`, `created_at` or a path.
fn is_unmistakable(secret: &str) -> bool {
    let is_words = secret.chars().all(|c| c.is_alphabetic() || "-_./ ".contains(c));
    let is_path = secret.starts_with(['/', '~']) && std::path::Path::new(secret).exists();
    secret.len() >= DISTINCTIVE_LENGTH
        && !is_path
        && (!is_words || longest_run(secret) >= 16 || secret.len() >= 24)
}

fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| word.eq_ignore_ascii_case(listed))
}

fn is_name(text: &str) -> bool {
    text.trim().chars().all(|c| c.is_alphanumeric() || "-_. ".contains(c))
}

fn names_a_secret(name: &str) -> bool {
    name.to_lowercase().split(|c: char| !c.is_alphanumeric()).any(|word| {
        let word = word.trim_end_matches(|c: char| c.is_ascii_digit());
        is_among(word, SECRET_WORDS)
            || SECRET_ENDINGS.split(' ').any(|ending| word.ends_with(ending))
    })
}

/// Whether `value` is one word, and not a path, a URL or a list.
fn is_one_word(value: &str) -> bool {
    let is_place =
        value.starts_with(['/', '.', '~']) || value.contains(":\\") || value.contains("://");
    !is_place && !value.contains(|c: char| c.is_whitespace() || c == ',')
}

fn longest_run(value: &str) -> usize {
    value.split(|c: char| !c.is_ascii_alphanumeric()).map(str::len).max().unwrap_or(0)
}

/// Whether `value` is one long word that no person would choose for a setting.
fn looks_like_a_key(value: &str) -> bool {
    let has_digit = value.contains(|c: char| c.is_ascii_digit());
    let has_letter = value.contains(|c: char| c.is_ascii_alphabetic());
    is_one_word(value)
        && ((value.len() >= 12 && has_digit && has_letter) || longest_run(value) >= 16)
}
