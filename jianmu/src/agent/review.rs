//! Having a model grade an answer.

use jianmu_macros::{node, subtree, tree};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Agent, Chat, ask};
use crate::core::event::EventKind;
use crate::journal::ctx::Ctx;
use crate::model::{Message, Role};

/// A model's opinion of an answer, from [`evaluate`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(description = "A review of an answer.")]
#[non_exhaustive]
pub struct Evaluation {
    /// What is good and bad in the answer, and how to improve it.
    #[serde(default)]
    pub reflection: String,
    /// From 0, useless, to 10, flawless.
    #[schemars(range(min = 0, max = 10))]
    pub score: f64,
}

/// The answer with the highest score so far. See [`keep_best`](fn@keep_best).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Best {
    /// Its score, or 0.
    pub score: f64,
    /// The answer, once one has scored above 0.
    pub answer: Option<String>,
}

/// Has the agent's model grade `answer` to `task`. A low score still succeeds.
#[subtree]
pub fn evaluate(task: &str, answer: &str, agent: &Agent) -> Evaluation {
    #[node]
    async fn write_request(task: &str, answer: &str) -> String {
        format!(
            "Review this answer, and score it from 0 to 10.\n\n# The task\n{task}\n\n# The answer\n{answer}"
        )
    }
    #[node]
    fn report(evaluation: &Evaluation, cx: &Ctx) -> Evaluation {
        let Evaluation { score, reflection } = evaluation;
        tracing::info!(
            name: "gen_ai.evaluation.result",
            target: "jianmu",
            {
                gen_ai.evaluation.name = "review",
                gen_ai.evaluation.score.value = score,
                gen_ai.evaluation.explanation = cx.shared.traces_content().then_some(&**reflection),
                jianmu.node.path = cx.path(),
            },
            "gen_ai.evaluation.result"
        );
        cx.emit(|| EventKind::Evaluated { score: *score, reflection: reflection.clone() });
        evaluation.clone()
    }
    tree! { let prompt: String; let evaluation: Evaluation;
        sequence {
            write_request(task, answer) -> prompt,
            ask(prompt, agent) -> evaluation,
            report(evaluation) -> return,
        }
    }
}

/// Keeps `answer` if its score is strictly above the best so far.
#[node]
pub fn keep_best(evaluation: &Evaluation, answer: &str, best: &mut Best) {
    if evaluation.score > best.score {
        *best = Best { score: evaluation.score, answer: Some(answer.to_owned()) };
    }
}

/// Adds the score and the reflection to the chat, as a user's message.
#[node]
pub fn give_feedback(evaluation: &Evaluation, chat: &mut Chat) {
    chat.push(Message::user(format!(
        "Score: {}/10\nReflection: {}",
        evaluation.score, evaluation.reflection
    )));
}

/// The chat as plain text, for another model to read.
#[node]
pub fn transcript(chat: &Chat) -> String {
    let lines = chat.messages().iter().flat_map(|message| {
        let speaker = match message.role() {
            Role::System => "System",
            Role::User => "User",
            Role::Assistant => "Assistant",
            Role::Tool => "Tool result",
        };
        let text = (!message.text().is_empty()).then(|| format!("{speaker}: {}\n", message.text()));
        text.into_iter().chain(
            message
                .tool_calls()
                .iter()
                .map(|call| format!("Tool call: {} {}\n", call.name(), call.arguments())),
        )
    });
    lines.collect()
}

/// The text of the chat's last message. It fails unless that is a reply that asks for no tool.
#[node]
pub fn last_reply(chat: &Chat) -> Option<String> {
    chat.answer().map(|answer| answer.text().to_owned())
}
