//! A commit passes over large keys that nothing has touched, and misses no change.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::{Arc, Mutex};

use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::tree::leaf;
use jianmu::{Handle, List, StepError, Tick};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use crate::agent::succeed;

fn large() -> String {
    "large ".repeat(400)
}

thread_local! {
    static ENCODINGS: Cell<usize> = const { Cell::new(0) };
}

/// Counts how often it is serialized.
#[derive(Clone, Deserialize)]
struct Counted(String);

impl Serialize for Counted {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        ENCODINGS.set(ENCODINGS.get() + 1);
        serializer.serialize_newtype_struct("Counted", &self.0)
    }
}

/// Serde does not show its `Mutex`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
struct Hidden(Arc<Mutex<String>>);

#[derive(Clone, Serialize, Deserialize)]
struct Cells {
    text: Arc<Mutex<String>>,
}

#[derive(State, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Shelf {
    count: u32,
    long_text: Counted,
    lines: List<Counted>,
    text: String,
    shared: Hidden,
    cells: List<Cells>,
    #[state(reset = "step")]
    scratch: String,
    ratio: f64,
}

fn shelf() -> Shelf {
    Shelf {
        count: 0,
        long_text: Counted(large()),
        lines: List::from(vec![Counted(large())]),
        text: large(),
        shared: Hidden(Arc::new(large().into())),
        cells: List::new(),
        scratch: String::new(),
        ratio: 1.0,
    }
}

#[node]
async fn act(cx: &Ctx) -> Result<(), StepError> {
    cx.step("act", |_| async { Ok::<_, StepError>(()) }).await
}

/// Fails unless the key that is stored when its effect begins ends in `end`.
#[node]
async fn is_stored(store: &Memory, key: &str, end: &str, cx: &Ctx) -> Result<bool, StepError> {
    let state = cx.step("look", |_| store.state_at("run", None)).await?;
    Ok(state
        .pointer(&format!("/{key}"))
        .and_then(Value::as_str)
        .is_some_and(|text| text.ends_with(end)))
}

async fn run<S>(tree: impl Node<S>, state: S, store: &Memory) -> Runner<S>
where
    S: State + Serialize + DeserializeOwned,
{
    let mut runner = Runner::new(tree, state).attach(store.clone(), "run").await.unwrap();
    succeed(&mut runner).await;
    runner
}

#[node]
fn add_line(lines: &mut List<Counted>, count: &mut u32) {
    *count += 1;
    lines.push(Counted(count.to_string()));
}

#[tokio::test]
async fn a_step_encodes_neither_an_untouched_key_nor_the_old_items_of_a_list() {
    let encodings = async |steps: u32| {
        let tree = tree! { <Shelf> repeat(steps) { sequence { add_line(&mut lines, &mut count), act() } } };
        ENCODINGS.set(0);
        run(tree, shelf(), &Memory::new()).await;
        ENCODINGS.get()
    };
    // A line is serialized three times when it is added, and twice when the run ends.
    assert_eq!(encodings(200).await - encodings(100).await, 100 * (3 + 2));
}

#[node]
fn mark(text: &mut String) {
    text.push('!');
}

#[node]
async fn mark_later(text: &mut String, cx: &Ctx) -> Result<(), StepError> {
    cx.step("act", |_| async { Ok::<_, StepError>(()) }).await?;
    mark(text);
    Ok(())
}

#[node]
fn mark_shared(shared: &Hidden) {
    mark(&mut shared.0.lock().unwrap());
}

#[subtree]
fn mark_inside(text: &mut String, store: &Memory) {
    tree! { sequence { act(), mark(&mut text), is_stored(store, key = "text", end = "!") } }
}

#[subtree]
fn mark_shared_inside(shared: &Hidden, store: &Memory) {
    tree! { sequence { act(), mark_shared(shared), is_stored(store, key = "shared", end = "!") } }
}

/// It does not say that it has written.
struct HandWritten;

impl Node<Shelf> for HandWritten {
    fn tick(self: Pin<&mut Self>, shelf: &mut Shelf, _: &mut Tick<'_>) -> Status {
        mark(&mut shelf.text);
        Status::Success
    }

