//! A restart, a redelivery and a pre-emption are attempts at the same work.

use std::time::Duration;

use jianmu::nodes::wait;
use jianmu::prelude::*;
use jianmu::store::Memory;
use jianmu::swarm::{Mail, Role, Spawn, SwarmBuilder, receive_mail};
use jianmu::{BoxError, RequestKind, StepError};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::{builder, dead_letters, failure, ids, message, named, waits};
use crate::durable::Ledger;

const SECOND: Duration = Duration::from_secs(1);

async fn charge(what: &str, ledger: &Ledger, cx: &Ctx) -> Result<(), StepError> {
    let effect = async |_| {
        ledger.add(what);
        Ok::<_, String>(())
    };
    cx.step("charge", effect).await
}

/// The swarm with no store, and with one.
pub(super) async fn both(builder: impl Fn(&Ledger) -> SwarmBuilder) -> [(Swarm, Ledger); 2] {
    let ledgers = [Ledger::default(), Ledger::default()];
    let swarms = [builder(&ledgers[0]), builder(&ledgers[1]).attach(Memory::new(), "s")];
    let ([plain, stored], [first, second]) = (swarms, ledgers);
    [(plain.start().await.unwrap(), first), (stored.start().await.unwrap(), second)]
}

#[role]
async fn payer(#[bind] ledger: &Ledger, cx: &Ctx) -> Result<(), BoxError> {
    charge("paid", ledger, cx).await?;
    cx.send("e", "told").await?;
    cx.request::<String>("e", "asked").await?;
    cx.spawn("deaf", ()).await?;
    Err("the receipt could not be mailed".into())
}

#[tokio::test(start_paused = true)]
async fn a_restart_repeats_no_charge_send_request_or_spawn() {
    for (swarm, ledger) in
        both(|ledger| builder(ledger).roles(roles![payer(ledger = ledger.clone())])).await
    {
        named(&swarm, "echo", "e").await;
        assert!(failure(&named(&swarm, "payer", "p").await).await.ends_with("could not be mailed"));
        assert_eq!(ledger.lines(), ["paid", "e: told", "e: asked"]);
        assert_eq!(ids(&swarm).await, ["e", "deaf-1"]);
    }
}

/// Charges each text that it is sent, and then fails on `"bad"`.
#[role]
async fn cashier(#[bind] ledger: &Ledger, cx: &Ctx) -> Result<(), BoxError> {
    let helper = cx.spawn_with(Spawn::new("deaf", ()).attached()).await?;
    let mut count = 0;
    loop {
        let mail = cx.receive().await?;
        if mail.is_request() {
            cx.reply(&mail, (count, helper.is_alive().await?)).await?;
            continue;
        }
        charge(&mail.payload::<String>()?, ledger, cx).await?;
        if mail.json() == "bad" {
            return Err("no receipt".into());
        }
        count += 1;
    }
}

#[derive(State, Default, Serialize, Deserialize)]
struct Post {
    mail: Option<Mail>,
    rounds: u32,
}

#[node]
async fn cash(mail: &Mail, ledger: &Ledger, cx: &Ctx) -> Result<bool, BoxError> {
    charge(&mail.payload::<String>()?, ledger, cx).await?;
    Ok(mail.json() != "bad")
}

fn tree_role<N: Node<Post>>(name: &str, ledger: &Ledger, tree: fn(Ledger) -> N) -> Role {
    let ledger = ledger.clone();
    Role::tree(name, move |()| Runner::new(tree(ledger.clone()), Post::default()))
}

