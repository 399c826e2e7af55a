//! What `#[role]` and `roles!` expand to.

use std::pin::Pin;
use std::sync::Arc;

use jianmu_macros::State;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::profile::Bond;
use super::role::{body, unfit_task};
use super::{AgentHandle, Profile, Restart, Role, RoleSet, Spawn, SwarmError};
use crate::core::BoxError;
use crate::core::encoding::codec::finite_value;
use crate::core::future::Boxed;
use crate::core::outline::{NodeId, NodeInfo, Outline};
use crate::core::status::Status;
use crate::journal::ctx::Ctx;
use crate::run::runner::Runner;
use crate::tick::Tick;
use crate::tick::ctx_slot::CtxSlot;
use crate::tick::entry::Entry;
use crate::tick::node::Node;
use crate::tick::progress::Progress;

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

/// The role of a function that has the `#[bind]` values `binds`, and takes a task that `fits`.
pub fn function_role<B: Send + Sync + 'static>(
    name: &'static str,
    description: &str,
    fits: Fits,
    binds: B,
    call: Call<B, Value>,
) -> Role {
    let start = start(binds, call, Ok);
    let make = move |profile: &Profile, _: &_| {
        fits(profile.task()).map_err(unfit_task)?;
        Ok(Handler::body(name, profile.clone(), start.clone()))
    };
    Role::new(name, make).description(description)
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

#[derive(State, Default, Serialize, Deserialize)]
struct Returned {
    result: Value,
}

/// The whole tree of an agent that is a function. There can be very many, so it is kept small.
struct Handler {
    id: NodeId,
    name: &'static str,
    profile: Profile,
    start: Arc<Start>,
    entry: Entry,
    future: Option<Boxed<'static, Result<Value, BoxError>>>,
}

impl Handler {
    fn body(name: &'static str, profile: Profile, start: Arc<Start>) -> Box<dyn super::role::Body> {
        let handler =
            Self { id: NodeId::new(), name, profile, start, entry: Entry::default(), future: None };
        body(Runner::new(handler, Returned::default()), |state| Ok(state.result.clone()))
    }
}

impl Node<Returned> for Handler {
    fn tick(self: Pin<&mut Self>, state: &mut Returned, tick: &mut Tick<'_>) -> Status {
        let this = self.get_mut();
        let future = this.future.get_or_insert_with(|| {
            let cx = CtxSlot::default().enter_as(&mut this.entry, &this.id, tick).copy();
            (this.start)(this.profile.clone(), cx.into())
        });
        let std::task::Poll::Ready(result) =
            future.as_mut().poll(&mut std::task::Context::from_waker(&tick.run.shared().waker))
        else {
            this.entry.wait(None, tick);
            return Status::Running;
        };
        Pin::new(&mut *this).halt(tick);
        tick.state_changed();
        result
            .map(|value| state.result = value)
            .map_or_else(|error| tick.fail(&this.id, error), |()| Status::Success)
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        let this = self.get_mut();
        this.future = None;
        this.entry.end(tick);
    }

    fn describe(&self, outline: &mut Outline) {
        outline.node(
            NodeInfo { uses_ctx: true, is_function: true, ..NodeInfo::new(self.name) },
            &self.id,
            |_| {},
        );
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        let this = self.get_mut();
        this.entry.persist_leaf(&this.id, progress);
    }
}

/// Kills the child when its leaf is halted.
struct Leash<'a>(AgentHandle, &'a Ctx);

impl Drop for Leash<'_> {
    fn drop(&mut self) {
        if !self.1.shared.is_abandoned.load(std::sync::atomic::Ordering::Acquire) {
            self.0.kill_soon();
        }
    }
}

/// Spawns the role and awaits it; outside a swarm, it runs in the leaf.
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
    let seat = match cx.seat() {
        Ok(seat) => seat,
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
    // A `retry` around the leaf says whether it is tried again.
    let role =
        Role::new(name, move |profile, _| Ok(Handler::body(name, profile.clone(), start.clone())))
            .restart(Restart::never());
    let order = Spawn { bond: Bond::Leaf, ..Spawn::new(name, arguments) };
    let awaited = async {
        let child = Leash(seat.spawn(order, Some(role), Some(cx)).await?, cx);
        child.0.join::<Value>().await
    };
    let result = awaited.await.map_err(Stop::error)?;
    decode(result.to_string().as_bytes()).map_err(Stop::error)
}
