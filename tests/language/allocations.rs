//! Once warm, the forms allocate nothing of their own.

use super::*;

#[node]
fn look(text: &str, #[local] ticks: &mut u32) -> Status {
    *ticks += 1;
    if text.is_empty() || *ticks > 1 { Status::Success } else { Status::Running }
}

#[subtree]
fn twice(label: &str, body: impl Node) {
    tree! { repeat(2) { sequence { look(text: label[1..]), body() } } }
}

#[test]
fn a_warm_tick_allocates_nothing() {
    let tree = tree! { <Shop> let count: u32 = 0; sequence {
        if let Some(code) = coupon { look(text: code) } else { check(|_| false) },
        match route { Route::Refund { order, .. } if order > count => total = order, _ => check(|_| false) },
        while count < 2 { count = count + 1 },
        timeout(|s| s.sla) { look(text: urls[1]) },
        for_each(url in urls, limit = 2) { sequence { let length = url.len(); look(text: url), has(length) } },
        twice(label: name) { look(text: name.trim()) },
        catch { selector { check(|_| false), force_failure { look(text: name) } }, std::fmt::Error => total = 0, _ => look(text: name) },
        force_success { saga { look(text: name) undo { look(text: name) }, shield { look(text: name) }, check(|_| false) } },
    } };
    let route = Route::Refund { order: 1, note: None };
    let mut runner =
        Runner::new(tree, Shop { coupon: Some("C".into()), route, sla: SECOND * 999, ..shop() });
    let mut run_once = || assert_eq!(crate::durable::settle(&mut runner), Status::Success);
    // The buffers of the items go round among the workers, until each has held the longest.
    (0..8).for_each(|_| run_once());
    assert_eq!(allocation_counter::measure(|| (0..20).for_each(|_| run_once())).count_total, 0);
}
