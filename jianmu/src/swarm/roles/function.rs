//! What `#[role]` and `roles!` expand to.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Role, RoleSet, unfit_task};
use crate::Ctx;
use crate::core::BoxError;
use crate::core::digest::digest_value;
use crate::core::encoding::codec::finite_value;
use crate::core::future::Boxed;
use crate::core::lock;
use crate::host::function_runner;
use crate::swarm::routing::ledger::MailPattern;
use crate::swarm::supervision::takeover::EarlierChild;
use crate::swarm::{Profile, Restart, SwarmError};
use crate::tool::invoke::Attempt;
use crate::tool::leaf::LeafCall;
use crate::tree::inline::Stop;

/// The type of a role's parameter.
#[diagnostic::on_unimplemented(
    message = "an agent gets its task as JSON, and `{Self}` cannot be read from that",
    label = "its `{Self}` parameter must be `Deserialize + Send`",
    note = "derive `Deserialize` for it; or, if the host supplies this value, mark the parameter `#[bind]`"
)]
pub trait RoleArgument: DeserializeOwned + Send {}

#[diagnostic::do_not_recommend]
impl<T: DeserializeOwned + Send> RoleArgument for T {}

/// The `T` of a role's `&T` parameter.
#[diagnostic::on_unimplemented(
    message = "an agent gets its task as JSON, and `&{Self}` cannot be read from that",
    label = "its `&{Self}` parameter must be `Clone + Deserialize`",
    note = "derive those for it; or, if the host supplies this value, mark the parameter `#[bind]`"
)]
pub trait RoleReference: ToOwned<Owned: RoleArgument> {}

#[diagnostic::do_not_recommend]
impl<T: ToOwned<Owned: RoleArgument> + ?Sized> RoleReference for T {}

/// What a role can return.
#[diagnostic::on_unimplemented(
    message = "an agent's result is kept as JSON, and `{Self}` is not `Serialize`",
    label = "must be `Serialize`",
    note = "derive `Serialize` for it"
)]
pub trait RoleResult: Serialize {}

#[diagnostic::do_not_recommend]
impl<T: Serialize> RoleResult for T {}

/// A result, as it is kept.
pub fn role_result<T: RoleResult>(result: &T) -> Result<Value, BoxError> {
    Ok(finite_value(result)?)
}

/// Reads a role's only parameter.
pub fn whole_task<T: DeserializeOwned>(task: &Value) -> Result<T, BoxError> {
    Ok(T::deserialize(task)?)
}

/// The value of `roles!`.
pub fn role_set<const N: usize>(roles: [Role; N]) -> RoleSet {
    RoleSet(roles.into())
}

type Fits = fn(&Value) -> Result<(), BoxError>;
type Call<B, V> = for<'a> fn(&'a B, &'a Value, &'a Ctx) -> Attempt<'a, V>;
type Start = dyn Fn(Profile, Box<Ctx>) -> Boxed<'static, Result<Value, BoxError>> + Send + Sync;

/// Makes the role of a function. `binds` are its `#[bind]` values, and `fits` checks a task. `is_finite` says
/// that the function receives mail, but never inside a `loop` or a `while`.
pub fn function_role<B: Send + Sync + 'static>(
    name: &'static str,
    description: &str,
    is_finite: bool,
    fits: Fits,
    binds: B,
    call: Call<B, Value>,
) -> Role {
    let role = Role::of_function(name, fits, start(binds, call, Ok)).description(description);
    Role { mail_pattern: is_finite.then_some(MailPattern::Finite), ..role }
}

impl Role {
    /// If the agent's run has an [`EarlierChild`], the agent makes another attempt at that child's work.
    fn of_function(name: &'static str, fits: Fits, start: Arc<Start>) -> Self {
        let role = Self::new(name, move |_, profile, _| {
            fits(profile.task()).map_err(unfit_task)?;
            let profile = profile.clone();
            let start = start.clone();
            Ok(function_runner(name, move |cx| {
                let (start, profile) = (start.clone(), profile.clone());
                let Some(earlier) = cx.extension::<EarlierChild>() else {
                    return start(profile, cx);
                };
                Box::pin(async move {
                    cx.participant()?.take_over_from(&earlier, &cx.link()).await;
                    start(profile, cx).await
                })
            }))
        });
        Self { is_function: true, ..role }
    }

    /// A role that does nothing. It stands in for the role of a child whose leaf has gone, so that the child
    /// can be loaded and killed properly.
    pub(in crate::swarm) fn stand_in(name: &str) -> Self {
        Self::of_function(
            static_name(name),
            |_| Ok(()),
            Arc::new(|_, _| Box::pin(std::future::pending())),
        )
    }
}

/// Leaks each distinct name once. The names of roles are in the program's text, so there are few.
fn static_name(name: &str) -> &'static str {
    static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let names = &mut *lock(&NAMES);
    names.get(name).copied().unwrap_or_else(|| {
        let name = &*String::leak(name.to_owned());
        names.insert(name);
        name
    })
}

fn start<B: Send + Sync + 'static, V: 'static>(
    binds: B,
    call: Call<B, V>,
    keep: impl Fn(V) -> Result<Value, BoxError> + Copy + Send + Sync + 'static,
) -> Arc<Start> {
    let binds = Arc::new(binds);
    Arc::new(move |profile, cx| {
        let binds = binds.clone();
        Box::pin(async move { keep(call(&binds, profile.task(), &cx).await?) })
    })
}

/// Runs a role as a leaf: spawns it as a child and waits for its result. Outside a swarm, the function runs
/// in the leaf itself. Either way, a later attempt at the same work repeats no step, tool call or send that has finished.
pub async fn run_role_leaf<B: Send + Sync + 'static, V: 'static, const TAKES_TASK: bool>(
    call: LeafCall<'static, B, V>,
    cx: &Ctx,
) -> Result<V, Stop> {
    let LeafCall { name, arguments, binds, codec, attempt, .. } = call;
    let arguments = if TAKES_TASK {
        arguments.0.into_values().next().unwrap_or_default()
    } else {
        Value::from(arguments.0)
    };
    let parent = match cx.participant() {
        Ok(parent) => parent,
        Err(SwarmError::NoSwarm) => {
            return attempt(&binds, &arguments, cx).await.map_err(Stop::error);
        }
        Err(error) => return Err(Stop::error(error)),
    };
    let unreadable = || {
        format!(
            "the result of `{name}` comes back as JSON, and `{}` is not `Deserialize`",
            std::any::type_name::<V>()
        )
    };
    let (encode, decode) = codec.functions.ok_or_else(|| Stop::error(unreadable()))?;
    let start =
        start(binds, attempt, move |value| Ok(serde_json::from_slice(&encode(&value)?.bytes)?));
    let (input, marking) = (digest_value(&arguments), cx.marking);
    let start: Arc<Start> = Arc::new(move |profile, mut cx| {
        // If a later attempt has another task, a finished step with no key is put to the host.
        cx.inferred_input = input;
        cx.marking = marking;
        start(profile, cx)
    });
    // The swarm must not restart the child. A `retry` around the leaf decides whether it is tried again.
    let role = Role::of_function(name, |_| Ok(()), start).restart(Restart::never());
    let result = parent.run_leaf_child(name, arguments, role, cx).await.map_err(Stop::error)?;
    decode(result.to_string().as_bytes()).map_err(Stop::error)
}
