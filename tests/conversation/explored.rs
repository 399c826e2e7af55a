//! The explorer's campaign over turns, stops, handoffs and compaction.
//!
//! `JIANMU_TALK_SCHEDULES` sets how many schedules each tree gets.

use jianmu::agent::{OnMessage, Say, Stop};
use jianmu::model::{Message, Role};
use jianmu::prelude::*;
use jianmu::testing::{AnyModel, Happening, explore};

use super::approvals::refund;
use super::handoffs::{Desk, Support, support};
use super::{Talk, talking};
use crate::durable::Ledger;

fn schedules() -> usize {
    std::env::var("JIANMU_TALK_SCHEDULES").map_or(150, |count| count.parse().unwrap())
}

fn say(id: &str) -> Say {
    Message::user("and so on ".repeat(45)).with_id(id).into()
}

/// Whether no message is there twice, and each call has its result before anything else.
fn is_sound(chat: &Chat) -> bool {
    let mut ids = Vec::from_iter(chat.messages().iter().filter_map(Message::id));
    let count = ids.len();
    ids.sort_unstable();
    ids.dedup();
    let is_settled =
        |pair: &[Message]| pair[0].tool_calls().is_empty() == (pair[1].role() != Role::Tool);
    ids.len() == count && chat.messages().windows(2).all(is_settled)
}

#[test]
fn no_schedule_repeats_a_message_or_a_refund_or_leaves_a_call_open() {
    for action in [OnMessage::Queue, OnMessage::Steer, OnMessage::Interrupt, OnMessage::Refuse] {
        let has_compacted = std::cell::Cell::new(false);
        let found = explore(|ledger: &Ledger| {
            let model = Model::new(AnyModel::new().max_calls(1)).context_window(400);
            talking(Agent::new(model).tools(tools![refund(ledger = ledger.clone())]), action)
        })
        .may_send("a first message", say("1"))
        .may_send("a second message", say("2"))
        .may_send("a third message", say("3"))
        .may_send("a stop", Stop::new("2"))
        .never_before(Happening::effect("refund"), Happening::approval("refund"))
        .always("the chat is sound", |_, Talk { chat }| {
            has_compacted.set(
                has_compacted.get()
                    || chat.messages().first().is_some_and(|it| it.id() != Some("1")),
            );
            is_sound(chat)
        })
        .endless()
        .max_schedules(schedules())
        .random_schedules(schedules())
        .run();
        println!("{action:?}: {}", found.unwrap_or_else(|it| panic!("{action:?}: {it}")));
        assert!(has_compacted.get());
    }
}

#[test]
fn no_schedule_loses_a_handoff() {
    let found = explore(|(): &()| support(Agent::new(AnyModel::new())))
        .may_send("a first message", say("1"))
        .may_send("a second message", say("2"))
        .may_send("a stop", Stop::new("1"))
        .always("billing answers after a handoff to it", |(), Support { chat, desk, .. }| {
            let handoff =
                chat.messages().iter().rfind(|it| it.text().starts_with("The conversation is now"));
            let has_answered = chat
                .messages()
                .last()
                .is_some_and(|it| it.role() == Role::Assistant && !it.is_cut());
            is_sound(chat)
                && (!has_answered
                    || handoff.is_some_and(|it| it.text().contains("Billing"))
                        == (*desk == Desk::Billing))
        })
        .endless()
        .max_schedules(schedules())
        .random_schedules(schedules())
        .run();
    println!("{}", found.unwrap_or_else(|it| panic!("{it}")));
}
