//! Whether a `while` that is entered again starts over or goes on, and that it repeats no effect either way.

use jianmu::nodes::wait_forever;

use super::*;

#[tokio::test]
async fn a_retry_does_not_repeat_the_effects_of_a_round_that_has_failed() {
    let tree = || {
        tree! { <Shop> retry(2) { while left > 0 { sequence {
            act(what = "take") -> _,
            total = total + 1,
            if total == 1 { refuse() },
            left = left - 1,
        } } } }
    };
    assert_eq!(run(tree, Shop { left: 2, ..shop() }).await.said, "take take");
}

#[tokio::test]
async fn a_loop_that_counts_in_a_let_repeats_no_effect_when_it_starts_over() {
    let tree = || {
        tree! { <Shop> retry(2) { sequence {
            let round = 0;
            while round < 3 { sequence {
                act(what: format!("{round}")) -> receipt,
                say(what: format!("got{receipt}")),
                if round == 2 && total == 0 { sequence { total = 1, refuse() } },
                round = round + 1,
            } },
        } } }
    };
    assert_eq!(run(tree, shop()).await.said, "0 got0 1 got1 2 got2 got0 got1 got2");
}

#[tokio::test]
async fn a_loop_whose_let_outlasts_a_retry_goes_on_where_it_was() {
    let tree = || {
        tree! { <Shop> let round = 0_u32; let tries = 2_u32;
            retry(|s| s.tries) { while round < 3 { sequence {
                act(what = "take") -> _,
                check(|s| s.round < 3),
                if round == 1 && total == 0 { sequence { total = 1, refuse() } },
                round = round + 1,
            } } }
        }
    };
    assert_eq!(run(tree, shop()).await.said, "take take take");
}

#[tokio::test]
async fn a_loop_starts_over_only_if_its_counter_depends_on_nothing_that_it_leaves() {
    #[subtree]
    fn take(what: &str, total: &mut u32) {
        tree! { sequence { act(what) -> _, total = total + 1, if total == 2 { refuse() } } }
    }
    let loops: [&dyn Fn() -> BoxNode<Shop>; 4] = [
        &|| tree! { <Shop> sequence { left = 0, while left < 3 { sequence { take(what: urls[left as usize], &mut total), left = left + 1 } } } },
        &|| tree! { <Shop> let next = left; while next < 3 { sequence { take(what: urls[next as usize], &mut total), next = next + 1, left = next } } },
        &|| tree! { <Shop> let rounds = 0; while !urls.is_empty() && rounds < 9 { sequence { take(what: urls[0], &mut total), urls = urls[1..], rounds = rounds + 1 } } },
        &|| tree! { <Shop> let is_done = false; while !is_done { sequence { take(what: urls[left as usize], &mut total), left = left + 1, if left == 3 { is_done = true } } } },
    ];
    for looping in loops {
        assert_eq!(
            run(|| tree! { <Shop> retry(2) { splice(looping()) } }, shop()).await.said,
            "a bb ccc"
        );
    }
}

#[tokio::test]
async fn a_loop_goes_on_under_an_inner_node_and_starts_over_under_the_one_that_sets_its_counter() {
    /// Fails in its second and its fourth round of all, or withdraws the work there.
    #[subtree]
    fn take_three(left: &mut u32, total: &mut u32, is_withdrawn: &mut bool, withdraws: bool) {
        tree! { while left < 3 { sequence {
            act(what: format!("{left}")) -> _,
            total = total + 1,
            if total == 2 || total == 4 {
                if withdraws { sequence { is_withdrawn = true, wait_forever() } } else { refuse() }
            },
            left = left + 1,
        } } }
    }
    let looping = |withdraws: bool| tree! { <Shop> take_three(&mut left, &mut total, &mut is_withdrawn, withdraws = withdraws) };
    let interrupted = |work: BoxNode<Shop>| {
        tree! { <Shop> reactive_selector {
            sequence { check(|s| s.is_withdrawn), confirm(), is_withdrawn = false, confirm(), refuse() },
            splice(work),
        } }
    };
    let fails_once =
        || tree! { <Shop> if receipt.is_none() { sequence { receipt = String::new(), refuse() } } };
    let trees: [&dyn Fn() -> BoxNode<Shop>; 4] = [
        &|| tree! { <Shop> retry(3) { sequence { left = 0, retry(2) { splice(looping(false)) } } } },
        &|| tree! { <Shop> retry(3) { sequence { left = 0, splice(interrupted(looping(true))), splice(fails_once()) } } },
        &|| tree! { <Shop> retry(3) { sequence { left = 0, reactive_sequence { check(|s| s.total < 99), splice(looping(false)) } } } },
        &|| interrupted(tree! { <Shop> sequence { left = 0, retry(2) { splice(looping(true)) } } }),
    ];
    for tree in trees {
        let ending = run(tree, shop()).await;
        assert_eq!((&*ending.said, ending.shop.left), ("0 1 2", 3));
    }
}