#[tokio::test(start_paused = true)]
async fn a_redelivery_repeats_no_charge_and_loses_no_variable() {
    let roles = |ledger: &Ledger| {
        let endless = tree_role(
            "endless",
            ledger,
            |ledger| tree! { <Post> repeat_forever { sequence { receive_mail() -> mail, cash(mail, ledger = ledger) } } },
        );
        let counted = tree_role(
            "counted",
            ledger,
            |ledger| tree! { <Post> repeat(9) { sequence { receive_mail() -> mail, cash(mail, ledger = ledger) } } },
        );
        let tested = tree_role(
            "tested",
            ledger,
            |ledger| tree! { <Post> while rounds == 0 { sequence { receive_mail() -> mail, cash(mail, ledger = ledger) } } },
        );
        builder(ledger)
            .roles(roles![cashier(ledger = ledger.clone())])
            .roles(tested)
            .roles(endless)
            .roles(counted)
    };
    for role in ["cashier", "endless", "counted", "tested"] {
        for (swarm, ledger) in both(roles).await {
            named(&swarm, role, "c").await;
            let texts = ["a", "a", "bad", "bad", "b"];
            for text in texts {
                swarm.send("c", text).await.unwrap();
            }
            sleep(9 * SECOND).await;
            // The function has a variable, so the host is asked about the charge of each dead letter.
            for _ in 0..if role == "cashier" { 2 } else { 0 } {
                let [(asker, request)] = swarm.requests().await.unwrap().try_into().unwrap();
                asker.resolve(request.id(), Answer::Approve).await.unwrap();
                sleep(9 * SECOND).await;
            }
            assert_eq!(
                (ledger.lines(), dead_letters(&swarm).await.len()),
                (texts.map(String::from).into(), 2),
                "{role}"
            );
            if role == "cashier" {
                assert_eq!(swarm.request::<(u32, bool)>("c", ()).await.unwrap(), (3, true));
            }
        }
    }
}

#[node]
async fn book(what: &str, ledger: &Ledger, cx: &Ctx) -> Result<(), StepError> {
    charge(what, ledger, cx).await
}

#[tokio::test(start_paused = true)]
async fn a_preemption_and_a_kill_wait_for_the_undos_of_a_saga() {
    let roles = |ledger: &Ledger| {
        builder(ledger).roles(tree_role("booker", ledger, |ledger| {
            tree! { <Post> saga {
                book(what = "book", ledger = ledger.clone()) undo { sequence { wait(duration = SECOND), book(what = "cancel", ledger = ledger) } },
                receive_mail() -> mail,
            } }
        }))
    };
    for (swarm, ledger) in both(roles).await {
        let agent = named(&swarm, "booker", "b").await;
        sleep(SECOND).await;
        assert!(agent.preempt("a change of plan").await.unwrap());
        sleep(9 * SECOND).await;
        assert_eq!(ledger.lines(), ["book", "cancel", "book"]);
        agent.kill().await.unwrap();
        sleep(9 * SECOND).await;
        assert_eq!(ledger.lines(), ["book", "cancel", "book", "cancel"]);
        assert!(!agent.is_alive().await.unwrap() && swarm.requests().await.unwrap().is_empty());
    }
}

#[node]
fn is_healthy(rounds: &mut u32) -> bool {
    *rounds += 1;
    *rounds != 2
}

#[tokio::test(start_paused = true)]
async fn a_failure_in_the_next_round_does_not_bring_finished_mail_back() {
    let roles = |ledger: &Ledger| {
        builder(ledger).roles(tree_role("checks", ledger, |ledger| {
            tree! { <Post> repeat_forever { sequence { is_healthy(&mut rounds), receive_mail() -> mail, cash(mail, ledger = ledger) } } }
        }))
    };
    for (swarm, ledger) in both(roles).await {
        named(&swarm, "checks", "c").await;
        swarm.send("c", "a").await.unwrap();
        sleep(SECOND).await;
        assert_eq!(ledger.lines(), ["a"]);
    }
}

