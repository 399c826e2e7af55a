//! Taking a secret out of text that a server wrote.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

/// The characters that a server percent-encodes when it puts a secret in a URL.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A shorter secret, such as `none`, is hidden only where it stands as a word of its own.
pub(crate) const DISTINCTIVE_LENGTH: usize = 8;

/// Every way in which the secrets may be written. No message may show any of these strings.
#[derive(Clone, Default)]
pub(crate) struct Spellings(Vec<String>);

impl Spellings {
    /// Adds `secret`, in each way that a server may echo it.
    pub fn add(&mut self, secret: &str) {
        for form in [secret, &percent_decode_str(secret).decode_utf8_lossy()] {
            let json = serde_json::Value::from(form).to_string();
            let json = &json[1..json.len() - 1];
            let in_url = utf8_percent_encode(form, RESERVED).to_string();
            self.0.extend([form.into(), json.into(), json.replace('/', "\\/"), in_ascii(json)]);
            self.0.extend([in_url.replace("%2F", "/"), in_url.replace("%20", "+"), in_url]);
            // As Rust and Python quote it.
            self.0.push(form.escape_debug().collect());
            self.0.push(form.replace('\\', r"\\").replace('\'', r"\'"));
        }
        self.0.retain(|spelling| !spelling.is_empty());
        // Longest first, in case one holds another.
        self.0.sort_by(|a, b| b.len().cmp(&a.len()).then_with(|| a.cmp(b)));
        self.0.dedup();
    }

    /// Replaces each secret in `text` with `[redacted]`.
    pub fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| hide(&text, secret))
    }
}

impl fmt::Debug for Spellings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[redacted]")
    }
}

/// `json` with each character outside ASCII as a `\u` escape, as some JSON writers give it.
fn in_ascii(json: &str) -> String {
    let escaped = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(escaped).collect()
}

fn hide(text: &str, secret: &str) -> String {
    let mut hidden = String::new();
    let mut copied = 0;
    for (start, _) in text.match_indices(secret) {
        let end = start + secret.len();
        let inside_a_word = text[..start].ends_with(char::is_alphanumeric)
            || text[end..].starts_with(char::is_alphanumeric);
        if secret.len() >= DISTINCTIVE_LENGTH || !inside_a_word {
            hidden.extend([&text[copied..start], "[redacted]"]);
            copied = end;
        }
    }
    hidden + &text[copied..]
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_secret_is_hidden_however_a_server_quotes_it() {
        for (secret, echo) in [
            ("p@ss/word!22", "p%40ss%2Fword%2122"),
            ("p@ss/word!22", "p%40ss/word%2122"),
            ("two words", "two+words"),
            ("Grüße2024x", r"Gr\u00fc\u00dfe2024x"),
            ("it's\"secret", r#"it's\"secret"#),
            ("it's\"secret", r#"it\'s"secret"#),
        ] {
            let mut spellings = super::Spellings::default();
            spellings.add(secret);
            assert_eq!(spellings.hide(&format!("<{echo}>")), "<[redacted]>");
        }
    }
}
