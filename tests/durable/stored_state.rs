//! What can be stored, and what happens when the code has changed since.

use std::collections::BTreeMap;

use jianmu::nodes::wait_forever;
use jianmu::prelude::*;
use jianmu::store::{Memory, StoreError};
use jianmu::{RunError, StepError};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Ledger, attached, settle};

#[derive(State, Default, Serialize, Deserialize)]
struct Keys {
    count: u32,
    other: u32,
    ratio: f64,
    any: Value,
    items: Vec<u32>,
    #[serde(skip)]
    secret: String,
}

#[node]
fn bump(count: &mut u32) {
    *count += 1;
}

#[subtree]
fn inner(count: &mut u32) {
    tree! { sequence { bump(&mut count), wait_forever() } }
}

async fn stored(tree: impl Node<Keys>) -> Memory {
    let store = Memory::new();
    settle(&mut attached(tree, &store).await);
    store
}

async fn refusal(tree: impl Node<Keys>, store: &Memory) -> StoreError {
    Runner::new(tree, Keys::default()).attach(store.clone(), "run").await.map(drop).unwrap_err()
}

#[tokio::test]
async fn a_state_that_has_gained_keys_loads_and_one_whose_type_changed_is_refused() {
    #[derive(State, Default, Serialize, Deserialize)]
    struct Grown {
        count: u32,
        note: Option<String>,
        #[serde(default)]
        tags: Vec<String>,
        limit: u32,
    }
    #[derive(State, Default, Serialize, Deserialize)]
    struct Retyped {
        count: u32,
        other: String,
    }
    let store = stored(tree! { <Keys> inner(&mut count) }).await;
    let retyped = Runner::new(tree! { <Retyped> inner(&mut count) }, Retyped::default())
        .attach(store.clone(), "run")
        .await;
    assert!(
        retyped
            .map(drop)
            .unwrap_err()
            .to_string()
            .contains("Retyped`: invalid type: integer `0`, expected a string")
    );
    let grown =
        Runner::new(tree! { <Grown> inner(&mut count) }, Grown { limit: 9, ..Grown::default() })
            .forget_fields(&["other"])
            .attach(store, "run");
    let Grown { count, note, tags, limit } = grown.await.unwrap().into_state();
    assert_eq!((count, note, tags.len(), limit), (1, None, 0, 9));
}

#[tokio::test]
async fn a_skipped_key_is_not_stored_and_keeps_the_new_runners_value() {
    let store = Memory::new();
    for secret in ["first", "second"] {
        let runner = Runner::new(
            tree! { <Keys> inner(&mut count) },
            Keys { secret: secret.into(), ..Keys::default() },
        );
        assert_eq!(runner.attach(store.clone(), "run").await.unwrap().state().secret, secret);
    }
    assert_eq!(store.state_at("run", None).await.unwrap().get("secret"), None);
}

#[tokio::test]
async fn a_local_or_a_result_without_serde_is_named_at_attach() {
    #[derive(Clone)]
    struct Socket;
    #[node]
    fn open(_item: u32) -> Socket {
        Socket
    }
    #[subtree]
    fn with_local() {
        tree! { let socket: Socket; open(_item = 0) -> socket }
    }
    #[derive(State, Default, Serialize, Deserialize)]
    struct Pool {
        items: Vec<u32>,
        #[serde(skip)]
        sockets: Vec<Socket>,
    }
    let error =
        refusal(tree! { <Keys> selector { bump(&mut count), with_local() } }, &Memory::new())
            .await
            .to_string();
    assert!(
        error.starts_with("`socket` of `selector/with_local` cannot be stored")
            && error.contains("Socket`"),
        "{error}"
    );
    let pool = Runner::new(
        tree! { <Pool> for_each(_item in items) { open(_item) } -> sockets },
        Pool::default(),
    );
    assert!(
        pool.attach(Memory::new(), "run")
            .await
            .map(drop)
            .unwrap_err()
            .to_string()
            .starts_with("`sockets` of `for_each`")
    );
}