    fn halt(self: Pin<&mut Self>, _: &mut Tick<'_>) {}
}

#[tokio::test]
async fn each_kind_of_write_is_stored_before_the_next_effect() {
    type Writer = fn(Memory) -> BoxNode<Shelf>;
    let writers: [(&str, Writer); 8] = [
        ("text", |_| tree! { <Shelf> mark(&mut text) }.boxed()),
        ("text", |_| tree! { <Shelf> mark_later(&mut text) }.boxed()),
        ("text", |_| tree! { <Shelf> sequence { text = format!("{count}!") } }.boxed()),
        ("text", |store| tree! { <Shelf> mark_inside(&mut text, store = store) }.boxed()),
        ("text", |_| HandWritten.boxed()),
        ("text", |_| {
            leaf("mark", |shelf: &mut Shelf| {
                mark(&mut shelf.text);
                Status::Success
            })
        }),
        ("shared", |_| tree! { <Shelf> mark_shared(shared) }.boxed()),
        ("shared", |store| tree! { <Shelf> mark_shared_inside(shared, store = store) }.boxed()),
    ];
    for (key, writer) in writers {
        let store = Memory::new();
        let (writer, seen) = (writer(store.clone()), store.clone());
        let tree = tree! { <Shelf>
            sequence { act(), act(), splice(writer), is_stored(store = seen, key = key, end = "!") }
        };
        run(tree, shelf(), &store).await;
    }
}

#[tokio::test]
async fn a_change_through_a_copy_that_shares_a_mutex_is_stored_before_the_next_effect() {
    #[node]
    fn add_cells(cells: &mut List<Cells>) {
        cells.push(Cells { text: Arc::new(large().into()) });
    }
    #[node]
    fn mark_cells(item: &Cells) {
        mark(&mut item.text.lock().unwrap());
    }
    let store = Memory::new();
    let seen = store.clone();
    let tree = tree! { <Shelf>
        sequence {
            repeat(2) { sequence { add_cells(&mut cells), act() } },
            for_each(item in cells, limit = 1) { sequence { act(), mark_cells(item) } },
            is_stored(store = seen, key = "cells/0/text", end = "!"),
        }
    };
    run(tree, shelf(), &store).await;
}

#[tokio::test]
async fn a_reset_is_stored_before_the_next_effect() {
    #[node]
    fn fill(scratch: &mut String) {
        *scratch = large();
    }
    #[node]
    async fn is_empty_in(store: &Memory, cx: &Ctx) -> Result<bool, StepError> {
        cx.step("act", |_| async { Ok::<_, StepError>(()) }).await?;
        Ok(cx.step("look", |_| store.state_at("run", None)).await?["scratch"] == "")
    }
    let store = Memory::new();
    let seen = store.clone();
    let tree = tree! { <Shelf> sequence { act(), fill(&mut scratch), is_empty_in(store = seen) } };
    run(tree, shelf(), &store).await;
}

#[tokio::test]
async fn a_hosts_update_is_stored_before_the_next_effect() {
    type Slot = Arc<Mutex<Option<Handle<Shelf>>>>;
    #[node]
    fn update(handle: &Slot) {
        handle.lock().unwrap().as_ref().unwrap().update(|shelf| mark(&mut shelf.text));
    }
    let (store, slot) = (Memory::new(), Slot::default());
    let (seen, handle) = (store.clone(), slot.clone());
    let tree = tree! { <Shelf>
        sequence { act(), update(handle = handle), act(), is_stored(store = seen, key = "text", end = "!") }
    };
    let mut runner = Runner::new(tree, shelf()).attach(store, "run").await.unwrap();
    *slot.lock().unwrap() = Some(runner.handle());
    succeed(&mut runner).await;
}

#[tokio::test]
async fn a_change_from_outside_through_a_hidden_mutex_is_stored_before_the_next_effect() {
    type Text = Arc<Mutex<String>>;

    fn unlock<S: Serializer>(text: &Text, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&text.lock().unwrap())
    }
    #[derive(Serialize, Deserialize)]
    struct With {
        #[serde(serialize_with = "unlock")]
        text: Text,
    }
    /// It serializes as a derived struct would.
    #[derive(Deserialize)]
    struct ByHand(Text);
    impl Serialize for ByHand {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.serialize_newtype_struct("ByHand", &*self.0.lock().unwrap())
        }
    }
    #[derive(State, Serialize, Deserialize)]
    struct Vault {
        transparent: Hidden,
        listed: Vec<Hidden>,
        with: With,
        by_hand: ByHand,
    }
    for (index, key) in ["transparent", "listed/0", "with/text", "by_hand"].into_iter().enumerate()
    {
        let texts: [Text; 4] = std::array::from_fn(|_| Arc::new(large().into()));
        let outside = Hidden(texts[index].clone());
        let [transparent, listed, text, by_hand] = texts;
        let vault = Vault {
            transparent: Hidden(transparent),
            listed: vec![Hidden(listed)],
            with: With { text },
            by_hand: ByHand(by_hand),
        };
        let store = Memory::new();
        let seen = store.clone();
        let tree = tree! { <Vault>
            sequence { act(), act(), mark_shared(shared = outside), is_stored(store = seen, key = key, end = "!") }
        };
        run(tree, vault, &store).await;
    }
}

