//! The pictures and PDFs in a skill's input. As JSON, a model would get them only as base64 text.

use serde::Deserialize;
use serde_json::Value;

use crate::model::{Document, Image, Message};
use crate::tool::text_of;

/// The user's message that says `input`. Each file in `input` is attached, and the text names the file in its place.
pub(super) fn prompt_of(mut input: Value) -> Message {
    let mut files = Files::default();
    files.take_from(&mut input);
    let message = Message::user(text_of(&input));
    let message = files.images.into_iter().fold(message, Message::with_image);
    files.documents.into_iter().fold(message, Message::with_document)
}

#[derive(Default)]
struct Files {
    images: Vec<Image>,
    documents: Vec<Document>,
}

impl Files {
    /// A link to a picture looks like any other address, so it stays in the text.
    fn take_from(&mut self, value: &mut Value) {
        // Both kinds of file are objects with two fields. An object with more would lose the others.
        if value.as_object().is_some_and(|fields| fields.len() == 2) {
            if let Ok(image) = Image::deserialize(&*value)
                && image.as_base64().is_some_and(|(kind, _)| kind.starts_with("image/"))
            {
                self.images.push(image);
                *value = format!("[Image {}]", self.images.len()).into();
            } else if let Ok(document) = Document::deserialize(&*value)
                && document.as_base64().is_some_and(|(kind, _)| kind == "application/pdf")
            {
                *value = format!("[PDF: {}]", document.name()).into();
                self.documents.push(document);
            }
        }
        match value {
            Value::Object(fields) => fields.values_mut().for_each(|field| self.take_from(field)),
            Value::Array(items) => items.iter_mut().for_each(|item| self.take_from(item)),
            _ => {}
        }
    }
}
