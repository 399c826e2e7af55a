//! A tree as the body of a `for_each`, over any collection.

use std::collections::{BTreeMap, BTreeSet, HashMap, LinkedList};

use super::*;

#[node]
fn count(page: &str) -> usize {
    page.len()
}

#[tokio::test]
async fn items_that_run_side_by_side_each_have_their_own_keys() {
    let tree = || {
        let suffix = String::from("?");
        tree! { <Shop> for_each(url in urls, limit = 3) { sequence {
            let page: String;
            page = url,
            act(what = "fetch") -> _,
            confirm(),
            if page.len() == 2 { say(what = suffix) },
            count(page) -> return,
        } } -> counts }
    };
    let (mut runner, _) = runner(tree(), shop());
    assert_eq!(crate::durable::requests_of(&mut runner).await.len(), 3);
    assert_eq!(runner.running()[2], "for_each/sequence[2]/confirm");
    let ending = run(tree, shop()).await;
    assert_eq!((&*ending.said, ending.shop.counts), ("fetch fetch fetch ?", Some(vec![1, 2, 3])));
}

#[tokio::test]
async fn a_body_may_be_a_call_with_an_expression_a_loop_or_another_for_each() {
    let tree = || {
        tree! { <Shop> sequence {
            for_each(url in urls, skip_failed) { count(page: format!("{url}{name}")) } -> counts,
            let letters = vec!["x".to_owned(), "y".to_owned()];
            for_each(url in urls) { for_each(letter in letters) { if url.len() < 3 { act(what: format!("{url}{letter}")) -> _ } } },
            for_each(letter in letters) { repeat(2) { act(what: letter) -> _ } },
            for_each(url in urls) { total = total + url.len() as u32 },
        } }
    };
    let ending = run(tree, shop()).await;
    assert_eq!(ending.said, "ax ay bbx bby x x y y");
    assert_eq!((ending.shop.counts, ending.shop.total), (Some(vec![4, 5, 6]), 6));
}

#[tokio::test]
async fn a_limit_from_the_state_holds_at_each_entry() {
    let tree = tree! { <Shop> for_each(url in urls, limit = |s| s.left) { sequence { confirm(), say(what: url) } } };
    let (mut runner, _) = runner(tree, shop());
    for left in [3, 1, 2] {
        runner.restart();
        runner.state_mut().left = left;
        assert_eq!(crate::durable::requests_of(&mut runner).await.len(), left as usize);
    }
}

#[tokio::test]
async fn sets_and_maps_are_gone_through_in_an_order_that_is_the_same_in_every_process() {
    #[derive(State)]
    struct Stock {
        names: BTreeSet<String>,
        queue: LinkedList<String>,
        prices: BTreeMap<String, u32>,
        hashed: HashMap<String, u32>,
    }
    let said = async || {
        let pairs = || ('a'..='f').map(String::from).zip(1..);
        let names = ["y", "x"].map(String::from);
        let stock = Stock {
            names: names.clone().into(),
            queue: names.into(),
            prices: pairs().take(2).collect(),
            hashed: pairs().collect(),
        };
        let tree = tree! { <Stock> sequence {
            for_each(what in names) { say(what) },
            for_each(what in queue) { say(what) },
            for_each((name, price) in prices) { sequence { check(|s| s.price > 0), say(what: format!("{name}{price}")) } },
            for_each(pair in hashed) { say(what: pair.0) },
        } };
        let ledger = Ledger::default();
        let _ = Runner::new(tree, stock).extension(ledger.clone()).run().await.unwrap();
        ledger.lines()
    };
    let lines = said().await;
    assert_eq!((lines[..6].join(" "), lines.len()), ("x y y x a1 b2".to_owned(), 12));
    assert_eq!(lines, said().await);
}
