//! Reading a connection string as `psql` does. The driver knows only some of its settings for TLS.

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;

use super::tls::{Tls, Verify};
use crate::store::StoreError;

/// The settings that the driver is not shown.
const OURS: [&str; 5] = ["sslmode", "sslrootcert", "sslcert", "sslkey", "gssencmode"];

/// Where `psql` looks for a server when no host is given, on Debian and as PostgreSQL is shipped.
#[cfg(unix)]
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

/// The parser's own message can quote a piece of the password.
fn malformed() -> StoreError {
    StoreError::Value(
        "the PostgreSQL URL is malformed or has an unknown option; it should look like \
         `postgres://user:password@host:5432/database?sslmode=verify-full`"
            .into(),
    )
}

pub(super) fn parse(text: &str) -> Result<(Config, Tls), StoreError> {
    let is_url = ["postgres://", "postgresql://"].iter().any(|scheme| text.starts_with(scheme));
    let (rest, ours) =
        if is_url { split_url(text) } else { split_pairs(text) }.ok_or_else(malformed)?;
    let mut config: Config = rest.parse().map_err(|_| malformed())?;
    let setting = |name: &str| ours.iter().rfind(|it| it.0 == name).map(|it| it.1.clone());

    let root_file = setting("sslrootcert");
    let wants_system_roots = root_file.as_deref() == Some("system");
    let default_mode = if wants_system_roots { "verify-full" } else { "prefer" };
    let (mode, verify) = match setting("sslmode").as_deref().unwrap_or(default_mode) {
        "disable" => (SslMode::Disable, Verify::IfRootIsGiven),
        "allow" | "prefer" => (SslMode::Prefer, Verify::IfRootIsGiven),
        "require" => (SslMode::Require, Verify::IfRootIsGiven),
        "verify-ca" => (SslMode::Require, Verify::Issuer),
        "verify-full" => (SslMode::Require, Verify::IssuerAndName),
        _ => return Err(malformed()),
    };
    if setting("gssencmode").is_some_and(|mode| mode == "require") {
        return Err(StoreError::Value("`gssencmode=require` is not supported; use TLS".into()));
    }
    config.ssl_mode(mode);
    #[cfg(unix)]
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        SOCKET_FOLDERS.iter().for_each(|folder| _ = config.host(*folder));
    }
    if config.get_application_name().is_none() {
        config.application_name("jianmu");
    }
    let tls = Tls {
        is_used: mode != SslMode::Disable,
        verify: if wants_system_roots { Verify::IssuerAndName } else { verify },
        root_file: root_file.filter(|_| !wants_system_roots),
        root_pems: Vec::new(),
        client_files: setting("sslcert").zip(setting("sslkey")),
    };
    Ok((config, tls))
}

type Split = Option<(String, Vec<(String, String)>)>;

fn split_url(url: &str) -> Split {
    // A password may hold a bare `?`.
    let host = url.find('@').filter(|at| !url[..*at].contains('=')).unwrap_or(0);
    let Some(question) = url[host..].find('?') else { return Some((url.to_owned(), Vec::new())) };
    let (start, query) = url.split_at(host + question + 1);
    let (mut theirs, mut ours) = (Vec::new(), Vec::new());
    for pair in query.split('&') {
        match pair.split_once('=').filter(|(name, _)| OURS.contains(name)) {
            Some((name, value)) => {
                ours.push((
                    name.to_owned(),
                    percent_decode_str(value).decode_utf8().ok()?.into_owned(),
                ));
            }
            None => theirs.push(pair),
        }
    }
    Some((start.to_owned() + &theirs.join("&"), ours))
}

/// For the form `host=db sslmode='require'`.
fn split_pairs(mut text: &str) -> Split {
    let (mut theirs, mut ours) = (String::new(), Vec::new());
    while !text.trim_start().is_empty() {
        let (name, rest) = text.split_once('=')?;
        let (value, rest) = read_value(rest.trim_start())?;
        if OURS.contains(&name.trim()) {
            ours.push((name.trim().to_owned(), value));
        } else {
            theirs += &text[..text.len() - rest.len()];
            theirs += " ";
        }
        text = rest;
    }
    Some((theirs, ours))
}

/// A value, and what follows it. It may be in quotes, and a backslash escapes the next character.
fn read_value(text: &str) -> Option<(String, &str)> {
    let quoted = text.strip_prefix('\'');
    let (mut letters, mut value) = (quoted.unwrap_or(text).chars(), String::new());
    loop {
        match letters.next() {
            None if quoted.is_some() => return None,
            None => return Some((value, "")),
            Some('\\') => value.extend(letters.next()),
            Some('\'') if quoted.is_some() => return Some((value, letters.as_str())),
            Some(letter) if quoted.is_none() && letter.is_whitespace() => {
                return Some((value, letters.as_str()));
            }
            Some(letter) => value.push(letter),
        }
    }
}
