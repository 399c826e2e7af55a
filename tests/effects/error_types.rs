//! What code has learned of the type of a step's error holds after a resume.

use jianmu::testing::explore;
use jianmu::{Fatal, MayHaveActed};

use super::resumed_ways::resume;
use super::shop::*;
use super::*;

#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
#[error("declined")]
struct Declined {
    code: u32,
}

#[derive(Debug, thiserror::Error)]
#[error("declined")]
struct Offline;

/// Pays by bank, with the code of the card's error as the id. The number says how the error is wrapped.
#[node]
async fn pay_by_code(wrapping: u8, cx: &Ctx) -> Result<(), StepError> {
    let error = match (wrapping, Declined { code: 7 }) {
        (0, error) => BoxError::from(error),
        (1, error) => Fatal::new(error).into(),
        (_, error) => MayHaveActed::new(error).into(),
    };
    let Err(StepError::Failed(error)) = cx.step("card", async |_| Err::<(), _>(error)).await else {
        panic!("the card has not failed");
    };
    assert!(error.is::<Declined>() && !error.is::<Offline>());
    step("bank", error.downcast_ref::<Declined>().map_or(0, |it| it.code), cx).await?;
    Ok(())
}

#[test]
fn an_errors_type_and_value_survive_a_crash_at_any_commit() {
    for wrapping in 0..2 {
        let found = explore(|world: &World| {
            let tree = tree! { <Shop> reactive_selector {
                check(|s| s.is_paid),
                timeout(SECOND * 9) { sequence { pay_by_code(wrapping = wrapping), bill(id) -> _ } },
            } };
            Runner::new(tree, Shop::default()).extension(world.clone())
        })
        .may("it is paid in cash", |shop| shop.is_paid = true)
        .always("the bank has the card's code", |world, _| !world.done().contains(&"bank 0".to_owned()))
        .run();
        found.unwrap();
    }
}

#[tokio::test]
async fn the_type_of_an_error_that_may_have_acted_survives_a_resume() {
    let (world, store) = (World::default(), Memory::new());
    for _ in 0..2 {
        let tree = tree! { <Shop> pay_and_confirm() };
        let runner = Runner::new(tree, Shop::default()).extension(world.clone());
        let requests =
            crate::durable::requests_of(&mut runner.attach(store.clone(), "run").await.unwrap())
                .await;
        assert_eq!((requests.len(), world.done().join(", ")), (2, "bank 7".to_owned()));
    }
    #[node]
    async fn pay_and_confirm(cx: &Ctx) -> Result<(), StepError> {
        pay_by_code(2, cx).await?;
        confirm(cx).await
    }
}

#[tokio::test]
async fn the_type_that_a_closure_states_can_first_be_tested_after_a_resume() {
    #[node]
    async fn pay(cx: &Ctx) -> Result<(), StepError> {
        let card = cx.step("card", async |_| Err::<u32, _>(Offline)).await;
        confirm(cx).await?;
        match card {
            Err(StepError::Failed(error)) if error.is::<Declined>() => step("cash", 1, cx).await,
            Err(StepError::Failed(error)) if error.is::<Offline>() => step("bank", 1, cx).await,
            other => other,
        }
        .map(drop)
    }
    let tree = || tree! { <Shop> pay() }.boxed();
    assert_eq!(resume(tree, tree, &[]).await, "bank 1, Succeeded");
}
