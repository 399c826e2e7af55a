//! Whole agent loops, written from the public nodes.

use jianmu_macros::{subtree, tree};

use super::{Agent, Chat, Output, begin_turn, call_model_for, run_tools, take_answer};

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
