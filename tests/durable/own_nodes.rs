//! Nodes that are written by hand, with the public API alone.

use std::pin::Pin;

use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::{NodeId, NodeInfo, Outline, Progress, Tick};
use serde::{Deserialize, Serialize};

use super::{Ledger, attached, requests_of, settle};
use crate::agent::succeed;

#[derive(State, Default, Serialize, Deserialize)]
struct Names {
    names: Vec<String>,
}

#[node]
async fn ask_name(names: &mut Vec<String>, cx: &Ctx) -> Result<(), jianmu::StepError> {
    names.push(cx.question("name", "Who?").await?);
    Ok(())
}

/// Runs its child to success twice.
struct Twice {
    id: NodeId,
    is_second: bool,
    child: BoxNode<Names>,
}

impl Node<Names> for Twice {
    fn tick(mut self: Pin<&mut Self>, state: &mut Names, tick: &mut Tick<'_>) -> Status {
        match Pin::new(&mut self.child).tick(state, tick) {
            Status::Running => Status::Running,
            Status::Success if !self.is_second => {
                self.is_second = true;
                tick.tick_again();
                Status::Running
            }
            status => {
                self.is_second = false;
                status
            }
        }
    }

    fn halt(mut self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        self.is_second = false;
        Pin::new(&mut self.child).halt(tick);
    }

    fn describe(&self, outline: &mut Outline) {
        outline.node(NodeInfo::new("twice"), &self.id, |outline| self.child.describe(outline));
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        let Self { id, is_second, child } = self.get_mut();
        progress.value(id, is_second);
        Pin::new(child).persist(progress);
    }
}

#[tokio::test]
async fn a_decorator_keeps_its_own_progress_and_its_childs() {
    let store = Memory::new();
    let tree = || {
        let child = tree! { <Names> ask_name(&mut names) }.boxed();
        tree! { <Names> sequence { splice(Twice { id: NodeId::new(), is_second: false, child }) } }
    };
    for name in ["Ada", "Bo"] {
        let request = requests_of(&mut attached(tree(), &store).await).await.remove(0);
        assert_eq!(request.path(), "sequence/twice/ask_name");
        store.resolve("run", request.id(), Answer::Value(name.into())).await.unwrap();
    }
    let mut runner = attached(tree(), &store).await;
    succeed(&mut runner).await;
    assert_eq!(runner.state().names, ["Ada", "Bo"]);
}

/// It saves a value, but keeps the default `describe`, and so never gets an id.
struct Nameless(NodeId);

impl Node<Names> for Nameless {
    fn tick(self: Pin<&mut Self>, _: &mut Names, _: &mut Tick<'_>) -> Status {
        Status::Running
    }

    fn halt(self: Pin<&mut Self>, _: &mut Tick<'_>) {}

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        progress.value(&self.0, &mut 1);
    }
}

#[tokio::test]
async fn values_that_would_overwrite_each_other_are_refused() {
    let tree = tree! { <Names> parallel { splice(Nameless(NodeId::new())), splice(Nameless(NodeId::new())) } };
    let error = attached(tree, &Memory::new()).await.run().await.unwrap_err().to_string();
    assert!(error.contains("must give its own `NodeId` to `Outline::node`"), "{error}");
}

/// A `reactive_selector`.
struct Priorities {
    id: NodeId,
    running: Option<usize>,
    children: Vec<BoxNode<Names>>,
}

impl Node<Names> for Priorities {
    fn tick(mut self: Pin<&mut Self>, state: &mut Names, tick: &mut Tick<'_>) -> Status {
        let stop = tick.guarded(|tick| {
            let statuses = self.children.iter_mut().map(|child| Pin::new(child).tick(state, tick));
            statuses.enumerate().find(|(_, status)| *status != Status::Failure)
        });
        let running = stop.filter(|(_, status)| *status == Status::Running).map(|(index, _)| index);
        let before = std::mem::replace(&mut self.running, running);
        let Some((index, status)) = stop else { return Status::Failure };
        if before != running {
            if let Some(displaced) = before.filter(|before| *before > index) {
                Pin::new(&mut self.children[displaced]).halt(tick);
            }
            tick.change_branch(&self.id, before, index, status);
        }
        status
    }

    fn halt(mut self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        let running = self.running.take();
        for (index, child) in self.children.iter_mut().enumerate() {
            if running == Some(index) || tick.is_unwinding() {
                Pin::new(child).halt(tick);
            }
        }
    }

    fn describe(&self, outline: &mut Outline) {
        outline.node(NodeInfo::new("reactive_selector"), &self.id, |outline| {
            for (index, child) in self.children.iter().enumerate() {
                outline.child(self.running == Some(index), |outline| child.describe(outline));
            }
        });
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        let Self { id, running, children } = self.get_mut();
        progress.value(id, running);
        if let Some(child) = running.and_then(|index| children.get_mut(index)) {
            Pin::new(child).persist(progress);
        }
    }
}

struct NoteOnDrop(Ledger, String);

impl Drop for NoteOnDrop {
    fn drop(&mut self) {
        self.0.add(&self.1);
    }
}

#[node]
async fn work(name: &str, ledger: &Ledger) {
    ledger.add(format!("{name} starts"));
    let _stop = NoteOnDrop(ledger.clone(), format!("{name} stops"));
    std::future::pending().await
}

#[node]
async fn greet(ledger: &Ledger, cx: &Ctx) -> Result<(), jianmu::StepError> {
    let greeting = async {
        ledger.add("greeted");
        Ok::<_, jianmu::BoxError>(())
    };
    cx.step("greet", |_| greeting).await
}

/// What happens when a name comes, goes and comes again, with a crash after each change.
async fn story(selector: fn(Vec<BoxNode<Names>>) -> BoxNode<Names>) -> Vec<String> {
    let (store, ledger) = (Memory::new(), Ledger::default());
    let tree = || {
        selector(vec![
            tree! { <Names> reactive_sequence {
                check(|s| !s.names.is_empty()),
                work(name = "serving", ledger = ledger.clone()),
            } },
            tree! { <Names> sequence {
                greet(ledger = ledger.clone()),
                work(name = "idling", ledger = ledger.clone()),
            } },
        ])
    };
    for names in [vec!["Ada".to_owned()], Vec::new(), vec!["Bo".to_owned()]] {
        let mut runner = attached(tree(), &store).await;
        let run_briefly = async |runner: &mut Runner<Names>| {
            tokio::time::timeout(std::time::Duration::from_secs(1), runner.run()).await.unwrap_err()
        };
        run_briefly(&mut runner).await;
        runner.handle().update(move |state| state.names = names);
        run_briefly(&mut runner).await;
        assert_eq!(settle(&mut runner), Status::Running);
        ledger.add(format!("{:?}", runner.running()));
    }
    ledger.lines()
}

#[tokio::test(start_paused = true)]
async fn a_reactive_composite_acts_as_the_built_in_one() {
    let own = story(|children| Priorities { id: NodeId::new(), running: None, children }.boxed());
    let own = own.await;
    assert_eq!(own[..4], ["greeted", "idling starts", "idling stops", "serving starts"]);
    assert_eq!(own.iter().filter(|line| *line == "greeted").count(), 1);
    assert_eq!(own, story(|children| jianmu::tree::reactive_selector(children).boxed()).await);
}
