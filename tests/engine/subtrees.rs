//! Subtrees: their ports, private keys and results.

use jianmu::prelude::*;

#[derive(State, Default)]
struct Desk {
    topic: String,
    hint: Option<String>,
    log: Vec<String>,
    first: Option<String>,
    second: Option<String>,
    go: bool,
}

#[node]
fn shout(text: &str, log: &mut Vec<String>) -> String {
    log.push(text.into());
    text.to_uppercase()
}

#[node]
fn until(go: &bool) -> Status {
    if *go { Status::Success } else { Status::Running }
}

/// Shouts twice.
#[subtree]
fn research(topic: &str, go: bool, log: &mut Vec<String>) -> String {
    tree! { let notes: String;
        sequence {
            invert { has(notes) },
            shout(text: topic, &mut log) -> notes,
            until(go),
            shout(text: notes, &mut log) -> return,
        }
    }
}

#[test]
fn two_copies_keep_their_private_keys_apart_and_write_the_callers_keys_at_once() {
    let tree = tree! { <Desk>
        #[shared(log)]
        parallel { research(topic, go, &mut log) -> first, research(topic = "b", go, &mut log) -> second }
    };
    let mut runner = Runner::new(tree, Desk { topic: "a".into(), ..Desk::default() });
    assert_eq!(
        (runner.tick(), &*runner.state().log),
        (Status::Running, &["a", "b"].map(String::from)[..])
    );
    assert_eq!(
        runner.running(),
        ["parallel/research/sequence/until", "parallel/research#2/sequence/until"]
    );
    runner.state_mut().go = true;
    assert_eq!(runner.tick(), Status::Success);
    assert_eq!(
        (runner.state().first.as_deref(), runner.state().second.as_deref()),
        (Some("A"), Some("B"))
    );
}

#[test]
fn private_keys_are_absent_at_each_entry_after_a_finish_or_a_halt() {
    let mut runner =
        Runner::new(tree! { <Desk> research(topic, go, &mut log) -> _ }, Desk::default());
    assert_eq!(runner.tick(), Status::Running);
    runner.restart();
    runner.state_mut().go = true;
    assert_eq!([runner.tick(), runner.tick()], [Status::Success; 2]);
}

#[test]
fn subtrees_nest_are_generic_and_take_optional_ports() {
    #[subtree]
    fn or_else<T: Clone>(value: Option<&T>, fallback: &T) -> T {
        #[node]
        fn copy<T: Clone>(value: &T) -> T {
            value.clone()
        }
        tree! { selector { sequence { has(value), copy(value) -> return }, copy(value: fallback) -> return } }
    }
    #[subtree]
    fn outer(hint: Option<&String>, topic: &String, result: &mut Option<String>) {
        let shortest = 1;
        tree! { let chosen: String;
            sequence {
                check(|s| s.topic.len() >= shortest && s.chosen.is_none() && !matches!(s.hint, Some(hint) if hint == "no")),
                or_else(value: hint, fallback: topic) -> chosen,
                or_else(value: chosen, fallback: topic) -> result,
            }
        }
    }
    let run = |hint: Option<&str>| {
        let desk = Desk { topic: "topic".into(), hint: hint.map(String::from), ..Desk::default() };
        let mut runner = Runner::new(tree! { <Desk> outer(hint, topic, result: &mut first) }, desk);
        runner.tick();
        runner.into_state().first
    };
    assert_eq!(
        [run(None), run(Some("hint")), run(Some("no"))],
        [Some("topic".into()), Some("hint".into()), None]
    );
}

#[test]
fn a_description_has_names_docs_and_keys() {
    #[node(name = "yell", description = "Louder.")]
    fn renamed() {}
    let tree = tree! { <Desk>
        sequence {
            research(topic, go, &mut log) -> first,
            /// The last step.
            #[id("finale")]
            renamed(),
            renamed(),
        }
    };
    let nodes = Runner::new(tree, Desk::default()).describe();
    let node = |path| nodes.iter().find(|node| node.path() == path).unwrap();
    let research = node("sequence/research");
    assert_eq!(research.doc(), "Shouts twice.");
    assert_eq!(
        (research.reads().collect(), research.writes().collect()),
        (vec!["topic", "go"], vec!["log", "first"])
    );
    assert_eq!(
        (node("sequence/finale").kind(), node("sequence/finale").doc()),
        ("yell", "The last step.")
    );
    assert_eq!(node("sequence/yell").doc(), "Louder.");
    assert_eq!(node("sequence/research/sequence/shout#2").name(), "shout");
}
