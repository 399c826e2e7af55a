//! Whole agent loops, written from the public nodes.

use jianmu_macros::{node, subtree, tree};

use super::{Agent, Chat, Output, begin_turn, call_model_for, run_tools, take_answer};
use crate::core::failure::Fatal;
use crate::journal::ctx::Ctx;
use crate::model::Message;

const GO_ON: &str = "Now give your own answer to the user's last message.";

/// The tool loop: adds `prompt` to `chat`, then calls the model and runs the tools that it asks for,
/// until it answers.
///
/// The key's type says what is asked for: see [`Output`]. With `-> _` it is text.
///
/// If it is halted or fails, `chat` keeps the finished rounds and tool results. The next entry
/// closes unanswered calls, and does not add the same prompt twice.
#[subtree(unused = String)]
pub fn react<T: Output>(chat: &mut Chat, prompt: &str, agent: &Agent) -> T {
    tree! {
        sequence {
            begin_turn(&mut chat, prompt),
            // The agent's own limit on rounds ends the loop, as a fatal error.
            #[id("rounds")]
            loop_until_success(u64::MAX) {
                sequence {
                    #[id("call_model")]
                    call_model_for::<T>(&mut chat, agent),
                    run_tools(&mut chat, agent),
                    take_answer(&mut chat, agent) -> return,
                }
            },
        }
    }
}

/// As [`react`], but it adds no prompt: the agent answers what is in `chat`, such as the message of a
/// [`conversation`](super::conversation).
///
/// If another node has taken an answer to that message already, the model is told to give its own.
#[subtree(unused = String)]
pub fn respond<T: Output>(chat: &mut Chat, agent: &Agent) -> T {
    tree! {
        #[id("rounds")]
        loop_until_success(u64::MAX) {
            sequence {
                #[id("call_model")]
                next_reply::<T>(&mut chat, agent),
                run_tools(&mut chat, agent),
                take_answer(&mut chat, agent) -> return,
            }
        }
    }
}

/// Calls the model, unless the chat ends in an answer that no node has taken.
#[node]
pub(super) async fn next_reply<T: Output>(
    chat: &mut Chat,
    agent: &Agent,
    cx: &Ctx,
) -> Result<(), Fatal> {
    chat.tell_of_undone_calls(cx);
    chat.settle_doubted_calls(cx).await;
    if chat.answer().is_some() {
        if chat.is_in_turn() {
            return Ok(());
        }
        chat.push(Message::advice(GO_ON.to_owned()));
    }
    call_model_for::<T>(chat, agent, cx).await
}
