//! The page of the support example, in headless Chromium.

use fantoccini::key::Key;
use serde_json::Value;

use crate::support::browser::Browser;
use crate::support::{Serving, example};

const HOSTILE: &str = "<img src=x onerror='window.pwned = 1'>";

impl Browser {
    async fn say(&self, text: &str) {
        self.type_in("#text", &format!("{text}{}", &*Key::Enter)).await;
    }
}

#[tokio::test]
#[cfg_attr(not(has_browser), ignore = "needs chromedriver")]
async fn it_queues_stops_approves_and_outlasts_its_server() {
    let folder = tempfile::tempdir().unwrap();
    let start = |port: &str| {
        Serving::start(
            example("support")
                .env_remove("JIANMU_MODEL")
                .arg(port)
                .arg(folder.path().join("support.db")),
        )
    };
    let server = start("0");
    let (page, port) = (Browser::open(&server.url).await, server.port().to_owned());
    // In one script, so that all of it happens within one reply however busy the machine is.
    let script = r#"
        const until = async (holds) => { while (!holds()) await new Promise((resolve) => setTimeout(resolve, 10)); };
        const say = (text) => { document.getElementById("text").value = text; document.getElementById("send").click(); };
        const shows = (css, text) => [...document.querySelectorAll(css)].some((it) => it.textContent.includes(text));
        say(arguments[0]);
        document.getElementById("send").click();
        await until(() => shows(".assistant", "I am"));
        say("Refund order 7");
        await until(() => shows(".user small", "Queued"));
        document.getElementById("stop").click();
    "#;
    page.run(script, &[HOSTILE.into()]).await;
    page.see(".assistant small", "Stopped").await;
    page.see(".user", HOSTILE).await;
    page.see(".request", r#"refund {"order":7}"#).await;
    page.say("Any news?").await;
    page.see(".assistant", "waits for an approval.").await;
    page.photograph("support").await;

    drop(server);
    page.see("#away", "away").await;
    page.say("Still there?").await;
    page.see(".user small", "Sending").await;
    let _server = start(&port);
    page.client.refresh().await.unwrap();
    page.see(".user + .assistant + .user + .assistant", "waits for an approval.").await;
    page.click(".request button", "Approve").await;
    page.see(".assistant", "order 7 has been refunded to local").await;
    page.client.refresh().await.unwrap();
    page.see(".request small", "Approved").await;
    assert_eq!(
        (page.count(".user").await, page.count("#log img, #away:not([hidden])").await),
        (4, 0)
    );
    assert_eq!(page.run("return window.pwned", &[]).await, Value::Null);
}
