//! Agents that hand one chat to each other.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use jianmu_macros::{node, subtree, tree};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::presets::next_reply;
use super::{Agent, Chat, Output, run_tools, take_answer};
use crate::core::BoxError;
use crate::journal::ctx::Ctx;
use crate::model::ToolSpec;
use crate::tool::arguments::typed::{Parameter, check_by_types};
use crate::tool::function::argument;
use crate::tool::schema::Parameters;
use crate::tool::{Tool, ToolSet};

pub(super) const HAND_OFF: &str = "hand_off";

/// A type that says which agent of a [`Team`] is in charge. It is usually an enum, whose doc comments tell the models
/// what each agent is for.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot say which agent of a team is in charge",
    note = "derive `Clone`, `PartialEq`, `Deserialize` and `JsonSchema` for it"
)]
pub trait TeamMember:
    Clone + PartialEq + DeserializeOwned + JsonSchema + Send + Sync + 'static
{
}

#[diagnostic::do_not_recommend]
impl<T: Clone + PartialEq + DeserializeOwned + JsonSchema + Send + Sync + 'static> TeamMember
    for T
{
}

/// Agents that can hand a chat to each other, for [`respond_as_team`]. `M` is your own type, usually an enum
/// with a variant for each agent. A key of that type says which agent is in charge. A clone is cheap.
pub struct Team<M> {
    agent_of: Arc<dyn Fn(&M) -> Agent + Send + Sync>,
    hand_off: Arc<ToolSpec>,
}

impl<M: TeamMember> Team<M> {
    /// Makes a team. `agent_of` gives the agent of each member. It is called in each round, so it should only
    /// clone an agent that you have built already.
    ///
    /// Each agent also gets the tool `hand_off`, whose argument `to` is an `M`. To forbid some handoffs, give the
    /// agent a [guard](crate::tool::ToolPolicy::guard).
    pub fn new(agent_of: impl Fn(&M) -> Agent + Send + Sync + 'static) -> Self {
        let description =
            "Hands the conversation to another agent, who answers the user in your place.";
        let spec = Parameters::default().with::<M>("to", "", true).into_spec(HAND_OFF, description);
        Self { agent_of: Arc::new(agent_of), hand_off: Arc::new(spec) }
    }

    fn agent(&self, in_charge: &M) -> Agent {
        let tool = HandOff { spec: self.hand_off.clone(), from: in_charge.clone() };
        (self.agent_of)(in_charge)
            .tools(ToolSet::new().with(tool))
            .with(|agent| agent.hands_off = true)
    }
}

impl<M> Clone for Team<M> {
    fn clone(&self) -> Self {
        Self { agent_of: self.agent_of.clone(), hand_off: self.hand_off.clone() }
    }
}

impl<M> fmt::Debug for Team<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Team").finish_non_exhaustive()
    }
}

/// The tool only checks its call. The batch notes that in the chat, and `change_agent` acts on it.
struct HandOff<M> {
    spec: Arc<ToolSpec>,
    from: M,
}

#[async_trait]
impl<M: TeamMember> Tool for HandOff<M> {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn call(&self, arguments: &Value, _: &Ctx) -> Result<String, BoxError> {
        if argument::<M>(arguments, "to")? == self.from {
            return Err("you are that agent, so answer the user yourself".into());
        }
        Ok(format!(
            "The conversation is now with {}, which is you. Carry on with the user's request.",
            arguments["to"]
        ))
    }

    fn check_arguments(&self, arguments: &mut Value) -> Result<(), BoxError> {
        check_by_types(self.spec.parameters(), &[Parameter::of::<M>("to")], arguments)
    }

    fn is_read_only(&self) -> bool {
        true
    }
}

#[node]
fn change_agent<M: TeamMember>(chat: &mut Chat, in_charge: &mut M) {
    // A deploy may have taken that member away.
    if let Some(Ok(next)) = chat.handoff.take().map(M::deserialize) {
        *in_charge = next;
    }
}

/// As [`respond`](super::respond), by the agent of `team` that is `in_charge`.
///
/// If that agent calls `hand_off`, the key changes, and the next agent carries on with the same chat in the same
/// turn. The rounds of all of them count against `max_rounds`.
#[subtree(unused = String)]
pub fn respond_as_team<T: Output, M: TeamMember>(
    chat: &mut Chat,
    in_charge: &mut M,
    team: &Team<M>,
) -> T {
    tree! {
        sequence {
            // The last turn may have been stopped just after a handoff.
            change_agent(&mut chat, &mut in_charge),
            #[id("rounds")]
            loop_until_success(u64::MAX) {
                sequence {
                    #[id("call_model")]
                    next_reply::<T>(&mut chat, agent: team.agent(&in_charge)),
                    run_tools(&mut chat, agent: team.agent(&in_charge)),
                    change_agent(&mut chat, &mut in_charge),
                    take_answer(&mut chat, agent: team.agent(&in_charge)) -> return,
                }
            },
        }
    }
}