#[tokio::test]
async fn state_that_could_not_be_read_back_stops_the_run_before_any_effect() {
    #[node]
    async fn send(ledger: &Ledger, cx: &Ctx) -> Result<(), StepError> {
        cx.step("send", |key| async {
            ledger.add(key);
            Ok::<_, String>(())
        })
        .await
    }
    type Spoil = fn(&mut Keys);
    let spoils: [(Spoil, &str); 2] = [
        (|keys| keys.ratio = f64::NAN, "`ratio` holds NaN"),
        (
            |keys| keys.any = (0..120).fold(json!(1), |inner, _| json!([inner])),
            "nests more than 100 levels",
        ),
    ];
    for (spoil, cause) in spoils {
        let (store, ledger) = (Memory::new(), Ledger::default());
        let tree = || tree! { <Keys> send(ledger = ledger.clone()) };
        let mut runner = attached(tree(), &store).await;
        spoil(runner.state_mut());
        let error = runner.run().await.unwrap_err();
        assert!(
            matches!(error, RunError::Store(StoreError::Value(_)))
                && error.to_string().contains(cause),
            "{error}"
        );
        assert!(ledger.lines().is_empty() && runner.tick() == Status::Failure);
        assert_eq!(
            (settle(&mut attached(tree(), &store).await), ledger.lines().len()),
            (Status::Success, 1)
        );
    }
}

fn any_json() -> impl Strategy<Value = Value> {
    let text = prop::collection::vec(
        prop::sample::select(vec!["a", "\":", "\0", "é", "a long run of the same text "]),
        0..6,
    )
    .prop_map(|pieces| pieces.concat());
    let leaf = prop_oneof![
        text.clone().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        (-1e300..1e300).prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 20, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::btree_map(text.clone(), inner, 0..4).prop_map(|fields| json!(fields)),
        ]
    })
}

proptest! {
    #![proptest_config(Config { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_step_reads_back_as_it_was(
        edits in prop::collection::vec((0..4_u8, prop::option::of(any_json())), 1..12),
        unedited_fields in 0..64_u8,
    ) {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            let store = Memory::new();
            let mut runner = attached(tree! { <Keys> wait_forever() }, &store).await;
            let (mut fields, mut expected) = (BTreeMap::new(), Vec::new());
            // A value with many fields is compared in another way than one with few.
            fields.extend((0..unedited_fields).map(|field| (format!("unedited {field}"), json!(field))));
            for (field, value) in edits {
                match value {
                    Some(value) => fields.insert(field.to_string(), value),
                    None => fields.remove(&field.to_string()),
                };
                runner.state_mut().any = json!(fields);
                runner.tick();
                expected.push((store.commits(), json!(fields)));
            }
            for (step, value) in expected {
                assert_eq!(store.state_at("run", Some(step)).await.unwrap()["any"], value);
            }
        });
    }
}

/// A commit does not write again the messages that its buffer has in place, so they are moved about here.
#[tokio::test]
async fn a_chat_is_stored_truly_however_it_is_edited() {
    #[derive(State, Default, Serialize, Deserialize)]
    struct Edited {
        before: String,
        chat: Chat,
        other: Chat,
    }
    let store = Memory::new();
    let mut runner = attached(tree! { <Edited> jianmu::nodes::wait_forever() }, &store).await;
    let mut seed = 1_usize;
    for round in 0..400 {
        seed = (seed * 48_271) % 65_537;
        let Edited { before, chat, other } = runner.state_mut();
        let mut messages = chat.messages().to_vec();
        match seed % 8 {
            0 => *before = "x".repeat(seed % 3),
            1 => messages.truncate(seed % 7),
            2 => messages.reverse(),
            3 => *other = chat.clone(),
            4 if !messages.is_empty() => {
                messages[0] = jianmu::model::Message::user(format!("{round:03}"))
            }
            _ => messages.push(jianmu::model::Message::user(format!("{round:03}"))),
        }
        *chat = messages.into_iter().collect();
        super::settle(&mut runner);
        let expected = serde_json::to_value(runner.state()).unwrap();
        assert_eq!(store.state_at("run", None).await.unwrap(), expected, "round {round}");
    }
}

#[tokio::test]
async fn a_value_far_past_the_limit_of_nesting_is_refused_within_the_stack() {
    /// Nests without end.
    #[derive(Default, Deserialize)]
    struct Abyss;
    impl Serialize for Abyss {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            [Self].serialize(serializer)
        }
    }
    #[derive(State, Default, Serialize, Deserialize)]
    struct Deep {
        abyss: Abyss,
    }
    let runner = Runner::new(tree! { <Deep> sequence {} }, Deep::default());
    let error = runner.attach(Memory::new(), "run").await.err().unwrap().to_string();
    assert!(error.contains("it nests more than 100 levels deep"), "{error}");
}
