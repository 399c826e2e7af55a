//! What a server's content is to a model: text, pictures and PDFs.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use serde_json::Value;

use super::secrets::Secrets;
use crate::model::{Document, Image, Message};
use crate::tool::ToolOutput;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Content blocks, gathered. Each file has a line of the text, which says where it stood.
#[derive(Default)]
pub(super) struct Content {
    lines: Vec<String>,
    images: Vec<Image>,
    documents: Vec<Document>,
}

impl Content {
    /// The content of a tool's result, with its structured content unless the blocks say the same.
    pub fn of_result(result: &Value, secrets: &Secrets) -> Self {
        let blocks = blocks_in(&result["content"]);
        let mut content = Self::of_blocks(blocks, secrets);
        let structured = &result["structuredContent"];
        if !structured.is_null() && !is_repeated(structured, blocks) {
            let mut text = structured.to_string();
            // Base64 as text would cost many tokens, and tell the model nothing.
            for data in blocks.iter().filter_map(base64_of).filter(|data| data.len() > 64) {
                text = text.replace(data, "[the file above]");
            }
            content.lines.push(secrets.for_results().hide(&text));
        }
        content
    }

    /// `blocks` are content blocks, or the contents of a resource.
    pub fn of_blocks(blocks: &[Value], secrets: &Secrets) -> Self {
        let mut content = Self::default();
        for block in blocks {
            content.add(block);
        }
        let secrets = secrets.for_results();
        for line in &mut content.lines {
            *line = secrets.hide(line);
        }
        content
    }

    fn add(&mut self, block: &Value) {
        let inner = block.get("resource").unwrap_or(block);
        if let Some(text) = text_of(block) {
            return self.lines.push(text.to_owned());
        }
        let facts = |keys: &[&str]| {
            Vec::from_iter(keys.iter().filter_map(|key| inner[key].as_str())).join(", ")
        };
        if block["type"] == "resource_link" {
            let facts = facts(&["uri", "name", "mimeType", "description"]);
            return self.lines.push(format!("[Resource: {facts}]"));
        }
        let Some(data) = base64_of(block) else {
            // A kind of block from a later revision, or one that the server made up.
            return self.lines.push(block.to_string());
        };
        let facts = facts(&["mimeType", "uri"]);
        let data = data.split_once(";base64,").map_or(data, |(_, data)| data);
        let bytes = BASE64.decode(String::from_iter(data.split_whitespace())).unwrap_or_default();
        // A picture that is not what its type says would make the model's server refuse every later
        // request of the chat, so the bytes decide.
        let line = if let Some(media_type) = image_type(&bytes) {
            self.images.push(Image::bytes(media_type, bytes));
            format!("[Image: {facts}]")
        } else if bytes.starts_with(b"%PDF-") {
            let name = inner["uri"].as_str().and_then(|uri| uri.rsplit('/').next());
            self.documents.push(Document::pdf(name.unwrap_or("document.pdf"), bytes));
            format!("[PDF: {facts}]")
        } else {
            let is_media = matches!(block["type"].as_str(), Some("image" | "audio"));
            let text =
                crate::text::decode(&bytes).ok().filter(|text| !is_media && !text.is_empty());
            text.unwrap_or_else(|| format!("[Not shown: {facts}]"))
        };
        self.lines.push(line);
    }

    pub fn text(&self) -> String {
        self.lines.join("\n")
    }

    pub fn into_output(self) -> ToolOutput {
        let output = ToolOutput::new(self.text());
        let output = self.images.into_iter().fold(output, ToolOutput::with_image);
        self.documents.into_iter().fold(output, ToolOutput::with_document)
    }

    pub fn into_user_message(self) -> Message {
        let message = Message::user(self.text());
        let message = self.images.into_iter().fold(message, Message::with_image);
        self.documents.into_iter().fold(message, Message::with_document)
    }
}

/// The blocks of a list. A lone block, or a bare string, counts as a list of one.
pub(super) fn blocks_in(content: &Value) -> &[Value] {
    match content {
        Value::Array(blocks) => blocks,
        Value::Null => &[],
        lone => std::slice::from_ref(lone),
    }
}

fn text_of(block: &Value) -> Option<&str> {
    block.as_str().or(block.get("resource").unwrap_or(block)["text"].as_str())
}

fn base64_of(block: &Value) -> Option<&str> {
    block["data"].as_str().or(block.get("resource").unwrap_or(block)["blob"].as_str())
}

/// Whether the text blocks hold all of `structured`. Servers' libraries wrap a value that is no object in
/// one with a single member, and give each item of a list a block of its own.
fn is_repeated(structured: &Value, blocks: &[Value]) -> bool {
    let texts = Vec::from_iter(blocks.iter().filter_map(text_of));
    let says = |text: &str, value: &Value| {
        value == text || serde_json::from_str(text).is_ok_and(|parsed: Value| parsed == *value)
    };
    if texts.iter().any(|text| says(text, structured)) {
        return true;
    }
    let wrapped = structured.get("result").or(structured.get("content"));
    let Some(wrapped) = wrapped.filter(|_| structured.as_object().is_some_and(|it| it.len() == 1))
    else {
        return false;
    };
    let is_itemized = wrapped.as_array().is_some_and(|items| {
        !items.is_empty()
            && items.len() == texts.len()
            && texts.iter().zip(items).all(|(text, item)| says(text, item))
    });
    is_itemized || texts.iter().any(|text| says(text, wrapped))
}

fn image_type(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}
