//! A picture in a message.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

/// A picture for a model, added with [`Message::with_image`](super::Message::with_image).
///
/// ```
/// let image = jianmu::model::Image::bytes("image/gif", b"GIF89a");
/// assert_eq!(serde_json::to_string(&image)?, r#"{"media_type":"image/gif","data":"R0lGODlh"}"#);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Image(Source);

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
enum Source {
    Inline { media_type: String, data: String },
    Link { url: String },
}

impl Image {
    /// The contents of an image file, with a media type such as `image/png`.
    pub fn bytes(media_type: impl Into<String>, bytes: impl AsRef<[u8]>) -> Self {
        Self(Source::Inline { media_type: media_type.into(), data: STANDARD.encode(bytes) })
    }

    /// An image that the model's server fetches. A base64 `data:` URL is taken as bytes.
    pub fn url(url: impl Into<String>) -> Self {
        let url = url.into();
        Self(match url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
            Some((kind, data)) => Source::Inline { media_type: kind.into(), data: data.into() },
            None => Source::Link { url },
        })
    }

    /// The media type and the bytes in base64, unless the image is a link.
    pub fn as_base64(&self) -> Option<(&str, &str)> {
        match &self.0 {
            Source::Inline { media_type, data } => Some((media_type, data)),
            Source::Link { .. } => None,
        }
    }

    /// The link, or a `data:` URL that holds the bytes.
    pub fn to_url(&self) -> String {
        match &self.0 {
            Source::Inline { media_type, data } => format!("data:{media_type};base64,{data}"),
            Source::Link { url } => url.clone(),
        }
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Source::Inline { media_type, data } => {
                write!(f, "Image({media_type}, {} characters of base64)", data.len())
            }
            Source::Link { url } => write!(f, "Image({url})"),
        }
    }
}
