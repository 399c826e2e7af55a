use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jianmu_rules::{Meta, PortMeta};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::ast::{Decorator, Key, NodeKind, PortSource};
use super::check::{Contract, PortRule, Signature, check};
use super::parse::{Mistake, parse};

#[path = "../../../../tests/cases/checks.rs"]
mod table;

struct Node {
    name: &'static str,
    /// A node that waits and fails as it does.
    like: &'static Meta<'static>,
    /// Each with its flags.
    ports: &'static [(&'static str, &'static [&'static str])],
}

const FAILS: &Meta<'_> = crate::agent::last_reply::__META;
const SUCCEEDS: &Meta<'_> = crate::nodes::log::__META;
const WAITS: &Meta<'_> = crate::nodes::wait::__META;

/// The nodes of the table of cases.
const NODES: [Node; 12] = [
    Node { name: "make", like: FAILS, ports: &[] },
    Node { name: "ok", like: FAILS, ports: &[] },
    Node { name: "show", like: FAILS, ports: &[("x", &[])] },
    Node { name: "peek", like: FAILS, ports: &[("x", &["optional"])] },
    Node { name: "add", like: SUCCEEDS, ports: &[("x", &["mutable"])] },
    Node { name: "try_add", like: FAILS, ports: &[("x", &["mutable"])] },
    Node { name: "copy", like: SUCCEEDS, ports: &[("x", &["mutable"]), ("y", &[])] },
    Node { name: "take", like: SUCCEEDS, ports: &[("x", &["mutable", "optional", "whole"])] },
    Node { name: "slow", like: WAITS, ports: &[] },
    Node { name: "slow_show", like: WAITS, ports: &[("x", &[])] },
    Node { name: "slow_give", like: WAITS, ports: &[("x", &[])] },
    Node { name: "slow_add", like: WAITS, ports: &[("x", &["mutable", "held"])] },
];

fn nodes() -> BTreeMap<String, Signature> {
    let rule = |(name, flags): &(&str, &[&str])| PortRule {
        name: (*name).into(),
        meta: PortMeta {
            mutable: flags.contains(&"mutable"),
            optional: flags.contains(&"optional"),
            whole: flags.contains(&"whole"),
            held: flags.contains(&"held"),
            ..PortMeta::PLAIN
        },
    };
    let signature = |node: &Node| Signature {
        ports: node.ports.iter().map(rule).collect(),
        meta: node.like,
        takes_any_port: node.name == "make",
    };
    NODES.iter().map(|node| (node.name.into(), signature(node))).collect()
}

fn load(text: &str, required: &[String]) -> Vec<Mistake> {
    let (given, optional) = (&["n", "list"].map(String::from), &["maybe".into()]);
    let contract = Contract { nodes: &nodes(), given, optional, required, offered: &[] };
    parse(text, &["show"]).map_or_else(|mistakes| mistakes, |root| check(&root, &contract))
}

#[track_caller]
fn expect(text: &str, expected: &[(u64, &str)]) {
    let found = load(text, &[]);
    let agrees = |(found, (line, words)): (&Mistake, &(u64, &str))| {
        found.line == *line && found.message.contains(words)
    };
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(agrees), "{found:#?}");
}

const EVERY_FORM: &str = "version: 1
sequence:
  - has: maybe.name
  - retry: 3
    backoff: 200ms
    afresh: true
    do:
      make: {url: $maybe.url, tries: 2, price: $$x, more: [no, $5, $$y, {a: null}]}
      to: page
  - invert: {show: {x: $page}}
  - ok
  - ok:
  - match: $n
    cases: {bill: ok, true: {peek: {}}}
    else: ok
  - for_each: $list
    as: url
    limit: 4
    skip_failed: true
    do: {show: {x: $url}}
    to: pages
    id: fetch-all
";

#[test]
fn the_loader_gives_each_verdict_of_the_table() {
    for [verdict, _, yaml] in table::cases() {
        let messages = Vec::from_iter(load(yaml, &[]).into_iter().map(|mistake| mistake.message));
        assert_eq!(table::verdict(&messages), verdict, "{yaml} gave {messages:#?}");
    }
}

