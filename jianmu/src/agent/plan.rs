//! The plan-and-execute loop.

use jianmu_macros::{node, subtree, tree};

use super::model_call::is_at_limit;
use super::{
    Agent, Chat, Evaluation, Output, ask, begin_turn, call_model_for, evaluate, give_feedback,
    last_reply, run_tools, take_answer, transcript,
};
use crate::budget::Budgets;
use crate::journal::ctx::Ctx;
use crate::model::Message;

const PLANNER: &str = "You plan for an assistant. Read the conversation, and write a short numbered list of the steps that are still needed to answer the user. Do not answer the user yourself.";

/// The agents of [`plan_execute`]: one that plans, one that carries the plan out, and optionally one that
/// reviews.
#[derive(Clone, Debug)]
pub struct Crew {
    planner: Agent,
    executor: Agent,
    reviewer: Option<Agent>,
    pass_mark: f64,
}

impl Crew {
    /// Makes a crew with no reviewer. Its planner is a copy of `executor` with built-in instructions for
    /// planning. The executor's `max_rounds` limits the rounds.
    pub fn new(executor: Agent) -> Self {
        let mut instructions = PLANNER.to_owned();
        let tools = executor.0.tools.specs();
        if !tools.is_empty() {
            instructions += "\nThe assistant's tools:";
        }
        for tool in tools {
            instructions += &format!("\n- {}: {}", tool.name(), tool.description());
        }
        let planner = executor.clone().without_skills().instructions(instructions);
        Self { planner: quiet(planner), executor, reviewer: None, pass_mark: 0.0 }
    }

    /// Replaces the planner. It is shown the conversation as text, and offered no tools.
    #[must_use]
    pub fn planner(self, planner: Agent) -> Self {
        Self { planner: quiet(planner), ..self }
    }

    /// Accepts an answer only if `reviewer` scores it at least `pass_mark`, out of 10. Otherwise the
    /// review goes into the chat, for the next round.
    #[must_use]
    pub fn reviewer(self, reviewer: Agent, pass_mark: f64) -> Self {
        Self { reviewer: Some(quiet(reviewer)), pass_mark, ..self }
    }
}

fn quiet(agent: Agent) -> Agent {
    agent.with(|agent| agent.is_quiet = true)
}

/// Whether the executor is at a limit. Its next round can then only fail or land softly, and needs no plan.
#[node]
fn at_limit(chat: &Chat, agent: &Agent, cx: &Ctx) -> bool {
    is_at_limit(chat, agent, cx)
}

/// Whether the answer is accepted without a review, because the turn has ended in a soft landing.
#[node]
fn lands(chat: &mut Chat, executor: &Agent, reviewer: &Agent, cx: &Ctx) -> bool {
    if executor.0.soft_landing && Budgets::new(&reviewer.0.budgets, cx).check_tokens(cx).is_err() {
        chat.cut_short();
    }
    chat.was_cut_short()
}

/// Adds a plan to the chat, as a user's message with the metadata `jianmu.advice`.
#[node]
pub fn follow_plan(plan: &str, chat: &mut Chat) {
    chat.push(Message::advice(format!(
        "The plan:\n{plan}\n\nTake its next step, or give the final answer if nothing is left."
    )));
}

/// Answers `prompt` in rounds of planning, one model call, its tools, and any review.
///
/// The key's type says what is asked for: see [`Output`]. A plan is never taken for the answer.
///
/// Only the executor is streamed. A plan or a review comes whole, in a `ModelFinished` event under the path
/// `plan` or `review`. Their tokens count against a [`Budget`](super::Budget), and are not in [`Chat::usage`].
///
/// Once the executor is at a limit, nothing more is planned. With a [soft landing](Agent::soft_landing), its
/// last answer is accepted without a review. So is an answer that the reviewer has no tokens left for.
#[subtree(unused = String)]
pub fn plan_execute<T: Output>(chat: &mut Chat, prompt: &str, crew: &Crew) -> T {
    tree! {
        let story: String;
        let plan: String;
        let draft: String;
        let evaluation: Evaluation;
        sequence {
            begin_turn(&mut chat, prompt),
            #[id("rounds")]
            loop_until_success(u64::MAX) {
                sequence {
                    transcript(chat) -> story,
                    #[id("plan")]
                    selector {
                        at_limit(chat, agent: crew.executor),
                        sequence {
                            ask(prompt: story, agent: crew.planner) -> plan,
                            follow_plan(plan, &mut chat),
                        },
                    },
                    #[id("execute")]
                    call_model_for::<T>(&mut chat, agent: crew.executor),
                    run_tools(&mut chat, agent: crew.executor),
                    last_reply(chat) -> draft,
                    #[id("review")]
                    match crew.reviewer {
                        None => sequence {},
                        Some(_) => selector {
                            lands(&mut chat, executor: crew.executor, reviewer: crew.reviewer),
                            sequence {
                                evaluate(task: story, answer: draft, agent: crew.reviewer) -> evaluation,
                                selector {
                                    check(|s| s.evaluation.as_ref().is_some_and(|it| it.score >= s.crew.pass_mark)),
                                    force_failure { give_feedback(evaluation, &mut chat) },
                                },
                            },
                        },
                    },
                    take_answer(&mut chat, agent: crew.executor) -> return,
                }
            },
        }
    }
}
