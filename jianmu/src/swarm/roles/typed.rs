//! Spawning, sending to and joining the agents of a `#[role]` with its own types.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Ctx;
use crate::swarm::{AgentHandle, Mail, MailId, Spawn, Swarm, SwarmError};

/// The types of a [`#[role]`](macro@crate::role), which implements this for the function's name.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a role",
    label = "expected the name of a function that has `#[role]`",
    note = "a `Role::tree` or a `Role::agent` is spawned by its name, with `spawn`"
)]
pub trait TypedRole: 'static {
    /// The name that it is registered under.
    const NAME: &'static str;
    /// The names of its task's parameters, if it has several.
    #[doc(hidden)]
    const PARAMETERS: &'static [&'static str];

    /// Its task: `()`, its one parameter, or a tuple of them.
    type Task;
    /// What its [`Inbox`] receives.
    type Message;
    /// What its [`Inbox`] replies.
    type Reply;
    /// What it returns, without a `Result` around that.
    type Output;
}

/// The `Message` and the `Reply` of a role that has no [`Inbox`] parameter. There is no such value.
#[derive(Clone, Copy, Debug)]
pub enum NoInbox {}

/// What can be sent to an [`Inbox`].
#[diagnostic::on_unimplemented(
    message = "this role takes no mail of a type that can be sent",
    label = "its message type is `{Self}`",
    note = "give the role a parameter `inbox: &Inbox<Message, Reply>`, with a `Message` that is `Serialize`"
)]
pub trait Sendable: Serialize {}

#[diagnostic::do_not_recommend]
impl<T: Serialize> Sendable for T {}

/// What `T` is with a `Result` taken off, if it `IS_RESULT`.
pub trait Unwrapped<const IS_RESULT: bool> {
    /// That type.
    type Value;
}

impl<T> Unwrapped<false> for T {
    type Value = T;
}

impl<T, E> Unwrapped<true> for Result<T, E> {
    type Value = T;
}

/// A role's mailbox, with messages of type `M` and replies of type `R`. Declare an `&Inbox<M, R>` parameter
/// to get one. It derefs to the role's [`Ctx`].
pub struct Inbox<M, R = ()> {
    cx: Ctx,
    types: PhantomData<fn(R) -> M>,
}

/// The inbox of the role that runs in `cx`.
pub fn inbox_of<M, R>(cx: &Ctx) -> Inbox<M, R> {
    Inbox { cx: cx.alias(), types: PhantomData }
}

/// A message from an [`Inbox`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Received<M> {
    /// What was sent.
    pub message: M,
    /// The mail that carried it, to reply to or to see the sender of.
    pub mail: Mail,
}

impl<M: DeserializeOwned, R: Serialize> Inbox<M, R> {
    /// Like [`Ctx::receive`], but it skips the notices that a child has ended. Join a child to learn of its
    /// end.
    ///
    /// # Errors
    ///
    /// As [`Ctx::receive`]; or if a sender that does not use the role's types has sent something that is not
    /// an `M`.
    pub async fn receive(&self) -> Result<Received<M>, SwarmError> {
        loop {
            let mail = self.cx.receive().await?;
            if mail.ending().is_none() {
                let unfit =
                    |error| SwarmError::Invalid(format!("the message does not fit: {error}"));
                return Ok(Received { message: mail.payload().map_err(unfit)?, mail });
            }
        }
    }

    /// As [`Ctx::reply`].
    ///
    /// # Errors
    ///
    /// As [`Ctx::reply`].
    pub async fn reply(&self, mail: &Mail, reply: R) -> Result<MailId, SwarmError> {
        self.cx.reply(mail, reply).await
    }
}

impl<M, R> Deref for Inbox<M, R> {
    type Target = Ctx;

    fn deref(&self) -> &Ctx {
        &self.cx
    }
}

impl<M, R> fmt::Debug for Inbox<M, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Inbox").field(&self.cx).finish()
    }
}

/// A handle to an agent of the role `R`, whose messages, replies and result have that role's types.
/// [`Swarm::spawn_role`] gives one. It derefs to an [`AgentHandle`].
pub struct RoleHandle<R> {
    agent: AgentHandle,
    role: PhantomData<fn() -> R>,
}

