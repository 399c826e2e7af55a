//! Once warm, a tick allocates nothing. The allocator counts for one thread, so tests can overlap.

use std::task::Poll;
use std::time::Duration;

use jianmu::ManualClock;
use jianmu::nodes::{log, wait, wait_forever};
use jianmu::prelude::*;

const MILLI: Duration = Duration::from_millis(1);

#[derive(State, Default)]
struct Keys {
    text: String,
    maybe: Option<String>,
    absent: Option<u32>,
    buffer: String,
    count: u32,
    open: bool,
    list: Vec<u32>,
    #[state(reset = "step")]
    scratch: u32,
}

fn keys() -> Keys {
    Keys {
        text: "some text".into(),
        maybe: Some("more".into()),
        buffer: "buffer".into(),
        list: vec![1, 2, 3],
        ..Keys::default()
    }
}

#[node]
fn bump(count: &mut u32) {
    *count += 1;
}

#[node]
fn says(status: Status) -> Status {
    status
}

/// Tokio's own `yield_now` allocates a list once for each `block_on`.
async fn yield_once() {
    let mut yielded = false;
    std::future::poll_fn(|cx| {
        cx.waker().wake_by_ref();
        if std::mem::replace(&mut yielded, true) { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

#[node]
async fn measure(text: &str, maybe: Option<&str>, buffer: &mut String, _cx: &Ctx) -> u32 {
    yield_once().await;
    buffer.pop();
    buffer.push('!');
    (text.len() + maybe.map_or(0, str::len)) as u32
}

/// The allocations of 200 ticks, after 50 to warm up, and how many of them ended a run.
fn warm_ticks(tree: impl Node<Keys>, between: fn(&mut Keys)) -> (u64, usize) {
    let clock = ManualClock::new();
    let mut runner = Runner::new(tree, keys()).clock(clock.clone());
    let mut ticks = |count| {
        let tick = |_: &usize| {
            clock.advance(MILLI);
            between(runner.state_mut());
            runner.tick_with(&mut 0_u8) != Status::Running
        };
        (0..count).filter(tick).count()
    };
    ticks(50);
    let mut runs = 0;
    (allocation_counter::measure(|| runs = ticks(200)).count_total, runs)
}

#[test]
fn the_counter_sees_an_allocation() {
    #[node]
    fn copy(text: &str) -> String {
        text.into()
    }
    assert_eq!(warm_ticks(tree! { <Keys> copy(text) -> buffer }, |_| {}), (200, 200));
}

#[test]
fn sync_nodes_allocate_nothing() {
    #[node]
    fn length(
        text: &str,
        #[local] memory: &mut u32,
        #[world] world: &mut u8,
        _cx: &Ctx,
    ) -> Result<u32, std::fmt::Error> {
        (*memory, *world) = (1, 1);
        Ok(text.len() as u32)
    }
    let tree = tree! { <Keys> sequence { bump(&mut count), length(text) -> scratch, has(maybe), length(text: maybe) -> _ } };
    assert_eq!(warm_ticks(tree, |_| {}), (0, 200));
}

#[test]
fn failing_conditions_allocate_nothing() {
    #[node]
    fn no() -> bool {
        false
    }
    #[node]
    fn nothing() -> Option<u32> {
        None
    }
    let tree = tree! { <Keys>
        selector {
            no(), nothing() -> count, says(status = Status::Failure), has(absent), check(|s| s.open),
            invert { bump(&mut count) }, force_failure { bump(&mut count) }, parallel { no(), no() }, parallel_any { no(), no() },
        }
    };
    assert_eq!(warm_ticks(tree, |_| {}), (0, 200));
}

#[test]
fn no_form_of_the_language_allocates() {
    #[node]
    async fn below(item: u32, limit: u32) -> bool {
        item < limit
    }
    #[subtree]
    fn inner(text: &str, maybe: Option<&str>, buffer: &mut String) -> u32 {
        tree! { let size: u32; sequence { measure(text, maybe, &mut buffer) -> size, measure(text, maybe, &mut buffer) -> return } }
    }
    let spliced = jianmu::tree::race([
        jianmu::tree::condition("yes", |_| true),
        tree! { <Keys> wait_forever() }.boxed(),
    ]);
    let tree = tree! { <Keys>
        sequence {
            #[id("pause")]
            wait(duration = MILLI),
            log(message: text),
            force_success { retry(2, backoff = MILLI) { timeout(MILLI) { wait_forever() } } },
            force_success { loop_until_success(2, abort = |s| s.open) { says(status = Status::Failure) } },
            race { repeat_forever { bump(&mut count) }, repeat(2) { says(status = Status::Success) } },
            match open { true => wait_forever(), false => inner(text, maybe, &mut buffer) -> count },
            for_each(item in list, limit = 2, skip_failed) { below(item, limit = 2) },
            splice(spliced),
        }
    };
    let (allocations, runs) = warm_ticks(tree, |_| {});
    assert!(allocations == 0 && runs > 10, "{allocations} allocations in {runs} runs");
}

#[test]
fn an_async_node_that_is_halted_and_restarted_allocates_nothing() {
    #[node]
    async fn hang(text: &str, buffer: &mut String, _cx: &Ctx) {
        buffer.clear();
        buffer.push_str(&text[..1]);
        std::future::pending().await
    }
    let tree =
        tree! { <Keys> reactive_sequence { check(|s| s.count % 4 != 0), hang(text, &mut buffer) } };
    assert_eq!(warm_ticks(tree, |keys| keys.count += 1), (0, 50));
}

#[test]
fn async_nodes_with_str_ports_allocate_nothing_under_run() {
    let tree = tree! { <Keys>
        reactive_sequence {
            check(|s| !s.open),
            timeout(1000 * 1000 * MILLI) { repeat(100) { measure(text, maybe, &mut buffer) -> count } },
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let mut runner = Runner::new(tree, keys());
    let _handle = runner.handle();
    let mut run = || {
        assert!(matches!(runtime.block_on(std::pin::pin!(runner.run())), Ok(Outcome::Succeeded)))
    };
    run();
    assert_eq!(allocation_counter::measure(run).count_total, 0);
    assert_eq!(runner.state().count, 13);
}