#[tokio::test]
async fn a_loop_starts_over_whichever_form_sets_its_counter() {
    #[subtree]
    fn take(left: &mut u32) {
        tree! { sequence { act(what: format!("{left}")) -> _, left = left + 1 } }
    }
    #[subtree]
    fn wrap(body: impl Node) {
        tree! { sequence { body() } }
    }
    let beginnings: [&dyn Fn() -> BoxNode<Shop>; 7] = [
        &|| tree! { <Shop> sequence { left = 0, while left < 2 { take(&mut left) } } },
        &|| tree! { <Shop> sequence { left = 0, take(&mut left) } },
        &|| tree! { <Shop> parallel { left = 0, name = String::new() } },
        &|| tree! { <Shop> if is_withdrawn { left = 1 } else { left = 0 } },
        &|| tree! { <Shop> selector { sequence { refuse(), left = 1 }, left = 0 } },
        &|| tree! { <Shop> timeout(SECOND) { retry(2) { left = 0 } } },
        &|| tree! { <Shop> wrap() { left = 0 } },
    ];
    for beginning in beginnings {
        let tree = || {
            tree! { <Shop> retry(2) { sequence {
                splice(beginning()),
                while left < 4 { take(&mut left) },
                if total == 0 { sequence { total = 1, refuse() } },
            } } }
        };
        assert_eq!(run(tree, shop()).await.said, "0 1 2 3");
    }
}

#[node]
fn set_to(value: u32, counter: &mut u32) {
    *counter = value;
}

/// Acts on `left`, and fails the second time that any loop gets here.
#[subtree]
fn take_and_fail_once(left: &u32, total: &mut u32) {
    tree! { sequence { act(what: format!("{left}")) -> _, total = total + 1, if total == 2 { refuse() } } }
}

#[tokio::test]
async fn a_loop_starts_over_if_its_counter_is_back_though_the_tree_shows_no_reset() {
    let counting = || tree! { <Shop> while left < 3 { sequence { take_and_fail_once(left, &mut total), left = left + 1 } } };
    let trees: [&dyn Fn() -> BoxNode<Shop>; 10] = [
        &|| tree! { <Shop> sequence { set_to(value = 0, counter: &mut left), splice(counting()) } },
        &|| tree! { <Shop> sequence { if !is_withdrawn { left = 0 }, splice(counting()) } },
        &|| tree! { <Shop> catch { splice(counting()), _ => sequence { left = 0, refuse() } } },
        &|| tree! { <Shop> sequence { set_to(value = 0, counter: &mut left), retry(2) { splice(counting()) } } },
        &|| tree! { <Shop> sequence { force_success { left = 0 }, splice(counting()) } },
        // A checkpoint looks like a reset, and sets nothing back.
        &|| {
            tree! { <Shop> sequence {
                left = sla.as_secs() as u32,
                catch { splice(counting()), _ => force_failure { sla = SECOND * left } },
            } }
        },
        // The condition also tests a key that goes on counting.
        &|| tree! { <Shop> sequence { left = 0, while left < 3 && total < 9 { sequence { take_and_fail_once(left, &mut total), left = left + 1 } } } },
        // The loop adds to the list that it goes through.
        &|| {
            tree! { <Shop> sequence { left = 0, while (left as usize) < urls.len().min(3) { sequence {
                act(what: format!("{}", urls[left as usize].len() - 1)) -> _,
                urls = [urls.clone(), vec![String::new()]].concat(),
                total = total + 1,
                if total == 2 { refuse() },
                left = left + 1,
            } } } }
        },
        // The condition tests only a flag.
        &|| {
            tree! { <Shop> sequence { left = 0, while !is_withdrawn { sequence {
                take_and_fail_once(left, &mut total), left = left + 1, is_withdrawn = left == 3,
            } } } }
        },
        // The effect is given a key that each round works out from the counter.
        &|| {
            tree! { <Shop> sequence { set_to(value = 0, counter: &mut left), while left < 3 { sequence {
                name = format!("{left}"), act(what: name) -> _, total = total + 1, if total == 2 { refuse() }, left = left + 1,
            } } } }
        },
    ];
    for (index, body) in trees.into_iter().enumerate() {
        let ending = run(|| tree! { <Shop> retry(2) { splice(body()) } }, shop()).await;
        assert_eq!((&*ending.said, ending.shop.left), ("0 1 2", 3), "tree {index}");
    }
}

