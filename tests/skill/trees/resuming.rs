//! Tree skills that are suspended, halted and resumed.

use super::*;

#[derive(State, Default, Serialize, Deserialize)]
struct Refund {
    cents: u32,
    is_trusted: bool,
    paid: Option<u32>,
}

fn compiled(ledger: &Ledger) -> Registry {
    let ledger = ledger.clone();
    Registry::new().tree("My-Job", move || {
        tree! { <Refund>
            sequence {
                check(|s| !s.is_trusted),
                note(what = "before", ledger = ledger.clone()),
                pay(cents, ledger = ledger.clone()) -> paid,
            }
        }
    })
}

const REFUND: &str = "inputs: {cents: integer}\nrequired: [paid]";
const REFUND_YAML: &str = "sequence: [{note: {what: before}}, {pay: {cents: $cents}, to: paid}]";

#[tokio::test]
async fn either_kind_suspends_and_resumes_under_either_orchestration() {
    for (is_compiled, orchestration) in
        [(true, "direct"), (true, "react"), (false, "direct"), (false, "react")]
    {
        let (ledger, store) = (Ledger::default(), Memory::new());
        let start = || {
            let registry = if is_compiled { compiled(&ledger) } else { registry(&ledger) };
            let (_root, skills) = catalog(
                &[("a/SKILL.md", &head(orchestration, REFUND)), ("a/tree.yaml", REFUND_YAML)],
                registry,
            );
            // An input of the host's that is not declared never reaches the tree.
            let input = json!({ "cents": 5, "is_trusted": true });
            let agent =
                Agent::new(calls_then_reports(vec![("skill_my_job", json!({ "cents": 5 }))]));
            errand(SkillJob::new(skills).agent(agent), input).attach(store.clone(), "run")
        };
        let request = requests_of(&mut start().await.unwrap()).await.remove(0);
        assert!(
            request.path().starts_with("reactive_sequence/run_skill/")
                && request.path().ends_with("my-job/sequence/pay"),
            "{}",
            request.path()
        );

        let mut runner = start().await.unwrap();
        assert_eq!(requests_of(&mut runner).await, std::slice::from_ref(&request));
        let commits = store.commits();
        settle(&mut runner);
        assert_eq!(store.commits(), commits, "idle ticks write nothing");
        runner.resolve(request.id(), Answer::Approve).await.unwrap();
        succeed(&mut runner).await;
        assert_eq!(ledger.lines(), ["before", "pay 5"]);
        assert_eq!(runner.state().result, Some(json!({ "paid": 5 })));
    }
}

async fn suspended(ledger: &Ledger, store: &Memory, tree: &str) -> Runner<Errand> {
    errand(yaml_job(REFUND, tree, ledger), 5).attach(store.clone(), "run").await.unwrap()
}

#[tokio::test]
async fn a_halt_withdraws_the_trees_request_even_straight_after_a_resume() {
    let (ledger, store) = (Ledger::default(), Memory::new());
    requests_of(&mut suspended(&ledger, &store, REFUND_YAML).await).await;
    let tree = |job| tree! { <Errand> selector { reactive_sequence { check(|s| !s.stop), jianmu::skill::run_skill(input, &mut chat, job = job) -> result }, stall() } };
    let start = || {
        Runner::new(
            tree(yaml_job(REFUND, REFUND_YAML, &ledger)),
            Errand { input: 5.into(), ..Errand::default() },
        )
    };
    requests_of(&mut start().attach(store.clone(), "other").await.unwrap()).await;

    let mut runner = start().attach(store.clone(), "other").await.unwrap();
    runner.state_mut().stop = true;
    assert_eq!(settle(&mut runner), Status::Running);
    assert_eq!(store.requests("other").await.unwrap(), []);
}

#[tokio::test]
async fn a_run_goes_on_in_a_changed_tree_yaml_unless_its_node_is_gone() {
    let (ledger, store) = (Ledger::default(), Memory::new());
    let request = requests_of(&mut suspended(&ledger, &store, REFUND_YAML).await).await;
    let replaced = REFUND_YAML.replace("{pay: {cents:", "{same: {value:");
    let error = suspended(&ledger, &store, &replaced).await.run().await.unwrap_err();
    assert!(
        matches!(&error, RunError::Store(StoreError::TreeChanged { path, .. }) if path.ends_with("my-job/sequence/pay")),
        "{error}"
    );
    let before = "{note: {what: before}}, ";
    for changed in [
        format!("# a comment\n{}", REFUND_YAML.replace("before", "earlier")),
        REFUND_YAML.replace(before, ""),
        REFUND_YAML.replace(before, &before.repeat(3)),
    ] {
        assert_eq!(requests_of(&mut suspended(&ledger, &store, &changed).await).await, request);
    }
    store.resolve("run", request[0].id(), Answer::Approve).await.unwrap();
    succeed(&mut suspended(&ledger, &store, REFUND_YAML).await).await;
    assert_eq!(ledger.lines(), ["before", "pay 5"]);
}

#[tokio::test]
async fn a_typo_stops_a_stored_run_and_loses_nothing() {
    async fn survives<S: State>(start: impl AsyncFn(&str, Memory) -> Runner<S>) {
        let store = Memory::new();
        let requests = requests_of(&mut start(REFUND_YAML, store.clone()).await).await;
        let mut broken = start(&REFUND_YAML.replace("pay", "pya"), store.clone()).await;
        broken.resolve(requests[0].id(), Answer::Approve).await.unwrap();
        let error = broken.run().await.unwrap_err();
        assert!(
            matches!(&error, RunError::Store(StoreError::Value(why)) if why.contains("`pya` is not a node")),
            "{error}"
        );
        drop(broken);
        succeed(&mut start(REFUND_YAML, store).await).await;
    }
    let ledger = Ledger::default();
    let agent = || Agent::new(calls_then_reports(vec![("skill_my_job", json!({ "cents": 5 }))]));
    for orchestration in ["direct", "react"] {
        survives(async |tree: &str, store| {
            let job = SkillJob::new(skills_of(orchestration, REFUND, tree, &ledger)).agent(agent());
            errand(job, 5).attach(store, "run").await.unwrap()
        })
        .await;
    }
    survives(async |tree: &str, store| {
        talk(agent().skills(skills_of("react", REFUND, tree, &ledger)))
            .attach(store, "run")
            .await
            .unwrap()
    })
    .await;
    assert_eq!(ledger.lines(), ["before", "pay 5"].repeat(3));
}
