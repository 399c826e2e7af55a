//! What a cancel does to results and answers that are on their way.

use jianmu::store::StoreError;
use jianmu::{AnswerError, RunHandle};

use super::*;

#[tokio::test(start_paused = true)]
async fn a_charge_leaves_its_receipt_or_a_request_whenever_the_cancel_comes() {
    let mut notes = BTreeSet::new();
    for (ticks, crashes) in (0..6).flat_map(|ticks| [(ticks, false), (ticks, true)]) {
        let (bank, store) = (Bank::default(), Memory::new());
        let tree = || {
            tree! { <Order> sequence { charge(bank = bank.clone(), who = "ann", delay = NOW) -> receipt, confirm() } }
        };
        let mut runner = stored(tree(), &store).await;
        for _ in 0..ticks {
            runner.tick();
        }
        if crashes {
            drop(runner);
            runner = stored(tree(), &store).await;
        }
        runner.handle().cancel();
        assert!(matches!(runner.run().await, Ok(Outcome::Cancelled)));
        let requests = store.requests("run").await.unwrap();
        let traces = requests.len() + usize::from(runner.state().receipt.is_some());
        assert!(traces >= bank.done().len() && traces <= 1, "{ticks} {crashes} {requests:?}");
        notes.extend(requests.iter().map(|request| request.note().to_owned()));
    }
    assert!(notes.iter().any(|note| note.contains("receipt for ann")), "{notes:?}");
}

#[tokio::test(start_paused = true)]
async fn a_charge_that_ends_as_its_race_is_lost_is_put_to_the_host() {
    #[node]
    async fn nap() {
        sleep(SECOND).await;
    }
    let bank = Bank::default();
    let mut runner = runner(
        tree! { <Order> race { nap(), charge(bank = bank.clone(), who = "ann", delay = SECOND) -> receipt } },
    );
    assert!(matches!(runner.run().await, Ok(Outcome::Succeeded)));
    assert_eq!((runner.state().receipt.as_deref(), runner.requests().len()), (None, 1));
}

#[tokio::test(start_paused = true)]
async fn an_answer_after_a_cancel_is_refused_unless_a_shield_waits_for_it() {
    for (is_shielded, is_by_store) in [(false, false), (false, true), (true, false), (true, true)] {
        let tree = if is_shielded {
            tree! { <Order> shield { confirm() } }.boxed()
        } else {
            tree! { <Order> confirm() }.boxed()
        };
        let store = Memory::new();
        let mut runner = stored(tree, &store).await;
        let request = request_of(&mut runner, RequestKind::Question).await;
        let yes = Answer::Value(true.into());
        let resolved = if is_by_store {
            let run = RunHandle::new(store.clone(), "run");
            run.cancel().await.unwrap();
            run.resolve(request.id(), yes).await
        } else {
            runner.handle().cancel();
            runner.resolve(request.id(), yes).await
        };
        match resolved {
            Ok(()) if is_shielded => {}
            Err(StoreError::Answer(AnswerError::NotOpen(_))) if !is_shielded => {}
            other => panic!("{other:?}, shielded: {is_shielded}, by the store: {is_by_store}"),
        }
        let outcome = runner.run().await.unwrap();
        assert!(matches!(outcome, Outcome::Cancelled | Outcome::Succeeded), "{outcome:?}");
    }
}
