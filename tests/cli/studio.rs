//! `jianmu studio` in headless Chromium. The runs are this process's, and so another's than Studio's.

use fantoccini::key::Key;
use jianmu::prelude::*;
use jianmu::store::{Postgres, Sqlite};
use serde_json::Value;

use super::program;
use crate::support::Serving;
use crate::support::browser::Browser;
use crate::support::desk::{Job, fill, worker};
use crate::support::postgres::Server;

async fn operate(location: &str, store: impl Store + Clone) {
    fill(store.clone()).await;
    let start = || Serving::start(program(location).arg("studio"));
    let studio = start();
    let page = Browser::open(&studio.url).await;
    page.click("#index a", "failed").await;
    page.see(".result", "the gate is jammed").await;
    page.click(".node[data-path$=look_up][data-status=success]", "").await;
    page.see("#node .failure", "it is busy <img").await;
    page.see("#node dd", " ms").await;
    page.click("#needs", "4").await;
    page.see("#attention .request", "Did charge happen?").await;
    page.see("#attention .stuck", "a bug").await;
    page.photograph("attention").await;

    // Both Studio and the worker start afresh.
    drop(studio);
    page.see("#offline", "does not answer").await;
    let (studio, worker) = (start(), worker(store, true));
    page.client.goto(&format!("{}#kind=attention", studio.url)).await.unwrap();
    let steer = async {
        page.click("#attention button", "It happened").await;
        page.type_in("#ask-text", &format!("charged{}", &*Key::Enter)).await;
        page.see("#needs-count", "3").await;
        page.click("#attention button", "Retry").await;
        page.see("#needs-count", "2").await;
        page.click("#attention a", "question").await;
        page.click(".request button", "Answer").await;
        page.type_in("#ask-text", &format!("blue{}", &*Key::Enter)).await;
        page.see(".result", "blue").await;
        page.click("#tab-activity", "").await;
        page.see("#activity", "colour was answered").await;

        page.click("#index a", "signal").await;
        page.click("#signal", "").await;
        page.see("#ask-choice", "Packed").await;
        page.see("#ask-text", "").await.clear().await.unwrap();
        page.type_in("#ask-text", &format!(r#"{{"label": "A-7"}}{}"#, &*Key::Enter)).await;
        page.see(".result", "A-7").await;

        page.click("#index a", "approval").await;
        page.see(".request", "Approve pay?").await;
        page.type_in("#pause", &Key::Enter).await;
        page.see("#resume:focus", "").await;
        page.click("#cancel", "").await;
        page.click("#ask-send", "Cancel the run").await;
        page.see("#activity", "The run was cancelled").await;
        page.see(".node[data-path$=pay][data-status=halted]", "").await;
        page.see(".node[data-path$=look_up][data-status=success]", "").await;
        worker.join("stuck").await.unwrap();
    };
    worker.run(steer).await;
    assert_eq!(worker.handle("stuck").state::<Job>().await.unwrap().answer.unwrap(), "mended");
    assert_eq!(
        (page.count("main img").await, page.run("return window.pwned", &[]).await),
        (0, Value::Null)
    );
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(has_browser), ignore = "needs chromedriver")]
async fn it_steers_the_runs_of_another_process_on_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("runs.db");
    operate(path.to_str().unwrap(), Sqlite::open(&path).await.unwrap()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(all(has_browser, has_postgres)), ignore = "needs chromedriver and PostgreSQL")]
async fn it_steers_the_runs_of_another_process_on_postgres() {
    let server = Server::start();
    operate(&server.url(), Postgres::builder(server.url()).connect().await.unwrap()).await;
}
