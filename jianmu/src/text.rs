//! Small helpers for text: decoding a file's bytes, shortening, and hexadecimal. Those last two are a few lines each,
//! which is not worth a dependency.

use std::borrow::Cow;

/// The first `chars` characters, and `…` if there are more.
pub(crate) fn shorten(text: &str, chars: usize) -> Cow<'_, str> {
    text.char_indices()
        .nth(chars)
        .map_or(text.into(), |(end, _)| format!("{}…", &text[..end]).into())
}

/// Why a file's bytes are not text. Each message reads on from the file's name and a colon.
#[cfg(any(feature = "builtin", feature = "mcp", all(feature = "agent", feature = "testing")))]
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum DecodeError {
    #[error(
        "line {line} is not valid UTF-8; if the file is text in another encoding, such as Windows-1252, save it as UTF-8"
    )]
    Utf8 { line: usize },
    #[error("it has a UTF-16 byte-order mark, but is not valid UTF-16; save it as UTF-8")]
    Utf16,
    #[error(
        "it has NUL characters, so it is binary, UTF-32, or UTF-16 with no byte-order mark; if it is text, save it as UTF-8"
    )]
    Nul,
}

/// A file's text: UTF-8, or UTF-16 if a byte-order mark says so. The mark is not part of the text.
#[cfg(any(feature = "builtin", feature = "mcp", all(feature = "agent", feature = "testing")))]
pub(crate) fn decode(bytes: &[u8]) -> Result<String, DecodeError> {
    let (text, encoding, is_invalid) = encoding_rs::UTF_8.decode(bytes);
    if text.contains('\0') {
        Err(DecodeError::Nul)
    } else if !is_invalid {
        Ok(text.into_owned())
    } else if encoding == encoding_rs::UTF_8 {
        let valid = &bytes[..encoding_rs::Encoding::utf8_valid_up_to(bytes)];
        Err(DecodeError::Utf8 { line: valid.split(|byte| *byte == b'\n').count() })
    } else {
        Err(DecodeError::Utf16)
    }
}

/// Writes `bytes` in lower-case hexadecimal.
pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(all(test, any(feature = "builtin", feature = "mcp")))]
mod tests {
    use super::{DecodeError, decode};

    #[test]
    fn a_byte_order_mark_is_honoured_and_dropped() {
        let units = || "\u{feff}é😀\r\n".encode_utf16();
        let little = Vec::from_iter(units().flat_map(u16::to_le_bytes));
        let big = Vec::from_iter(units().flat_map(u16::to_be_bytes));
        for bytes in ["é😀\r\n".as_bytes(), "\u{feff}é😀\r\n".as_bytes(), &little, &big] {
            assert_eq!(decode(bytes).as_deref(), Ok("é😀\r\n"));
        }
    }

    #[test]
    fn what_is_not_valid_is_refused_with_its_cause() {
        assert_eq!(decode(b"one\ncaf\xe9\n"), Err(DecodeError::Utf8 { line: 2 }));
        assert_eq!(decode(b"\xff\xfea\0b"), Err(DecodeError::Utf16));
        assert_eq!(decode(b"a\0b\0"), Err(DecodeError::Nul));
        assert_eq!(decode(b"\xff\xfe\0\0a\0\0\0"), Err(DecodeError::Nul));
    }
}
