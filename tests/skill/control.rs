//! `if`, `while`, `catch`, `saga` and `shield` in a `tree.yaml`.

use std::time::Duration;

use jianmu::RequestKind;
use jianmu::model::Scripted;
use jianmu::prelude::*;
use jianmu::store::Memory;
use serde_json::json;

use super::trees::{head, lack, registry, result_of, yaml_job};
use super::{catalog, errand};
use crate::agent::failure_of;
use crate::durable::{Ledger, requests_of};

#[tokio::test]
async fn an_if_tests_a_key_or_compares_it() {
    let tree = "
if: $urgent
then: {same: {value: now}, to: result}
else:
  if: $topic
  is_not: bill
  then: {same: {value: later}, to: result}
  else: {same: {value: never}, to: result}";
    for (urgent, topic, result) in
        [(true, "bill", "now"), (false, "bug", "later"), (false, "bill", "never")]
    {
        let job = yaml_job("inputs: {urgent: boolean, topic: string}", tree, &Ledger::default());
        assert_eq!(result_of(job, json!({ "urgent": urgent, "topic": topic })).await, result);
    }
}

#[tokio::test]
async fn each_round_of_a_while_has_effects_of_its_own() {
    let tree = "
sequence:
  - {same: {value: A}, to: result}
  - while: $result
    is_not: A!!!
    do: {sequence: [{note: {what: round}}, {shout: {word: $result}, to: result}]}";
    let ledger = Ledger::default();
    assert_eq!(result_of(yaml_job("", tree, &ledger), "").await, "A!!!");
    assert_eq!(ledger.lines(), ["round"; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_catch_chooses_by_the_kind_of_failure_and_can_read_it() {
    let tree = "
catch: {if: $input, is: slow, then: {timeout: 1s, do: stall}, else: {shout: {word: $input}, to: result}}
cases: {timed_out: {same: {value: late}, to: result}}
else: {same: {value: $why.message}, to: result}
to: why";
    let result = async |input| result_of(yaml_job("", tree, &Ledger::default()), input).await;
    assert_eq!((result("hi").await, result("slow").await), (json!("HI!"), json!("late")));
    let why = result("").await;
    assert!(why.as_str().unwrap().ends_with("no word"), "{why}");
}

#[tokio::test]
async fn a_saga_goes_on_undoing_after_a_kill() {
    let tree = "
saga:
  - note: {what: reserve}
    undo: {note: {what: release}}
  - shield: {note: {what: charge}}
    undo: {pay: {cents: 5}, to: paid}
  - shout: {word: $input}
    to: result";
    let (store, ledger) = (Memory::new(), Ledger::default());
    let attach = async || {
        errand(yaml_job("", tree, &ledger), "").attach(store.clone(), "run").await.unwrap()
    };
    let request = requests_of(&mut attach().await).await.remove(0);
    assert_eq!(
        (request.kind(), ledger.lines().join(" ")),
        (RequestKind::Approval, "reserve charge".into())
    );
    let mut runner = attach().await;
    runner.resolve(request.id(), Answer::Approve).await.unwrap();
    let failure = failure_of(&mut runner).await.to_string();
    assert!(failure.ends_with("no word"), "{failure}");
    assert_eq!(ledger.lines(), ["reserve", "charge", "pay 5", "release"]);
}

const STALLING_SAGA: &str = "
saga:
  - note: {what: reserve}
    undo: {note: {what: release}}
  - note: {what: charge}
    undo: {pay: {cents: 5}, to: paid}
  - stall: {}";

#[tokio::test]
async fn a_cancel_undoes_a_saga_inside_a_skill_across_kills() {
    for is_killed_first in [false, true] {
        let (store, ledger) = (Memory::new(), Ledger::default());
        let attach = async || {
            let job = yaml_job("", STALLING_SAGA, &ledger);
            errand(job, "").attach(store.clone(), "run").await.unwrap()
        };
        let mut runner = attach().await;
        assert!(tokio::time::timeout(Duration::from_millis(200), runner.run()).await.is_err());
        if is_killed_first {
            drop(runner);
            runner = attach().await;
        }
        runner.handle().cancel();
        let request = requests_of(&mut runner).await.remove(0);
        assert_eq!(request.kind(), RequestKind::Approval);
        drop(runner);
        let mut runner = attach().await;
        runner.resolve(request.id(), Answer::Approve).await.unwrap();
        assert!(matches!(runner.run().await.unwrap(), Outcome::Cancelled));
        assert_eq!(ledger.lines(), ["reserve", "charge", "pay 5", "release"]);
        assert!(runner.requests().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_undoes_a_saga_in_a_skill_that_a_model_has_called() {
    #[derive(State, Default)]
    struct Talk {
        chat: Chat,
    }
    let tree = "saga: [{note: {what: reserve}, undo: {note: {what: release}}}, {stall: {}}]";
    let ledger = Ledger::default();
    let files = [("a/SKILL.md", &*head("direct", "")), ("a/tree.yaml", tree)];
    let (_root, skills) = catalog(&files, registry(&ledger));
    let agent =
        Agent::new(Scripted::new().call("skill_my_job", json!({ "input": "" }))).skills(skills);
    let tree = tree! { <Talk>
        timeout(Duration::from_secs(5)) { react(&mut chat, prompt = "Go.", agent = agent) -> _ }
    };
    let failure = failure_of(&mut Runner::new(tree, Talk::default())).await;
    assert_eq!(failure.kind(), jianmu::FailureKind::TimedOut);
    assert_eq!(ledger.lines(), ["reserve", "release"]);
}

#[tokio::test]
async fn a_while_that_starts_over_repeats_no_effect() {
    let tree = "
retry: 2
do:
  sequence:
    - {same: {value: A}, to: result}
    - while: $result
      is_not: A!!
      do: {sequence: [{note: {what: round}}, {shout: {word: $result}, to: result}]}
    - {shout: {word: $input}, to: result}";
    let ledger = Ledger::default();
    failure_of(&mut errand(yaml_job("", tree, &ledger), "")).await;
    assert_eq!(ledger.lines(), ["round"; 2]);
}

#[test]
fn the_forms_meet_the_checks_at_load() {
    let mistakes = [
        (
            "sequence: [{if: $input, is: a, then: {same: {value: 1}, to: x}}, {same: {value: $x}, to: result}]",
            "`x` may not have been written",
        ),
        (
            "sequence: [{while: $input, is: a, do: {same: {value: 1}, to: x}}, {same: {value: $x}, to: result}]",
            "`x` may not have been written",
        ),
        (
            "{catch: {same: {value: 1}, to: x}, else: {same: {value: $x}, to: result}}",
            "`x` may not have been written",
        ),
        (
            "saga: [{stall: {}, undo: {same: {value: $x}, to: result}}, {same: {value: 1}, to: x}]",
            "`x` may not have been written",
        ),
        ("{catch: stall, cases: {timedout: stall}}", "did you mean `timed_out`?"),
        ("{if: $input, is: a, is_not: b, then: stall}", "one of `is` and `is_not`"),
        ("{while: $input}", "`do"),
    ];
    for (tree, words) in mistakes {
        let why = lack(&[("a/SKILL.md", &head("direct", "")), ("a/tree.yaml", tree)]);
        assert!(why.contains(words), "{tree}: {why}");
    }
}