#[tokio::test]
async fn a_value_that_cannot_be_stored_beside_large_keys_stops_the_run_before_the_next_effect() {
    let tree = tree! { <Shelf> sequence { act(), act(), ratio = f64::NAN, act(), count = 1 } };
    let mut runner = Runner::new(tree, shelf()).attach(Memory::new(), "run").await.unwrap();
    let error = runner.run().await.unwrap_err().to_string();
    assert!(error.contains("`ratio` holds NaN") && runner.state().count == 0, "{error}");
}

#[tokio::test]
async fn a_value_that_cannot_be_read_back_beside_large_keys_stops_the_run_before_the_next_effect() {
    #[derive(Serialize, Deserialize)]
    struct Note {
        /// It has the name of a key that a commit passes over.
        #[serde(skip_serializing_if = "String::is_empty")]
        text: String,
    }
    #[derive(State, Serialize, Deserialize)]
    struct Desk {
        text: String,
        count: u32,
        note: Note,
    }
    let tree =
        tree! { <Desk> sequence { act(), act(), note.text = String::new(), act(), count = 1 } };
    let desk = Desk { text: large(), count: 0, note: Note { text: "a".into() } };
    let mut runner = Runner::new(tree, desk).attach(Memory::new(), "run").await.unwrap();
    let error = runner.run().await.unwrap_err().to_string();
    assert!(error.contains("cannot read it back") && runner.state().count == 0, "{error}");
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Book {
    title: String,
    pages: List<Option<Option<u8>>>,
    index: List<List<String>>,
    footer: String,
}

#[derive(State, Clone, Default, Serialize, Deserialize)]
struct Library {
    edits: u32,
    book: Book,
    log: List<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    sometimes: String,
    spare: Option<Book>,
    untouched: String,
}

#[node]
fn edit(
    script: &[(u8, u8)],
    edits: &mut u32,
    book: &mut Book,
    log: &mut List<String>,
    sometimes: &mut String,
    spare: &mut Option<Book>,
) {
    let (kind, number) = script[*edits as usize];
    let text = "\"é],".repeat(usize::from(number) % 9);
    *edits += 1;
    match kind {
        0 => book.title = text,
        1 => book.footer = text,
        2 => book.pages.extend([Some(Some(number)), None]),
        3 => book.pages.push(Some(None)),
        4 => book.pages.clear(),
        5 => book.index.push(List::from(vec![text; 3])),
        6 => book.index.iter_mut().for_each(|entry| entry.push(text.clone())),
        7 => _ = log.pop(),
        8 => log.iter_mut().take(1).for_each(|line| line.clone_from(&text)),
        9 => *sometimes = text,
        10 => *spare = Some(book.clone()).filter(|_| number % 2 == 0),
        11 => spare.iter_mut().for_each(|spare| std::mem::swap(spare, book)),
        12 => book.index.push(std::mem::take(log)),
        13 => {}
        14 => *log = log.clone().clone(),
        // The copy and its original gain different items.
        15 => {
            *spare = Some(book.clone());
            book.pages.extend([Some(Some(number)); 300]);
            spare.iter_mut().for_each(|spare| spare.pages.extend([None; 400]));
        }
        16 => log.push(large()),
        _ => log.push(text),
    }
}

#[node]
async fn stored(store: &Memory, seen: &Arc<Mutex<Vec<Value>>>, cx: &Ctx) -> Result<(), StepError> {
    let state = cx.step("look", |_| store.state_at("run", None)).await?;
    seen.lock().unwrap().push(state);
    Ok(())
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn after_any_edits_each_step_holds_the_state(script in prop::collection::vec((0..20u8, any::<u8>()), 1..40)) {
        let mut expected = Library { untouched: large(), ..Library::default() };
        let (store, seen) = (Memory::new(), Arc::<Mutex<Vec<Value>>>::default());
        let (steps, edits_to_make, shown, states) = (script.len(), script.clone(), store.clone(), seen.clone());
        let tree = tree! { <Library>
            repeat(steps as u32) { sequence {
                edit(script = edits_to_make, &mut edits, &mut book, &mut log, &mut sometimes, &mut spare),
                stored(store = shown, seen = states),
            } }
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        runtime.block_on(run(tree, expected.clone(), &store));
        let seen = seen.lock().unwrap();
        prop_assert_eq!(seen.len(), steps);
        for state in &*seen {
            let Library { edits, book, log, sometimes, spare, .. } = &mut expected;
            edit(&script, edits, book, log, sometimes, spare);
            prop_assert_eq!(state, &serde_json::to_value(&expected).unwrap());
        }
    }
}
