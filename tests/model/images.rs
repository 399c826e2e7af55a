//! Images in messages.

use jianmu::model::{Image, Message, Model, Reply, Scripted};
use jianmu::prelude::*;
use serde_json::json;

use super::{assert_says, send};
use crate::agent::{calls_then_reports, succeed, talk};

#[test]
fn images_are_stored_compactly_and_read_back() {
    let (gif, link) = (Image::bytes("image/gif", b"GIF89a"), "https://example.invalid/a.png");
    assert_eq!(Image::url(gif.to_url()), gif);
    let message = Message::user("").with_image(gif).with_image(Image::url(link));
    let images = json!([{ "media_type": "image/gif", "data": "R0lGODlh" }, { "url": link }]);
    let stored = json!({ "role": "user", "images": images });
    assert_eq!(serde_json::to_value(&message).unwrap(), stored);
    assert_eq!(serde_json::from_value::<Message>(stored).unwrap(), message);
}

#[tokio::test]
async fn a_system_message_may_have_no_images() {
    let history = [Message::system("Look.").with_image(Image::bytes("image/gif", b"GIF89a"))];
    let error = send(&Model::new(Scripted::new()), &history).await.unwrap_err();
    assert_says(&error, "message 0 has images");
}

#[tokio::test]
async fn an_agent_that_is_a_tool_passes_on_the_pictures_of_its_answer() {
    let gif = Image::bytes("image/gif", b"GIF89a");
    let drawing = Reply::new(Message::assistant("A cat.").with_image(gif.clone()));
    let painter = Agent::new(Scripted::new().reply(drawing)).into_tool("painter", "Draws.");
    let model = calls_then_reports(vec![("painter", json!({ "task": "Draw." }))]);
    let mut runner = talk(Agent::new(model).tools(painter));
    succeed(&mut runner).await;
    let result = &runner.state().chat.messages()[2];
    assert_eq!((result.text(), result.images()), ("A cat.", &[gif][..]));
}
