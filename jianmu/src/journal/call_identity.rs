//! What tells a model's call from another call with the same input.
//!
//! A call's input is a loose digest, which is the same for all calls that may mean the same. Whether two such calls do
//! mean the same depends on their exact arguments, and on the values that the host has bound to their tools.

use std::sync::Weak;

use serde::{Deserialize, Serialize};

const OTHER_BOUND_VALUES: &str = "an earlier call with these arguments may have acted, but the tool had other `#[bind]` \
    values then";

const OTHER_SPELLING: &str = "an earlier call may have acted whose arguments differ only in what is left out, null, empty \
    or a default";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub(crate) struct CallIdentity {
    /// The tool's name.
    pub name: Box<str>,
    /// A digest that is the same only for arguments which the tool cannot tell apart.
    pub arguments: u64,
    /// A digest of those `#[bind]` values that can be compared.
    pub bound_values: u64,
    /// A digest of the path of the tool's function, if all its `#[bind]` values can be compared.
    pub function: Option<u64>,
    /// The tool itself, in the process that has made the call.
    pub tool: Option<Weak<dyn Send + Sync>>,
}

/// Every call of a stored run stores one, so it has no field names.
type Stored = (Box<str>, u64, u64, Option<u64>);

impl From<Stored> for CallIdentity {
    fn from((name, arguments, bound_values, function): Stored) -> Self {
        Self { name, arguments, bound_values, function, tool: None }
    }
}

impl From<CallIdentity> for Stored {
    fn from(call: CallIdentity) -> Self {
        (call.name, call.arguments, call.bound_values, call.function)
    }
}

impl CallIdentity {
    /// How this call differs from `earlier`, in words for the host, if it does.
    pub(super) fn difference(&self, earlier: &Self) -> Option<&'static str> {
        if self.bound_values != earlier.bound_values {
            return Some(OTHER_BOUND_VALUES);
        }
        (self.arguments != earlier.arguments).then_some(OTHER_SPELLING)
    }

    /// Whether both calls are certainly of one tool, and not only of tools with one name.
    pub(super) fn has_tool_of(&self, earlier: &Self) -> bool {
        let is_same_object = match (&self.tool, &earlier.tool) {
            (Some(tool), Some(earlier)) => tool.ptr_eq(earlier),
            _ => false,
        };
        is_same_object || (self.function.is_some() && self.function == earlier.function)
    }
}
