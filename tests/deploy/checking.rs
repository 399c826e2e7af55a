//! The shape as a file, and the checks before a deploy.

use std::time::Duration;

use jianmu::deploy::{self, Shape};
use jianmu::nodes::clear;
use jianmu::prelude::*;
use jianmu::tree as build;

use super::{Order, Site, bill, confirm, note, pay, price};

fn shape_of(tree: impl Node<Order>) -> Shape {
    Runner::new(tree, Order::default()).shape()
}

#[subtree]
fn quoting(parcel: &str, hint: Option<&u32>) -> String {
    tree! { sequence { has(hint), #[id("to words")] words(parcel) -> return } }
}

#[node]
async fn words(parcel: &str) -> String {
    parcel.to_owned()
}

fn every_form() -> Shape {
    shape_of(tree! { <Order>
        reactive_sequence {
            check(|s| !s.is_withdrawn),
            sequence {
                match quote { Some(_) => bill(cents: quote), None => repeat(0) { pay(what = "a") } },
                timeout(Duration::MAX) { for_each(parcel in parcels) { quoting(parcel, hint: quote) } -> labels },
                clear(key: &mut quote),
            },
        }
    })
}

#[test]
fn a_shape_is_stable_text() {
    assert_eq!(every_form().to_string(), include_str!("every_form.shape"));
}

#[test]
fn a_shape_reads_back_however_an_editor_saves_it() {
    let odd = shape_of(build::named(
        "a \"b\"\n{é} => [c]",
        build::sequence([build::named("", build::leaf("x, y", |_| Status::Running))]),
    ));
    for shape in [every_form(), odd] {
        let text = shape.to_string();
        let saved = [
            format!("\u{feff}{text}"),
            text.replace('\n', " \r\n\r\n"),
            text.trim_end().to_owned(),
            text,
        ];
        saved.iter().for_each(|text| assert_eq!(text.parse::<Shape>().as_ref(), Ok(&shape)));
    }
}

#[test]
fn a_damaged_shape_is_refused_with_its_line() {
    let text = every_form().to_string();
    for (damaged, why) in [
        (String::new(), "line 1 of the shape: expected `jianmu shape 1`"),
        (text.replace("shape 1", "shape 2"), "version 2"),
        (text.replace("  ", "\t"), "line 3 of the shape: each node but the first is indented"),
        (text.replace("[waits", "[wait"), "`wait` is no mark"),
        (text.replace("cents: quote)", "cents: quote"), "line 6 of the shape: expected `)`"),
        (text.clone() + "<<<<<<< HEAD", "indented"),
    ] {
        let error = damaged.parse::<Shape>().unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
    // No part of a shape makes the reader or the check panic.
    let new = Runner::new(tree! { <Order> confirm(what = "b") }, Order::default());
    let shapes = (0..text.len()).filter_map(|end| text[..end].parse::<Shape>().ok());
    assert!(shapes.filter(|shape| !deploy::check(shape, &new).is_safe()).count() > 0);
}

fn old() -> impl Node<Order> {
    tree! { <Order> sequence { confirm(what = "a"), selector { has(quote), confirm(what = "b") }, pay(what = "c") } }
}

fn new() -> Runner<Order> {
    let tree = tree! { <Order>
        sequence { note(what = "x"), confirm(what = "a"), price() -> quote, confirm(what = "b"), bill(cents: quote) }
    };
    Runner::new(tree, Order::default())
}

#[test]
fn the_check_lists_every_position() {
    let report = deploy::check(&shape_of(old()), &new());
    let lines = Vec::from_iter(report.to_string().lines().map(|line| {
        line.split(", which").next().unwrap().split(", unless").next().unwrap().to_owned()
    }));
    assert_eq!(
        lines,
        [
            "sequence/confirm",
            "  carries on, and passes over `sequence/note`",
            "sequence/selector/confirm",
            "  is refused: at `sequence/bill`, it needs the key `quote`",
            "sequence/pay",
            "  is refused: at `sequence/pay`, the run rests there, and that node is gone",
        ]
    );
    assert!(!report.is_safe());
    assert!(deploy::check(&shape_of(old()), &new().restart_if_changed()).is_safe());
}

#[test]
fn the_check_of_a_wide_parallel_says_that_it_leaves_combinations_out() {
    let branches =
        (0..30).map(|number| build::leaf(format!("n{number}"), |_: &mut Order| Status::Running));
    let runner = Runner::new(build::parallel(branches), Order::default());
    let report = deploy::check(&runner.shape(), &runner);
    assert_eq!(report.findings().len(), 61);
    assert!(report.to_string().ends_with("its branches were varied one at a time\n"));
}

#[tokio::test]
async fn the_check_of_a_store_counts_its_runs_and_changes_nothing() {
    let site = Site::resting(old(), 1).await;
    site.store.fork("run", 1, "fresh").await.unwrap();
    site.store
        .fork("run", site.store.run("run").await.unwrap().unwrap().step, "twin")
        .await
        .unwrap();
    let commits = site.store.commits();
    let report = deploy::check_store(&site.store, |_| Some(new())).await.unwrap();
    let found = report
        .findings()
        .iter()
        .map(|it| (&*it.position, it.runs.len(), it.verdict.to_string().len() > 20));
    assert_eq!(
        Vec::from_iter(found),
        [("not started", 1, false), ("sequence/selector/confirm", 2, true)]
    );
    assert!(report.to_string().contains("(2 runs, such as `run`)\n  is refused"), "{report}");
    assert_eq!(site.store.commits(), commits);
}
