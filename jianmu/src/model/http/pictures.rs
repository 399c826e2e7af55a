//! The pictures of earlier replies. Most protocols take pictures only from the user.

use std::borrow::Cow;

use crate::model::{Message, Role};

const ONLY_PICTURES: &str = "Here is the picture.";

/// Moves the pictures of each reply to the user's next message, unless the server `takes_back` that reply as it is.
pub(super) fn move_to_user(
    messages: &mut Cow<'_, [Message]>,
    takes_back: impl Fn(&Message) -> bool,
) {
    let must_move =
        |it: &Message| it.role() == Role::Assistant && it.has_files() && !takes_back(it);
    if !messages.iter().any(must_move) {
        return;
    }
    let mut pictures = Vec::new();
    for message in messages.to_mut() {
        if must_move(message) {
            pictures.extend_from_slice(message.images());
            *message = message.clone().with_images(Vec::new());
            if message.text().trim().is_empty() {
                *message = message.clone().with_text(ONLY_PICTURES.to_owned());
            }
        } else if message.role() == Role::User && !message.is_advice() && !pictures.is_empty() {
            let note = match pictures.len() {
                1 => "The first picture here is the one that you made.".to_owned(),
                count => format!("The first {count} pictures here are those that you made."),
            };
            let text = format!("[{note}]\n{}", message.text());
            pictures.extend_from_slice(message.images());
            *message = message.clone().with_text(text).with_images(std::mem::take(&mut pictures));
        }
    }
}