#[test]
fn every_form_is_read_with_its_values() {
    expect(EVERY_FORM, &[]);
    let NodeKind::Composite(_, steps) = parse(EVERY_FORM, &[]).unwrap().form else { panic!() };
    assert_eq!(steps.iter().map(|step| step.line).collect::<Vec<_>>(), [3, 4, 10, 11, 12, 13, 16]);
    let NodeKind::Decorator(retry, child) = &steps[1].form else { panic!() };
    let backoff = Some(Duration::from_millis(200));
    assert_eq!(*retry, Decorator::Retry { attempts: 3, backoff, is_afresh: true });
    let NodeKind::Call(call) = &child.form else { panic!() };
    let sources: Vec<_> = call.ports.iter().map(|(_, source)| source.clone()).collect();
    assert_eq!(sources[0], PortSource::Key(Key(vec!["maybe".into(), "url".into()])));
    assert_eq!(
        sources[1..],
        [json!(2), json!("$x"), json!(["no", "$5", "$y", {"a": null}])].map(PortSource::Constant)
    );
    assert!(
        matches!(&steps[5].form, NodeKind::Match { cases, otherwise: Some(_), .. } if cases[1].0 == "true")
    );
    assert!(matches!(steps[6].form, NodeKind::ForEach { limit: Some(4), skip_failed: true, .. }));
    assert_eq!(steps[6].id.as_deref(), Some("fetch-all"));
}

#[test]
fn crlf_a_bom_and_blank_lines_change_only_the_lines() {
    expect(&format!("\u{feff}\n\n{EVERY_FORM}  - okk\n").replace('\n', "\r\n"), &[(25, "`ok`?")]);
}

#[test]
fn the_parser_reports_every_mistake_on_its_line() {
    let cases = [
        ("Selector: [ok]", "write `selector`"),
        ("sequnce: [ok]", "did you mean `sequence`?"),
        ("retry: 3", "needs `do:`"),
        ("{retyr: 3, do: ok}", "did you mean `retry`?"),
        ("{repeat: -1, do: ok}", "whole number"),
        ("{timeout: 1e30h, do: ok}", "needs a duration"),
        ("{ok: {}, too: a}", "did you mean `to`?"),
        ("{sequence: [], shared: [a]}", "`shared` cannot stand beside `sequence`"),
        ("show: {x: [$n]}", "inside a list or map"),
        ("show: {x: $n is big}", "start with `$$`"),
        ("show: $n", "ports by name"),
        ("invert: [ok]", "not a list"),
        ("has: a..b", "needs a key"),
        ("{ok: {}, id: a/b}", "part of a path"),
        ("{for_each: n, as: i, do: {ok: {}, to: a}}", "beside the `for_each`"),
        ("{for_each: n, as: i, do: ok, limit: 0}", "at least 1"),
    ];
    let items: String = cases.iter().map(|(item, _)| format!("- {item}\n")).collect();
    let found = load(&format!("sequence:\n{items}"), &[]);
    for (line, (_, words)) in (2..).zip(cases) {
        assert!(
            found.iter().any(|found| found.line == line && found.message.contains(words)),
            "{words}: {found:#?}"
        );
    }
    expect("version: 2\nnew_form: 1", &[(1, "newer jianmu")]);
    expect("ok:\nok:\n", &[(2, "duplicate")]);
    expect("", &[(1, "a node belongs here")]);
}

#[test]
fn the_checker_reports_every_mistake_on_its_line() {
    let text = "sequence:
  - shov
  - show:
      xx: 1
  - show
  - show:
      x: $lisp
  - show: {x: $maybe}
  - {for_each: list, as: i, do: {add: {x: $n}}}
";
    let expected = [
        (2, "did you mean `show`?"),
        (4, "did you mean `x`?"),
        (5, "`show` needs its port `x`"),
        (7, "did you mean `list`?"),
        (8, "`maybe` may not have been written when port `x` of `show` reads it"),
        (9, "body of a `for_each`"),
    ];
    expect(text, &expected);
}

