//! Documents that outlast a conversation.

use jianmu::agent::Memories;
use jianmu::prelude::*;
use jianmu::store::{Memory, Sqlite};
use serde_json::{Value, json};

use crate::agent::{calls_then_reports, succeed, talk};

async fn call(memories: &Memories, tool: &'static str, arguments: Value) -> String {
    let mut runner =
        talk(Agent::new(calls_then_reports(vec![(tool, arguments)])).tools(memories.tools()));
    succeed(&mut runner).await;
    runner.into_state().answer.unwrap()
}

#[tokio::test]
async fn a_model_finds_what_it_wrote_in_its_own_scope_and_in_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let store = Sqlite::open(folder.path().join("runs.db")).await.unwrap();
    let of = |scope| Memories::new(store.clone(), scope);
    call(&of("ann"), "write_memory", json!({ "name": "Diet", "text": "No nuts, and no MILK." }))
        .await;
    of("ann").write("diet plan", "Milk on Sundays.").await.unwrap();
    assert_eq!(
        call(&of("ann"), "read_memory", json!({ "name": "diet" })).await,
        "No nuts, and no MILK."
    );
    let found = call(&of("ann"), "search_memory", json!({ "query": "sundays milk" })).await;
    assert_eq!(
        found,
        "Notes found: 2.\n- diet plan: Milk on Sundays.\n- diet: No nuts, and no MILK."
    );

    for scope in ["an", "ann\"/", "ann/", "%", "Ann"] {
        assert_eq!(call(&of(scope), "search_memory", json!({})).await, "Notes found: 0.");
        let escape =
            call(&of(scope), "read_memory", json!({ "name": "../\"ann\"/\"diet\"" })).await;
        assert!(escape.contains("no note"), "{escape}");
    }
    let forged = call(&of("bob"), "read_memory", json!({ "name": "diet", "scope": "ann" })).await;
    assert!(forged.contains("no argument `scope`"), "{forged}");
    of("ann").write("DIET", "").await.unwrap();
    assert_eq!(of("ann").all().await.unwrap().len(), 1);
}

#[tokio::test]
async fn past_a_limit_a_write_is_refused_and_nothing_is_lost() {
    let memories = Memories::new(Memory::new(), "ann");
    for number in 0..1000 {
        memories.write(&number.to_string(), "kept").await.unwrap();
    }
    let refusal =
        async |name: &str, text: &str| memories.write(name, text).await.unwrap_err().to_string();
    assert!(refusal("one more", "text").await.contains("1000 memories"));
    assert!(refusal("0", &"x".repeat(20_000)).await.contains("this has 20000"));
    assert!(refusal(" ", "text").await.contains("name"));
    assert_eq!(memories.read("0").await.unwrap().as_deref(), Some("kept"));
    assert!(
        Memories::new(Memory::new(), "").all().await.unwrap_err().to_string().contains("scope")
    );
}