#[tokio::test]
async fn a_loop_that_is_set_back_by_some_rounds_repeats_none_of_them() {
    let tree = || {
        tree! { <Shop> retry(2) { sequence {
            if left > 2 { left = left - 2 },
            while left < 5 { sequence {
                act(what: format!("{left}")) -> _,
                total = total + 1,
                if total == 4 { refuse() },
                left = left + 1,
            } },
        } } }
    };
    assert_eq!(run(tree, shop()).await.said, "0 1 2 3 4");
}

#[tokio::test]
async fn a_loop_goes_on_if_a_node_before_it_has_only_added_work() {
    #[node]
    fn refill(urls: &mut Vec<String>) {
        urls.push("more".into());
    }
    let tree = || {
        tree! { <Shop> retry(2) { sequence {
            refill(&mut urls),
            while !urls.is_empty() { sequence {
                act(what: urls[0]) -> _,
                total = total + 1,
                if total == 2 { refuse() },
                urls = urls[1..],
            } },
        } } }
    };
    assert_eq!(run(tree, shop()).await.said, "a bb ccc more more");
}

#[tokio::test]
async fn a_loop_goes_on_if_only_the_first_attempt_sets_its_counter() {
    let tree = || {
        tree! { <Shop> retry(2) { sequence {
            if total == 0 { left = 0 },
            while left < 3 { sequence {
                act(what = "take") -> _,
                total = total + 1,
                if total == 2 { refuse() },
                left = left + 1,
            } },
        } } }
    };
    assert_eq!(run(tree, shop()).await.said, "take take take");
}

#[tokio::test]
async fn a_loop_in_a_subtree_starts_over_if_its_caller_sets_the_counter() {
    #[subtree]
    fn take_three(left: &mut u32, total: &mut u32) {
        tree! { while left < 3 { sequence {
            act(what: format!("{left}")) -> _,
            total = total + 1,
            if total == 2 { refuse() },
            left = left + 1,
        } } }
    }
    #[subtree]
    fn zero(left: &mut u32) {
        tree! { left = 0 }
    }
    let trees: [&dyn Fn() -> BoxNode<Shop>; 3] = [
        &|| {
            tree! { <Shop> retry(2) { sequence { left = 0, take_three(&mut left, &mut total) } } }
                .boxed()
        },
        &|| {
            tree! { <Shop> retry(2) { sequence { zero(&mut left), take_three(&mut left, &mut total) } } }.boxed()
        },
        &|| {
            tree! { <Shop> sequence { left = 0, retry(2) { take_three(&mut left, &mut total) } } }
                .boxed()
        },
    ];
    for tree in trees {
        assert_eq!(run(tree, shop()).await.said, "0 1 2");
    }
}

#[tokio::test(start_paused = true)]
async fn a_loop_starts_over_when_a_swarm_restarts_its_agent() {
    #[node]
    fn fail_once(cx: &Ctx) -> bool {
        let is_first = !ledger(cx).lines().contains(&"failed".to_owned());
        if is_first {
            ledger(cx).add("failed");
        }
        !is_first
    }
    let ledger = Ledger::default();
    let witness = ledger.clone();
    let role = jianmu::swarm::Role::tree("counter", move |(): ()| {
        let tree = tree! { <Shop> while left < 3 { sequence {
            act(what: format!("{left}")) -> _,
            if left == 1 { fail_once() },
            left = left + 1,
        } } };
        Runner::new(tree, shop()).extension(witness.clone())
    });
    let swarm = Swarm::builder().roles(role).start().await.unwrap();
    swarm.spawn("counter", ()).await.unwrap().join::<serde_json::Value>().await.unwrap();
    assert_eq!(ledger.lines().join(" "), "0 1 failed 2");
}

