//! Saving and loading a runner, as a game does: with no store and no async runtime.

use jianmu::ManualClock;
use jianmu::nodes::wait;
use jianmu::store::StoreError;

use super::*;

fn patrol(clock: &ManualClock) -> Runner<Shop> {
    let tree = tree! { <Shop> sequence {
        let bonus = total + 1;
        for_each(url in urls, limit = 2) { sequence { wait(duration: SECOND * url.len() as u32), return = url.len() + bonus as usize } } -> counts,
        while left < 2 { left = left + 1 },
    } };
    Runner::new(tree, shop()).clock(clock.clone())
}

/// The number of frames that it takes, and its state then.
fn play(mut between_frames: impl FnMut(Runner<Shop>, &ManualClock) -> Runner<Shop>) -> (u32, Shop) {
    let clock = ManualClock::new();
    let (mut runner, mut frames) = (patrol(&clock), 1);
    while runner.tick() == Status::Running {
        runner.state_mut().urls.clear();
        runner = between_frames(runner, &clock);
        clock.advance(SECOND / 2);
        frames += 1;
    }
    (frames, runner.into_state())
}

#[test]
fn a_run_that_is_saved_and_loaded_after_every_frame_ends_as_any_other() {
    let reloaded = play(|mut runner, clock| patrol(clock).load(&runner.save().unwrap()).unwrap());
    assert_eq!(reloaded, play(|runner, _| runner));
    assert_eq!(reloaded.1.counts, Some(vec![2, 3, 4]));
}

#[test]
fn a_saved_run_goes_on_in_a_changed_tree_and_keeps_its_finished_effects() {
    let (mut old, ledger) =
        runner(tree! { <Shop> retry(2) { sequence { act(what = "a") -> _, confirm() } } }, shop());
    old.tick();
    let tree = tree! { <Shop> retry(2) { sequence { act(what = "a") -> _, confirm(), say(what = "new") } } };
    let mut new =
        Runner::new(tree, shop()).extension(ledger.clone()).load(&old.save().unwrap()).unwrap();
    assert_eq!(new.requests(), old.requests());
    for answer in [false, true] {
        let resolved = new.resolve(new.requests()[0].id(), Answer::Value(answer.into()));
        futures_util::FutureExt::now_or_never(resolved).unwrap().unwrap();
        crate::durable::settle(&mut new);
    }
    assert_eq!(ledger.lines(), ["a", "new"]);
}

#[test]
fn a_save_that_is_cut_short_or_is_none_is_refused() {
    let clock = ManualClock::new();
    let mut runner = patrol(&clock);
    runner.tick();
    let saved = runner.save().unwrap();
    for bad in (0..saved.len() - 1).map(|length| &saved[..length]).chain([&b"{}"[..], b"\xff\xfe"])
    {
        let error = patrol(&clock).load(bad).map(drop).unwrap_err();
        assert!(matches!(error, StoreError::Corrupt(_)), "{error}");
    }
}

#[test]
fn a_restart_with_a_new_state_forgets_the_old_one_and_all_progress() {
    let mut runner = Runner::new(tree! { <Shop> repeat(3) { total = total + 1 } }, shop());
    runner.tick();
    runner.restart_with(Shop { total: 10, ..Shop::default() }).unwrap();
    assert_eq!(crate::durable::settle(&mut runner), Status::Success);
    assert_eq!(runner.into_state(), Shop { total: 13, ..Shop::default() });
}
