//! A run whose work is its turns.
//!
//! Messages wait in the run's inbox, and leave it in the commit that puts them in the chat. The turn that is under way
//! is a note in the journal ([`turn`]). The tree here is made of ordinary composites, so a turn is halted, wound down,
//! stored and carried over a deploy as any other work is.

pub(crate) mod archive;
pub(super) mod aside;
pub(crate) mod handle;
pub(crate) mod leaves;
mod screening;
mod signals;
pub(super) mod steering;
pub(crate) mod turn;

use jianmu_macros::{node, subtree, tree};
use serde::{Deserialize, Serialize};

use self::archive::move_to_store;
pub use self::handle::{Conversation, Turn};
use self::leaves::{close_turn, listen, open_turn};
pub use self::signals::{Say, Stop};
use self::turn::OpenTurn;
use super::Chat;
use crate::core::failure::Failure;
use crate::journal::ctx::Ctx;

/// What becomes of a message that comes during a turn. See [`on_message`](struct@on_message).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OnMessage {
    /// The message waits, and then gets a turn of its own.
    #[default]
    Queue,
    /// The message joins the present turn, and the model reads it before its next call. If the model's tool
    /// calls are waiting for the host, the model answers the message at once, with no tools. If the turn
    /// makes no further model call, the message gets a turn of its own.
    ///
    /// A message never skips a check. So if one of the turn's nodes reads the chat before or beside the agent's
    /// loop, as `moderate(text: chat.said())` does, this acts as [`Queue`](Self::Queue). To check messages and
    /// still let them steer, check them before [`Conversation::say`], or in a [`ModelHook`](super::ModelHook).
    Steer,
    /// The message halts the present turn, and starts the next.
    Interrupt,
    /// The message is refused, and never enters the chat.
    Refuse,
}

/// Runs its child once for each message that is [said](Conversation::say) to the run, for ever.
///
/// The message is in `chat` when the child starts, and [`Chat::said`] gives its text. Each turn is new work. A turn that
/// fails, is stopped or is interrupted ends with a [`TurnEnding`](crate::TurnEnding), and the conversation goes on. A run
/// has one conversation at a time.
///
/// ```
/// use jianmu::agent::{conversation, respond};
/// use jianmu::model::Scripted;
/// use jianmu::prelude::*;
/// use jianmu::{TurnEnding, Worker, store::Memory};
///
/// #[derive(State, Default, serde::Serialize, serde::Deserialize)]
/// struct Talk { chat: Chat }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), jianmu::BoxError> {
/// let agent = Agent::new(Scripted::new().text("Hello, Ann."));
/// let worker = Worker::new(Memory::new()).tree("talk", move || {
///     let tree = tree! { <Talk> conversation(&mut chat) { respond(&mut chat, agent = agent.clone()) -> _ } };
///     Runner::new(tree, Talk::default())
/// });
/// let turn = worker.conversation("talk", "ann").say("Hello!").await?;
/// assert_eq!(worker.run(turn.ending()).await?, TurnEnding::Answered("Hello, Ann.".into()));
/// # Ok(()) }
/// ```
#[subtree]
pub fn conversation(chat: &mut Chat, turn: impl Node) {
    tree! {
        #[id("turns")]
        repeat_forever {
            sequence {
                open_turn(&mut chat),
                catch { race { listen(), turn() }, failure => note_failure(failure) },
                close_turn(&mut chat),
                move_to_store(&mut chat),
            }
        }
    }
}

/// Says what becomes of the messages that come during the rest of this turn, or that wait already. Each turn begins
/// with [`OnMessage::Queue`].
///
/// # Errors
///
/// If it is not inside a [`conversation`].
#[node]
pub fn on_message(action: OnMessage, cx: &Ctx) -> Result<(), &'static str> {
    let mut turn = OpenTurn::get(&cx.shared).ok_or("it belongs inside a `conversation`")?;
    let action =
        if action == OnMessage::Steer && !may_steer(cx) { OnMessage::Queue } else { action };
    if turn.on_message != action {
        turn.on_message = action;
        turn.keep(&cx.shared);
        cx.shared.waker.wake_by_ref();
    }
    Ok(())
}

/// Whether a message can join the turn of `cx` without skipping a node that might check it.
fn may_steer(cx: &Ctx) -> bool {
    let Some(tree) = cx.tree() else { return false };
    let Some(skipped) = screening::skipped_node(tree, cx.node) else { return true };
    let node = tree.path(skipped, &[]);
    tracing::warn!(node, "messages are queued, because a steering message would skip this node");
    false
}

#[node]
fn note_failure(failure: &Failure, cx: &Ctx) {
    OpenTurn::edit(&cx.shared, |turn| turn.fail(failure));
}
