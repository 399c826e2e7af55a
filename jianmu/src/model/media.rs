//! Pictures and PDFs in a message.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

const PDF: &str = "application/pdf";

/// A picture for a model, added with [`Message::with_image`](super::Message::with_image), or one that a model has made.
///
/// ```
/// let image = jianmu::model::Image::bytes("image/gif", b"GIF89a");
/// assert_eq!(serde_json::to_string(&image)?, r#"{"media_type":"image/gif","data":"R0lGODlh"}"#);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Image(MediaSource);

/// A PDF for a model, added with [`Message::with_document`](super::Message::with_document).
///
/// ```
/// let invoice = jianmu::model::Document::pdf("invoice.pdf", b"%PDF-1.4");
/// assert_eq!(invoice.as_base64(), Some(("application/pdf", "JVBERi0xLjQ=")));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Document {
    name: String,
    source: MediaSource,
}

/// Where the bytes of a picture or a PDF are.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
enum MediaSource {
    Inline { media_type: String, data: String },
    Link { url: String },
}

impl Image {
    /// The contents of an image file, with a media type such as `image/png`.
    pub fn bytes(media_type: impl Into<String>, bytes: impl AsRef<[u8]>) -> Self {
        Self(MediaSource::Inline { media_type: media_type.into(), data: STANDARD.encode(bytes) })
    }

    #[cfg(feature = "http")]
    pub(super) fn base64(media_type: impl Into<String>, data: &str) -> Self {
        Self(MediaSource::Inline { media_type: media_type.into(), data: data.to_owned() })
    }

    /// An image that the model's server fetches. A base64 `data:` URL is taken as bytes.
    pub fn url(url: impl Into<String>) -> Self {
        Self(MediaSource::from_url(url.into()))
    }

    /// The media type and the bytes in base64, unless the image is a link.
    pub fn as_base64(&self) -> Option<(&str, &str)> {
        self.0.as_base64()
    }

    /// The link, or a `data:` URL that holds the bytes.
    pub fn to_url(&self) -> String {
        self.0.to_url()
    }
}

impl Document {
    /// The contents of a PDF file. The model is told its `name`.
    pub fn pdf(name: impl Into<String>, bytes: impl AsRef<[u8]>) -> Self {
        let source =
            MediaSource::Inline { media_type: PDF.to_owned(), data: STANDARD.encode(bytes) };
        Self { name: name.into(), source }
    }

    /// A PDF that the model's server fetches. A base64 `data:` URL is taken as bytes.
    pub fn url(name: impl Into<String>, url: impl Into<String>) -> Self {
        Self { name: name.into(), source: MediaSource::from_url(url.into()) }
    }

    /// The file's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The media type and the bytes in base64, unless the document is a link.
    pub fn as_base64(&self) -> Option<(&str, &str)> {
        self.source.as_base64()
    }

    /// The link, or a `data:` URL that holds the bytes.
    pub fn to_url(&self) -> String {
        self.source.to_url()
    }
}

impl MediaSource {
    fn from_url(url: String) -> Self {
        match url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
            Some((kind, data)) => Self::Inline { media_type: kind.into(), data: data.into() },
            None => Self::Link { url },
        }
    }

    fn as_base64(&self) -> Option<(&str, &str)> {
        match self {
            Self::Inline { media_type, data } => Some((media_type, data)),
            Self::Link { .. } => None,
        }
    }

    fn to_url(&self) -> String {
        match self {
            Self::Inline { media_type, data } => format!("data:{media_type};base64,{data}"),
            Self::Link { url } => url.clone(),
        }
    }
}

impl fmt::Debug for MediaSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Inline { media_type, data } => {
                write!(f, "{media_type}, {} characters of base64", data.len())
            }
            Self::Link { url } => f.write_str(url),
        }
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Image({:?})", self.0)
    }
}