#[tokio::test(start_paused = true)]
async fn mail_is_not_taken_by_a_branch_that_has_lost_its_race() {
    let roles = |ledger: &Ledger| {
        builder(ledger).roles(tree_role("racer", ledger, |ledger| {
            tree! { <Post> sequence {
                wait(duration = SECOND),
                race { is_healthy(&mut rounds), receive_mail() -> mail },
                receive_mail() -> mail,
                cash(mail, ledger = ledger),
            } }
        }))
    };
    for (swarm, ledger) in both(roles).await {
        named(&swarm, "racer", "r").await;
        swarm.send("r", "a").await.unwrap();
        sleep(2 * SECOND).await;
        assert_eq!(ledger.lines(), ["a"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_or_a_guard_works_on_the_same_mail_again() {
    let roles = |ledger: &Ledger| {
        let retried = tree_role("retried", ledger, |ledger| {
            tree! { <Post> repeat_forever { retry(2) { sequence {
                receive_mail() -> mail, is_healthy(&mut rounds), cash(mail, ledger = ledger),
            } } } }
        });
        let guarded = tree_role("guarded", ledger, |ledger| {
            tree! { <Post> #[shared(rounds)] parallel {
                sequence { wait(duration = SECOND), count(&mut rounds), wait(duration = SECOND), count(&mut rounds) },
                repeat_forever { reactive_selector {
                    sequence { check(|s| s.rounds == 1), wait(duration = 2 * SECOND), check(|_| false) },
                    sequence { receive_mail() -> mail, wait(duration = 3 * SECOND), cash(mail, ledger = ledger) },
                } },
            } }
        });
        builder(ledger).roles(retried).roles(guarded)
    };
    for role in ["retried", "guarded"] {
        for (swarm, ledger) in both(roles).await {
            named(&swarm, role, "c").await;
            for text in ["a", "b", "c"] {
                swarm.send("c", text).await.unwrap();
            }
            sleep(30 * SECOND).await;
            assert_eq!(ledger.lines(), ["a", "b", "c"], "{role}");
        }
    }
}

#[node]
fn count(rounds: &mut u32) {
    *rounds += 1;
}

#[role]
async fn slow_payer(cx: &Ctx) -> Result<(), StepError> {
    cx.step("charge", |_| std::future::pending::<Result<(), String>>()).await
}

#[tokio::test(start_paused = true)]
async fn an_unknown_outcome_outlasts_a_pre_emption_and_its_agent() {
    for (swarm, _) in both(|ledger| builder(ledger).roles(roles![slow_payer])).await {
        let agent = named(&swarm, "slow_payer", "p").await;
        sleep(SECOND).await;
        agent.preempt("slow").await.unwrap();
        sleep(SECOND).await;
        assert_eq!(waits(&swarm).await, ["`p` waits for the host's answer"]);
        agent.kill().await.unwrap();
        assert!(message(swarm.forget("p").await).ends_with("resolve that first"));
        let [(asker, request)] = swarm.requests().await.unwrap().try_into().unwrap();
        assert_eq!((asker.id(), request.kind()), ("p", RequestKind::UnknownOutcome));
        asker.resolve(request.id(), Answer::Value(().into())).await.unwrap();
        assert!(swarm.requests().await.unwrap().is_empty() && swarm.forget("p").await.unwrap());
    }
}

#[tokio::test(start_paused = true)]
async fn a_send_to_a_group_that_is_halted_halfway_reaches_each_member_once() {
    use jianmu::swarm::{Address, send_mail};

    for is_stored in [false, true] {
        let ledger = Ledger::default();
        let sender = Role::tree("sender", move |()| {
            let tree = tree! { <()>
                retry(5) { timeout(SECOND) { send_mail(to = Address::group("all"), payload = "news".to_owned()) } }
            };
            Runner::new(tree, ())
        });
        let mut builder = builder(&ledger).roles(sender).mailbox_capacity(1);
        if is_stored {
            builder = builder.attach(Memory::new(), "s");
        }
        let swarm = builder.start().await.unwrap();
        let member = |id| Spawn::new("echo", ()).id(id).subscribe(Address::group("all"));
        swarm.spawn_with(member("a")).await.unwrap();
        let slow = swarm.spawn_with(member("b")).await.unwrap();
        slow.pause().await.unwrap();
        swarm.send("b", "old").await.unwrap();
        let sender = named(&swarm, "sender", "sender").await;
        sleep(SECOND * 5 / 2).await;
        slow.resume().await.unwrap();
        sender.join::<()>().await.unwrap();
        swarm.idle().await.unwrap();
        let mut lines = ledger.lines();
        lines.sort();
        assert_eq!(lines, ["a: news", "b: news", "b: old"], "stored: {is_stored}");
    }
}

#[derive(State, Default, Serialize, Deserialize)]
struct Bills {
    /// Each has a name, and says whether it is paid.
    bills: Vec<(String, bool)>,
}

#[node]
async fn pay_bill(name: &str, ledger: &Ledger, cx: &Ctx) -> Result<(), StepError> {
    charge(name, ledger, cx).await
}

#[node]
fn mark_paid(bills: &mut [(String, bool)]) {
    bills.iter_mut().for_each(|bill| bill.1 = true);
}

#[node]
async fn take_bill(bills: &mut Vec<(String, bool)>, cx: &Ctx) -> Result<(), BoxError> {
    bills.push((cx.receive().await?.payload()?, false));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_restart_pays_no_item_again_that_the_tree_has_changed_or_added_twice() {
    let roles = |ledger: &Ledger| {
        let [first, second] = [ledger.clone(), ledger.clone()];
        let marking = Role::tree("marking", move |()| {
            let tree = tree! { <Bills> sequence {
                for_each(bill in bills) { pay_bill(name: bill.0.clone(), ledger = first.clone()) },
                mark_paid(&mut bills),
                check(|_| false),
            } };
            Runner::new(tree, Bills { bills: vec![("a".into(), false), ("b".into(), false)] })
        });
        let collecting = Role::tree("collecting", move |()| {
            let tree = tree! { <Bills> sequence {
                repeat(2) { take_bill(&mut bills) },
                for_each(bill in bills) { pay_bill(name: bill.0.clone(), ledger = second.clone()) },
                check(|_| false),
            } };
            Runner::new(tree, Bills::default())
        });
        builder(ledger).roles(marking).roles(collecting)
    };
    for role in ["marking", "collecting"] {
        for (swarm, ledger) in both(roles).await {
            named(&swarm, role, "clerk").await;
            for name in ["a", "b"] {
                swarm.send("clerk", name).await.unwrap();
            }
            sleep(9 * SECOND).await;
            assert_eq!(swarm.requests().await.unwrap().len(), usize::from(role == "collecting"));
            assert_eq!(ledger.lines(), ["a", "b"], "{role}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_gives_a_model_no_message_that_its_chat_holds() {
    use jianmu::model::{ModelError, ModelErrorKind, Scripted};
    let wait = |script: Scripted| script.call("wait_for_message", serde_json::json!({}));
    let script = wait(wait(Scripted::new()).fail(ModelError::new(ModelErrorKind::Provider, "503")))
        .text("Done.");
    let swarm = Swarm::builder()
        .roles(Role::agent("clerk", Agent::new(script.clone())))
        .start()
        .await
        .unwrap();
    let clerk = swarm.spawn("clerk", "Read your mail.").await.unwrap();
    for invoice in ["first", "second"] {
        swarm.send(clerk.id(), invoice).await.unwrap();
    }
    clerk.join::<String>().await.unwrap();
    let chat = format!("{:?}", script.requests().pop().unwrap().messages());
    assert_eq!(
        ["host: first", "host: second"].map(|text| chat.matches(text).count()),
        [1, 1],
        "{chat}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_restart_repeats_no_send_whose_payload_holds_a_hash_set() {
    #[role]
    async fn tagger(#[bind] ledger: &Ledger, cx: &Ctx) -> Result<(), BoxError> {
        cx.send("reader", std::collections::HashSet::<u32>::from_iter(0..50)).await?;
        ledger.add("try");
        if ledger.lines().iter().filter(|line| *line == "try").count() == 1 {
            Err("down".into())
        } else {
            Ok(())
        }
    }
    #[role]
    async fn reader(#[bind] ledger: &Ledger, cx: &Ctx) -> Result<(), BoxError> {
        loop {
            cx.receive().await?;
            ledger.add("read");
        }
    }
    let ledger = Ledger::default();
    let roles = roles![tagger(ledger = ledger.clone()), reader(ledger = ledger.clone())];
    let swarm = Swarm::builder().roles(roles).start().await.unwrap();
    named(&swarm, "reader", "reader").await;
    swarm.spawn("tagger", ()).await.unwrap().join::<()>().await.unwrap();
    sleep(SECOND).await;
    assert_eq!(ledger.lines().iter().filter(|line| *line == "read").count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_send_that_has_failed_asks_after_its_fallback_has_run() {
    #[role]
    async fn sender(#[bind] ledger: &Ledger, cx: &Ctx) -> Result<(), BoxError> {
        if cx.send("nobody", "job").await.is_err() {
            charge("bank", ledger, cx).await?;
        }
        Err("down".into())
    }
    let swarm =
        Swarm::builder().roles(roles![sender(ledger = Ledger::default())]).start().await.unwrap();
    let agent = swarm.spawn("sender", ()).await.unwrap();
    sleep(SECOND * 9).await;
    let [request] = agent.requests().await.unwrap().try_into().unwrap();
    assert_eq!((request.kind(), request.name()), (RequestKind::Decision, "send"));
}
