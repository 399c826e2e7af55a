//! What a tree relies on across a wait must be there after a resume.

use jianmu::prelude::*;
use jianmu::store::Memory;
use serde::{Deserialize, Serialize};

use super::{attached, requests_of};
use crate::agent::succeed;

#[derive(State, Serialize, Deserialize)]
struct Basket {
    items: Vec<String>,
    prices: Option<Vec<String>>,
    #[serde(skip)]
    token: Option<String>,
}

impl Default for Basket {
    fn default() -> Self {
        Self { items: vec!["tea".into(), "laptop".into()], prices: None, token: None }
    }
}

#[node]
async fn ask_price(item: &str, cx: &Ctx) -> Result<String, jianmu::StepError> {
    let price: u32 = cx.question("price", item).await?;
    Ok(format!("{item} {price}"))
}

#[tokio::test]
async fn for_each_resumes_with_the_list_that_it_had_on_entry() {
    let store = Memory::new();
    let tree = || tree! { <Basket> for_each(item in items) { ask_price(item) } -> prices };
    for price in [3, 900] {
        let mut runner = attached(tree(), &store).await;
        requests_of(&mut runner).await;
        runner.handle().update(|basket| drop(basket.items.remove(0)));
        let request = requests_of(&mut runner).await.remove(0);
        store.resolve("run", request.id(), Answer::Value(price.into())).await.unwrap();
    }
    let mut runner = attached(tree(), &store).await;
    succeed(&mut runner).await;
    assert!(runner.state().items.is_empty());
    assert_eq!(runner.into_state().prices.unwrap(), ["tea 3", "laptop 900"]);
}

#[tokio::test]
async fn a_write_by_the_host_before_a_resume_is_not_stored_over() {
    let tree = || tree! { <Basket> for_each(item in items) { ask_price(item) } -> items };
    for adds_item in [false, true] {
        let store = Memory::new();
        for price in [3, 900] {
            let mut runner = attached(tree(), &store).await;
            requests_of(&mut runner).await;
            if adds_item && price == 3 {
                runner.handle().update(|basket| basket.items.push("pen".into()));
            }
            let request = requests_of(&mut runner).await.remove(0);
            store.resolve("run", request.id(), Answer::Value(price.into())).await.unwrap();
        }
        let mut runner = attached(tree(), &store).await;
        let has_succeeded = matches!(runner.run().await.unwrap(), Outcome::Succeeded);
        let items: &[&str] =
            if adds_item { &["tea", "laptop", "pen"] } else { &["tea 3", "laptop 900"] };
        assert_eq!(has_succeeded, !adds_item);
        assert_eq!(runner.state().items, items);
    }
}

#[node]
fn log_in() -> String {
    "secret".into()
}

#[node]
fn pay(token: &str) -> bool {
    token == "secret"
}

#[tokio::test]
async fn a_key_that_is_not_stored_may_not_be_needed_after_a_wait() {
    let trees = [
        tree! { <Basket> sequence { log_in() -> token, ask_price(item = "tea") -> _, pay(token) } }
            .boxed(),
        tree! { <Basket> sequence {
            splice(tree! { <Basket> log_in() -> token }),
            ask_price(item = "tea") -> _,
            check(|s| s.token.iter().any(|token| token == "secret")),
        } }
        .boxed(),
    ];
    for tree in trees {
        let attached = Runner::new(tree, Basket::default()).attach(Memory::new(), "run").await;
        let error = attached.err().expect("a refusal").to_string();
        assert!(error.contains("`token`") && error.contains("serde skips it"), "{error}");
    }
}

#[tokio::test]
async fn a_key_that_is_not_stored_may_be_used_between_waits() {
    let tree = tree! { <Basket> sequence { log_in() -> token, pay(token) } };
    succeed(&mut attached(tree, &Memory::new()).await).await;
}

#[tokio::test]
async fn a_skipped_field_inside_a_key_may_not_be_needed_after_a_wait() {
    #[derive(Default, Serialize, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Session {
        #[serde(skip)]
        token: String,
        last_token: Option<String>,
        #[serde(rename = "t", alias = "spare")]
        spare: Option<String>,
    }
    #[derive(State, Default, Serialize, Deserialize)]
    struct Shop {
        session: Session,
    }
    #[subtree]
    fn check_out(session: &mut Session) {
        tree! { sequence { log_in() -> session.token, ask_price(item = "tea") -> _, pay(token: session.token) } }
    }
    let attach =
        |tree: BoxNode<Shop>| Runner::new(tree, Shop::default()).attach(Memory::new(), "run");
    let direct = tree! { <Shop>
        sequence { log_in() -> session.token, ask_price(item = "tea") -> _, pay(token: session.token) }
    };
    for tree in [direct.boxed(), tree! { <Shop> check_out(&mut session) }.boxed()] {
        let error = attach(tree).await.err().expect("a refusal").to_string();
        assert!(error.contains("`session.token` is written before a wait"), "{error}");
    }
    let sound = tree! { <Shop>
        sequence {
            log_in() -> session.token,
            pay(token: session.token),
            log_in() -> session.last_token,
            log_in() -> session.spare,
            ask_price(item = "tea") -> _,
            pay(token: session.last_token),
            pay(token: session.spare),
        }
    };
    requests_of(&mut attach(sound.boxed()).await.unwrap()).await;
}