impl<R: TypedRole> RoleHandle<R> {
    /// Sends it a message, and waits while its mailbox is full.
    ///
    /// # Errors
    ///
    /// As [`Ctx::send`].
    pub async fn send(&self, message: R::Message) -> Result<MailId, SwarmError>
    where
        R::Message: Sendable,
    {
        self.agent.send_mail(message).await
    }

    /// Sends it a message, and waits for its reply.
    ///
    /// # Errors
    ///
    /// As [`Ctx::request`].
    pub async fn request(&self, message: R::Message) -> Result<R::Reply, SwarmError>
    where
        R::Message: Sendable,
        R::Reply: DeserializeOwned,
    {
        self.agent.request_reply(message).await
    }

    /// Waits for its end, and gives what it has returned.
    ///
    /// # Errors
    ///
    /// As [`AgentHandle::join`].
    pub fn join(&self) -> impl Future<Output = Result<R::Output, SwarmError>> + Send + use<R>
    where
        R::Output: DeserializeOwned,
    {
        self.agent.join()
    }
}

impl<R> Deref for RoleHandle<R> {
    type Target = AgentHandle;

    fn deref(&self) -> &AgentHandle {
        &self.agent
    }
}

impl<R> Clone for RoleHandle<R> {
    fn clone(&self) -> Self {
        Self { agent: self.agent.clone(), role: PhantomData }
    }
}

impl<R> fmt::Debug for RoleHandle<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RoleHandle").field("id", &self.agent.id()).finish_non_exhaustive()
    }
}

impl AgentHandle {
    /// This agent, with the types of the role `R`.
    ///
    /// # Errors
    ///
    /// If it has another role.
    pub fn typed<R: TypedRole>(self) -> Result<RoleHandle<R>, SwarmError> {
        let (id, role) = (self.id(), self.profile().role());
        if role != R::NAME {
            return Err(SwarmError::Invalid(format!(
                "the agent `{id}` has the role `{role}`, and not `{}`",
                R::NAME
            )));
        }
        Ok(RoleHandle { agent: self, role: PhantomData })
    }
}

fn order_for<R: TypedRole<Task: Serialize>>(task: R::Task) -> Spawn {
    let mut order = Spawn::new(R::NAME, task);
    if let Ok(Value::Array(values)) = &mut order.task
        && !R::PARAMETERS.is_empty()
    {
        let names = R::PARAMETERS.iter().map(|name| (*name).to_owned());
        order.task = Ok(Value::Object(names.zip(std::mem::take(values)).collect()));
    }
    order
}

impl Swarm {
    /// As [`spawn`](Self::spawn), with the role's own types: `swarm.spawn_role::<counter>(task)`.
    ///
    /// # Errors
    ///
    /// As [`spawn`](Self::spawn).
    pub async fn spawn_role<R: TypedRole<Task: Serialize>>(
        &self,
        task: R::Task,
    ) -> Result<RoleHandle<R>, SwarmError> {
        self.spawn_role_with(task, |order| order).await
    }

    /// As [`spawn_role`](Self::spawn_role), with the `options` of a [`Spawn`], such as `|order| order.id("lead")`.
    ///
    /// # Errors
    ///
    /// As [`spawn_with`](Self::spawn_with); or if `or_existing` finds an agent of another role.
    pub async fn spawn_role_with<R: TypedRole<Task: Serialize>>(
        &self,
        task: R::Task,
        options: impl FnOnce(Spawn) -> Spawn,
    ) -> Result<RoleHandle<R>, SwarmError> {
        self.spawn_with(options(order_for::<R>(task))).await?.typed()
    }
}

impl Ctx {
    /// As [`spawn`](Self::spawn), with the role's own types: `cx.spawn_role::<counter>(task)`.
    ///
    /// # Errors
    ///
    /// As [`spawn`](Self::spawn).
    pub async fn spawn_role<R: TypedRole<Task: Serialize>>(
        &self,
        task: R::Task,
    ) -> Result<RoleHandle<R>, SwarmError> {
        self.spawn_role_with(task, |order| order).await
    }

    /// As [`Swarm::spawn_role_with`].
    ///
    /// # Errors
    ///
    /// As [`Swarm::spawn_role_with`].
    pub async fn spawn_role_with<R: TypedRole<Task: Serialize>>(
        &self,
        task: R::Task,
        options: impl FnOnce(Spawn) -> Spawn,
    ) -> Result<RoleHandle<R>, SwarmError> {
        self.spawn_with(options(order_for::<R>(task))).await?.typed()
    }
}