#[tokio::test]
async fn a_loop_goes_on_if_what_is_reset_only_follows_its_counter() {
    let round =
        || tree! { <Shop> sequence { take_and_fail_once(left, &mut total), left = left + 1 } };
    let trees: [&dyn Fn() -> BoxNode<Shop>; 3] = [
        &|| {
            tree! { <Shop> let goes_on = true; while goes_on { sequence {
                take_and_fail_once(left, &mut total),
                left = left + 1,
                selector { check(|s| s.left < 3), goes_on = false },
            } } }
        },
        &|| {
            tree! { <Shop> let goes_on = true; while goes_on { sequence {
                splice(round()),
                force_success { sequence { check(|s| s.left == 3), goes_on = false } },
            } } }
        },
        &|| {
            tree! { <Shop> let remaining = 3 - left; let done = 0_u32; while done < remaining { sequence {
                take_and_fail_once(left, &mut total),
                left = left + 1,
                done = done + 1,
            } } }
        },
    ];
    for (index, body) in trees.into_iter().enumerate() {
        let ending = run(|| tree! { <Shop> retry(2) { splice(body()) } }, shop()).await;
        assert_eq!(ending.said, "0 1 2", "tree {index}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_round_that_a_shield_or_a_saga_finishes_during_a_halt_is_finished() {
    /// Takes two seconds, and counts.
    #[node]
    async fn take_slowly(left: &mut u32, cx: &Ctx) -> Result<(), StepError> {
        act(&left.to_string(), cx).await?;
        tokio::time::sleep(SECOND * 2).await;
        *left += 1;
        Ok(())
    }
    let trees: [BoxNode<Shop>; 5] = [
        tree! { <Shop> timeout(SECOND) { while left < 3 { shield { take_slowly(&mut left) } } } },
        tree! { <Shop> timeout(SECOND) { while left < 3 { saga { take_slowly(&mut left) } } } },
        tree! { <Shop> while left < 3 { timeout(SECOND) { shield { take_slowly(&mut left) } } } },
        tree! { <Shop> sequence { if total > 0 { left = 0 }, timeout(SECOND) { while left < 3 { shield { take_slowly(&mut left) } } } } },
        tree! { <Shop> timeout(SECOND) { repeat_forever { sequence { check(|s| s.left < 3), shield { take_slowly(&mut left) } } } } },
    ];
    for (index, body) in trees.into_iter().enumerate() {
        let (mut runner, ledger) = runner(tree! { <Shop> retry(5) { splice(body) } }, shop());
        let _ = runner.run().await.unwrap();
        assert_eq!(
            (ledger.lines().join(" "), runner.state().left),
            ("0 1 2".into(), 3),
            "tree {index}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_total_that_an_attempt_resets_is_worked_out_again_from_all_the_mail() {
    #[node]
    async fn next_price(cx: &Ctx) -> Result<u32, jianmu::BoxError> {
        Ok(cx.receive().await?.payload()?)
    }
    /// Fails once, when it is first asked about the `last` price.
    #[subtree]
    fn fail_at(price: &u32, last: &u32, is_withdrawn: &mut bool) {
        tree! { if price == last && !is_withdrawn { sequence { is_withdrawn = true, refuse() } } }
    }
    let trees: [fn() -> BoxNode<Shop>; 4] = [
        || {
            tree! { <Shop> sequence {
                let sum = 0_u32;
                left = 1,
                while left != 0 { sequence { next_price() -> left, sum = sum + left } },
                fail_at(price: left, last = 0, &mut is_withdrawn),
                total = sum,
            } }
        },
        || {
            tree! { <Shop> retry(2) { sequence {
                let sum = 0_u32;
                let stop = false;
                while !stop { sequence { next_price() -> left, sum = sum + left, stop = left == 0 } },
                fail_at(price: left, last = 0, &mut is_withdrawn),
                total = sum,
            } } }
        },
        || {
            tree! { <Shop> let sum = 0_u32; let stop = false; sequence {
                while !stop { sequence { next_price() -> left, fail_at(price: left, last = 30, &mut is_withdrawn), sum = sum + left, stop = left == 0 } },
                total = sum,
            } }
        },
        || {
            tree! { <Shop> sequence {
                let sum = 0_u32;
                let stop = false;
                while !stop { sequence {
                    let mail: jianmu::swarm::Mail;
                    jianmu::swarm::receive_mail() -> mail,
                    left = mail.payload::<u32>().unwrap(),
                    sum = sum + left,
                    stop = left == 0,
                } },
                fail_at(price: left, last = 0, &mut is_withdrawn),
                total = sum,
            } }
        },
    ];
    for (index, tree) in trees.into_iter().enumerate() {
        let role = jianmu::swarm::Role::tree("cart", move |(): ()| Runner::new(tree(), shop()));
        let swarm = Swarm::builder().roles(role).start().await.unwrap();
        let cart = swarm.spawn("cart", ()).await.unwrap();
        for price in [10, 20, 20, 30, 0] {
            swarm.send(cart.id(), price).await.unwrap();
        }
        let shop = tokio::time::timeout(SECOND * 99, cart.join::<Shop>()).await.unwrap().unwrap();
        assert_eq!((shop.total, shop.is_withdrawn), (80, true), "tree {index}");
    }
}
