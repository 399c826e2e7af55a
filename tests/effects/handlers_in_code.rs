//! A function handles the failure of a step, a tool call or a model call, with a fallback or a refund.

use jianmu::agent::ask;
use jianmu::tool::call_tool;
use serde_json::json;

use super::shop::*;
use super::*;

async fn call(tool: &str, id: u32, cx: &Ctx) -> Result<(), BoxError> {
    call_tool(&tools![bill, refund, bill_safely], tool, &json!({ "id": id }), cx).await.map(drop)
}

#[tokio::test]
async fn a_tool_call_asks_after_another_has_been_its_fallback() {
    #[node]
    async fn pay(cx: &Ctx) -> Result<(), BoxError> {
        if call("bill", 1, cx).await.is_err() {
            call("bill_safely", 2, cx).await?;
        }
        Ok(())
    }
    let attempts = twice(|| tree! { <Shop> pay() }.boxed());
    let bank = expect(attempts, &["bill 1"], denial(), "bill 2, bill?, bill 2").await;
    assert_eq!(bank.keys().len(), 1);
}

#[tokio::test]
async fn a_refund_after_any_kind_of_failure_puts_the_charge_in_doubt() {
    #[node]
    async fn sell(agent: &Agent, by_model: bool, cx: &Ctx) -> Result<(), BoxError> {
        call("bill", 1, cx).await?;
        let made = match by_model {
            true => ask::<String>("Write it.", agent, cx).await.map(drop).map_err(BoxError::from),
            false => call("bill", 2, cx).await,
        };
        if made.is_err() {
            call("refund", 1, cx).await?;
        }
        made
    }
    let by_model = || {
        tree! { <Shop> retry(2) { sell(agent = clerk(&["503", "."]), by_model = true) } }.boxed()
    };
    expect(by_model, &[], Answer::Approve, "bill 1, refund 1, bill?, bill 1").await;
    let by_tool =
        || tree! { <Shop> retry(2) { sell(agent = clerk(&[]), by_model = false) } }.boxed();
    expect(by_tool, &["bill 2"], Answer::Approve, "bill 1, refund 1, bill?, bill 1, bill 2").await;
    let in_arm = || {
        tree! { <Shop> retry(2) { sequence {
            bill(id) -> _, tries = tries + 1, if tries == 1 { force_failure { refund(id) -> _ } },
        } } }
        .boxed()
    };
    expect(in_arm, &[], Answer::Approve, "bill 1, refund 1, bill?, bill 1").await;
}

#[tokio::test]
async fn a_loop_of_refunds_puts_each_charge_in_doubt() {
    #[node]
    async fn sell(cx: &Ctx) -> Result<u32, StepError> {
        for item in 1..=2 {
            step("bill", item, cx).await?;
        }
        let shipped = step("ship", 0, cx).await;
        for item in (1..=2).filter(|_| shipped.is_err()) {
            step("refund", item, cx).await?;
        }
        shipped
    }
    let story = "bill 1, bill 2, refund 1, refund 2, bill?, bill 1, bill?, bill 2, ship 0";
    expect(
        || tree! { <Shop> retry(2) { sell() -> _ } }.boxed(),
        &["ship 0"],
        Answer::Approve,
        story,
    )
    .await;
}

#[tokio::test]
async fn a_first_choice_in_a_tree_skill_asks_after_its_fallback() {
    use jianmu::skill::{Catalog, Registry, SkillJob, run_skill};
    let skills = tempfile::tempdir().unwrap();
    let folder = skills.path().join("order");
    std::fs::create_dir(&folder).unwrap();
    let skill =
        "---\nname: order\ndescription: Orders.\nexecution: bt\norchestration: direct\n---\n";
    std::fs::write(folder.join("SKILL.md"), skill).unwrap();
    let [card, bank, ship] = [1, 2, 3].map(|id| format!("{{bill: {{id: {id}}}, to: result}}"));
    std::fs::write(
        folder.join("tree.yaml"),
        format!("sequence: [{{selector: [{card}, {bank}]}}, {ship}]"),
    )
    .unwrap();
    let catalog = Catalog::builder()
        .folder(skills.path())
        .registry(Registry::new().tools(tools![bill]))
        .open()
        .unwrap();
    let tree = || {
        let job = SkillJob::new(catalog.select(["order"])).agent(clerk(&[]));
        tree! { <Shop> retry(2) { run_skill(input = "Go.", &mut chat, job = job) -> _ } }.boxed()
    };
    expect(tree, &["bill 1", "bill 3"], denial(), "bill 2, bill?, bill 3").await;
}

#[tokio::test]
async fn a_fallback_is_asked_about_though_an_earlier_step_has_run_again() {
    #[node]
    async fn sell(cx: &Ctx) -> Result<(), StepError> {
        step("hold", 1, cx).await?;
        if step("card", 1, cx).await.is_err() {
            step("bank", 1, cx).await?;
        }
        step("ship", 1, cx).await.map(drop)
    }
    let tree = || tree! { <Shop> retry(2) { sell() } }.boxed();
    let story = "hold 1, bank 1, hold?, hold 1, card?, card 1, ship 1";
    expect(tree, &["card 1", "ship 1"], Answer::Approve, story).await;
}

#[tokio::test]
async fn a_provider_that_has_failed_for_one_of_several_invoices_asks_after_the_next_has_paid() {
    #[node]
    async fn pay_invoices(is_batch: bool, cx: &Ctx) -> Result<(), StepError> {
        for invoice in 1..=3 {
            for provider in ["card", "bank"] {
                let charge = cx.step("charge", |key| act(provider, invoice, key, cx));
                if charge.key((provider, invoice)).await.is_ok() || is_batch {
                    break;
                }
                step("log", 0, cx).await?;
            }
        }
        Ok(())
    }
    let providers = twice(|| tree! { <Shop> pay_invoices(is_batch = false) }.boxed());
    expect(providers, &["card 1"], denial(), "log 0, bank 1, card 2, card 3, charge?").await;
    let batch = twice(|| tree! { <Shop> pay_invoices(is_batch = true) }.boxed());
    expect(batch, &["card 2"], denial(), "card 1, card 3, card 2").await;
}

#[tokio::test]
async fn a_finished_step_asks_if_a_question_before_it_has_got_another_answer() {
    #[node]
    async fn pay_amount(cx: &Ctx) -> Result<(), StepError> {
        let amount = cx.question("amount", "How much?").await.unwrap_or(20);
        cx.step("pay", |key| act("pay", amount, key, cx)).await.map(drop)
    }
    let amount = |cents: u32| Answer::Value(cents.into());
    for (second, done) in
        [(amount(10), "pay 10"), (amount(20), "pay 10, pay 20"), (denial(), "pay 10, pay 20")]
    {
        let (world, store) = (World::default(), Memory::new());
        let attach = async || {
            let runner =
                Runner::new(twice(|| tree! { <Shop> pay_amount() }.boxed())(), Shop::default());
            runner.extension(world.clone()).attach(store.clone(), "run").await.unwrap()
        };
        for answer in [amount(10), second.clone()] {
            let question = request_of(&mut attach().await, RequestKind::Question).await;
            store.resolve("run", question.id(), answer).await.unwrap();
        }
        let mut runner = attach().await;
        if second != amount(10) {
            assert!(decide(&mut runner, Answer::Approve).await.note().contains("another answer"));
        }
        crate::agent::succeed(&mut runner).await;
        assert_eq!(world.done().join(", "), done);
    }
}
