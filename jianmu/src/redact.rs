//! Taking a secret out of text that a server wrote.

/// A shorter secret, such as `none`, is hidden only where it stands as a word of its own.
pub(crate) const DISTINCTIVE_LENGTH: usize = 8;

pub(crate) fn hide(text: &str, secret: &str) -> String {
    let (mut hidden, mut copied) = (String::new(), 0);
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
