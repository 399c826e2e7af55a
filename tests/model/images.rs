//! Images in messages.

use jianmu::model::{Image, Message, Model, Scripted};
use serde_json::json;

use super::{assert_says, send};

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
async fn only_a_user_message_may_have_images() {
    let history = [Message::system("Look.").with_image(Image::bytes("image/gif", b"GIF89a"))];
    let error = send(&Model::new(Scripted::new()), &history).await.unwrap_err();
    assert_says(&error, "message 0 has images");
}
