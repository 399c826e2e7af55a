//! A call on its way to the guards: its arguments are read, shown to the hooks, and checked.

use super::arguments::Checker;
use super::arguments::spelling::{
    has_one_spelling, leave_out_hidden_defaults, make_exact, make_loose,
};
use super::policies::Policies;
use crate::core::BoxError;
use crate::core::digest::{digest, digest_canonical};
use crate::journal::ctx::Ctx;
use crate::model::ToolCall;

/// A call with the arguments that will run.
pub(crate) struct CheckedCall {
    pub call: ToolCall,
    /// What is wrong with the arguments, if the call cannot run with them.
    pub flaw: Option<String>,
    /// A digest of the name, and of the arguments as they were written. The journal knows a leaf's call by it.
    pub digest: u64,
    /// The same for the exact [spelling](super::arguments::spelling) of the arguments that the tool gets.
    pub exact_digest: u64,
    /// The same for their loose spelling. The journal knows a model's call by it.
    pub loose_digest: u64,
    checker: Checker,
    /// The names of the arguments that hooks have added.
    added: Vec<String>,
}

impl CheckedCall {
    /// Converts arguments that have only one reading, such as `"3"` for a number, and then runs the hooks. So hooks and
    /// guards see the converted arguments, and a hook may mend a call that would be refused.
    ///
    /// # Errors
    ///
    /// If a hook fails.
    pub async fn new(
        mut call: ToolCall,
        checker: Checker,
        policies: &Policies,
        cx: &Ctx,
    ) -> Result<Self, BoxError> {
        // The digest is stored, so it must not depend on which conversions a release makes.
        let mut digest = digest_of(call.name(), call.arguments());
        let mut is_converted = match checker {
            Checker::Tool(_) => checker.check(&mut call, &[]),
            Checker::Ports(_) => Ok(false),
        };
        let mut added = Vec::new();
        if let Some(mut changed) = policies.before(&call, cx).await? {
            let names = changed.arguments().as_object().into_iter().flat_map(|all| all.keys());
            added.extend(names.filter(|name| call.arguments().get(name).is_none()).cloned());
            digest = digest_of(changed.name(), changed.arguments());
            is_converted = checker.check(&mut changed, &added);
            call = changed;
        }
        let mut exact_digest = digest;
        let mut loose_digest = digest;
        if is_converted != Ok(false) || !has_one_spelling(call.arguments(), checker.schema()) {
            let mut arguments = call.arguments().clone();
            make_exact(&mut arguments, checker.typed_schema());
            exact_digest = digest_of(call.name(), &arguments);
            if let Some(schema) = checker.typed_schema() {
                leave_out_hidden_defaults(&mut arguments, schema);
            }
            make_loose(&mut arguments, checker.schema());
            loose_digest = digest_of(call.name(), &arguments);
        }
        let flaw = is_converted.err();
        Ok(Self { call, flaw, digest, exact_digest, loose_digest, checker, added })
    }

    /// Puts the host's `arguments` in place of the call's, unless they have a flaw.
    pub fn edit(&mut self, arguments: serde_json::Value) -> Result<(), String> {
        let mut edited = ToolCall::new(self.call.name(), arguments).with_id(self.call.id());
        self.checker.check(&mut edited, &self.added)?;
        self.call = edited;
        self.flaw = None;
        Ok(())
    }
}

pub(crate) fn digest_of(name: &str, arguments: &serde_json::Value) -> u64 {
    digest_canonical(digest([name.as_bytes()]), arguments)
}