#[test]
fn a_required_output_is_written_on_every_way_to_success() {
    let lacks =
        |text| load(text, &["a".into()]).iter().any(|found| found.message.contains("output `a`"));
    assert!(!lacks("{make: {}, to: a}"));
    assert!(lacks("selector: [{make: {}, to: a}, ok]"));
    assert!(lacks("sequence: [{make: {}, to: a}, {take: {x: $a}}]"));
    // With no `else`, a `match` can fail although none of its cases can.
    assert!(lacks("invert: {match: n, cases: {1: {force_success: ok}}}"));
}

fn wide(form: &str, count: usize, item: impl Fn(usize) -> String) -> String {
    format!(
        "{form}:\n{}",
        (0..count).map(|index| format!("- {}\n", item(index))).collect::<String>()
    )
}

#[test]
fn a_file_past_a_limit_is_refused() {
    let nested = |depth| format!("{}ok{}", "{invert: ".repeat(depth), "}".repeat(depth));
    expect(&nested(64), &[]);
    expect(&nested(65), &[(1, "64 deep")]);
    expect(&nested(100_000), &[(1, "64 deep")]);
    expect(&" ".repeat((1 << 20) + 1), &[(1, "1 MiB")]);
    expect(&wide("sequence", 10_000, |_| "ok".into()), &[(1, "10000 nodes")]);
    assert_eq!(load(&wide("sequence", 500, |_| "nope".into()), &[]).len(), 101);

    let aliases = |count, body: fn(usize) -> String| {
        wide("sequence", count, |index| {
            if index == 0 { "&a0 ok".into() } else { format!("&a{index} {}", body(index - 1)) }
        })
    };
    let bomb = aliases(12, |last| format!("{{sequence: [{}]}}", format!("*a{last}, ").repeat(9)));
    let tower = aliases(200, |last| format!("{{invert: *a{last}}}"));
    for text in [bomb, tower] {
        let found = load(&text, &[]);
        assert!(found[0].message.contains("aliases expanded"), "{found:?}");
    }
}

#[test]
fn the_widest_trees_are_checked_or_refused_in_good_time() {
    let start = Instant::now();
    expect(&wide("parallel", 9_999, |index| format!("{{make: {{}}, to: n.f{index}}}")), &[]);
    let holders = wide("reactive_sequence", 9_999, |index| format!("slow_add: {{x: $n.f{index}}}"));
    let clearers = wide("parallel", 9_999, |_| "take: {x: $n}".into());
    assert!(!load(&holders, &[]).is_empty());
    assert!(load(&clearers, &[])[0].message.contains("depends on timing"));
    assert!(start.elapsed() < Duration::from_secs(60));
}

fn trees() -> impl Strategy<Value = String> {
    let leaf = "ok|slow|\\{has: (a|n\\.f)\\}|\\{(show|add|take|slow_add|nope): \\{x: \\$(a|n|a\\.f)\\}(, to: (a|n\\.f))?\\}";
    leaf.prop_recursive(4, 24, 3, |inner| {
        let composite = "(reactive_)?(sequence|selector)|parallel(_any)?|race";
        let decorator = "invert|force_failure|repeat_forever|(retry|timeout): 2, do|match: a, cases: \\{\\}, else|for_each: n, as: a, do";
        prop_oneof![
            (composite, prop::collection::vec(inner.clone(), 0..4)).prop_map(|(form, children)| format!("{{{form}: [{}]}}", children.join(",\n "))),
            (decorator, inner).prop_map(|(form, child)| format!("{{{form}: {child}}}")),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_text_gives_a_tree_or_mistakes_on_its_lines(tree in trees(), at: prop::sample::Index, noise in "[-$&*!:,.{}\\[\\]'\"\n é0]{0,4}") {
        for whole in [&tree[..], EVERY_FORM] {
            let (before, after) = whole.split_at(at.index(whole.len()));
            for text in [whole.into(), format!("{before}{noise}{after}")] {
                let lines = 1..=text.lines().count() as u64 + 2;
                prop_assert!(load(&text, &["a".into()]).iter().all(|found| lines.contains(&found.line)));
            }
        }
    }
}
