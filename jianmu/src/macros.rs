//! The macros, with their documentation, which needs this crate to compile.

/// Makes a type a [`Signal`](trait@crate::Signal), which can be sent to a run from outside. It must be `Serialize` and
/// `Deserialize` too.
///
/// `#[signal(reply = Type)]` names the type of the tree's [`reply`](fn@crate::nodes::reply) to it. A signal is stored
/// under its type's name; `#[signal(name = "…")]` keeps the old name of a type that has been renamed.
///
/// ```
/// #[derive(jianmu::Signal, serde::Serialize, serde::Deserialize)]
/// #[signal(reply = u32)]
/// struct AddItem { name: String }
/// ```
pub use jianmu_macros::Signal;
/// Makes a struct the state of a tree. Its fields are the tree's keys.
///
/// A plain key always has a value. An `Option` key is absent until something writes it, and `tree!`
/// refuses a read that might come first.
///
/// `#[state(reset = "…")]` gives a key its `Default` value again:
///
/// | Scope | When |
/// |---|---|
/// | `"run"` | Before the first tick of each run |
/// | `"step"` | Before every tick |
/// | `"call"` | Before each model call |
///
/// Updates from a [`Handle`](crate::Handle) are applied after the reset. An `Option` key can only use
/// `"run"`.
///
/// `#[state(signal = Type)]` lets a [`Signal`](trait@crate::Signal) set the key between two ticks, so that a
/// sender outside the run can change what a guard sees. A `bool` key becomes true. A `Vec` key gets the
/// signal appended. A key of the signal's own type, or an `Option` of it, holds the latest signal.
///
/// A key marked `#[serde(skip)]` is not stored. After a resume it has the value that the runner was made
/// with, so a stored run cannot rely on what it wrote there before a wait.
///
/// ```
/// #[derive(jianmu::State)]
/// struct Ticket {
///     url: String,
///     page: Option<String>,
///     #[state(reset = "run")]
///     fetches: u32,
/// }
/// ```
pub use jianmu_macros::State;
/// Makes a function a leaf of [`tree!`](macro@tree). It stays a function that a test can call.
///
/// Its parameters are its ports: `&T`, `&mut T` or `T`, or an `Option` of one where the key may be
/// absent. These are not ports:
///
/// | Parameter | Gets |
/// |---|---|
/// | `cx: &Ctx` | The node's [`Ctx`](crate::Ctx) |
/// | `#[local] x: &mut T` | A sync node's own memory: `Default` on entry, dropped when it ends or is halted |
/// | `#[world] w: &mut W` | In a sync node, what the host lent to [`Runner::tick_with`](crate::Runner::tick_with) |
///
/// `Err` and `None` fail the node. Without `->` in the tree, `()` succeeds, `bool` is a condition, and
/// a [`Status`](crate::Status) stands for itself.
///
/// An async node works on a copy of its ports, so their types must be `Clone`. Its `&mut` keys are
/// written back when it returns, `Ok` or `Err`. A halted one writes nothing.
///
/// The options `name = "…"` and `description = "…"` replace the function's name and doc in paths and
/// descriptions. If the result is generic, `unused = Type` says which type it has when no key takes it.
///
/// For an associated function, put `#[node]` on its `impl` too.
///
/// ```
/// #[jianmu::node]
/// async fn load(path: &str, loads: &mut u32) -> std::io::Result<String> {
///     *loads += 1;
///     std::fs::read_to_string(path)
/// }
/// ```
pub use jianmu_macros::node;
/// Makes a [`NodeSet`](crate::skill::NodeSet) of nodes, subtrees and tools that skills can call:
/// `nodes![parse, fetch(http = client), ask::<Verdict>(agent = judge)]`.
///
/// A port that is given a value here keeps that value, and no skill sees the port. Every `#[bind]` parameter
/// of a tool must be given one. The other ports are filled from JSON, so they must be `Clone + Deserialize`.
/// A `&mut` port and the result must be `Serialize`.
#[cfg(feature = "skill")]
pub use jianmu_macros::nodes;
/// Makes a function, sync or async, a role that a [`Swarm`](crate::swarm::Swarm) can spawn agents of. It
/// stays a function.
///
/// With one parameter, that is the agent's task; with several, the task is an object of them. They must be
/// `Deserialize`. A `#[bind]` parameter comes from the host, in [`roles!`](macro@roles), and a `&Ctx` is
/// supplied. It returns any `Serialize` value, or a `Result` of one, and has then finished.
///
/// With a parameter `inbox: &Inbox<Message, Reply>`, its mail has types too. See
/// [`Swarm::spawn_role`](crate::swarm::Swarm::spawn_role).
///
/// Each round of the `loop` or `while` in which it receives mail is forgotten when the next begins, unless the loop
/// may change a variable. Mark such variables `#[carry] let mut …`, and they are stored with each round.
///
/// A role is also a leaf of [`tree!`](macro@tree), with all its parameters as ports. In a swarm, the leaf
/// spawns it as an attached child and awaits it; elsewhere it runs in the leaf. A later attempt, such as the next try
/// of a `retry`, uses the result of a child that has succeeded. Otherwise its new child takes over the earlier child's
/// records, and repeats no step or tool call that has finished.
///
/// The options `name = "…"` and `description = "…"` replace the function's name and doc. See
/// [`swarm`](crate::swarm) for an example.
#[cfg(feature = "swarm")]
pub use jianmu_macros::role;
/// Makes a [`RoleSet`](crate::swarm::RoleSet) of [`#[role]`](macro@role) functions, and gives each its
/// `#[bind]` values: `roles![lead, researcher(agent = reader)]`. A missing one is a compile error.
#[cfg(feature = "swarm")]
pub use jianmu_macros::roles;
/// Makes a tree that is called like a node. The checks see its body in the place of each call, across
/// crates too.
///
/// Its keys are its parameters and its `let` lines, which are private and start afresh at each entry.
/// `-> return` gives its result. It works on its caller's keys themselves, not on a copy. Statements
/// before the `tree!` run once, when the tree is built. It takes the options of [`node`](macro@node).
///
/// A parameter `body: impl Node` is a child, which the tree runs as `body()` and the caller gives in braces.
/// With `#[subtree(depth = 8)]`, it can call itself to that depth.
///
/// ```
/// use jianmu::prelude::*;
///
/// #[node]
/// fn words(text: &str) -> Vec<String> { text.split(' ').map(String::from).collect() }
///
/// #[node]
/// fn longest(words: &[String]) -> Option<String> { words.iter().max_by_key(|w| w.len()).cloned() }
///
/// #[subtree]
/// pub fn longest_word(text: &str) -> String {
///     tree! { let words: Vec<String>;
///         sequence { words(text) -> words, longest(words) -> return }
///     }
/// }
/// ```
pub use jianmu_macros::subtree;
/// Makes a function, sync or async, a tool that a model can call. It stays a function.
///
/// Its schema comes from its parameters, which must be `Deserialize + JsonSchema`, and from the doc
/// comments on it and on them. An `Option` parameter may be left out, and a call with an argument that it
/// does not have is refused. A `#[bind]` parameter comes from the host, in [`tools!`](macro@tools), and the
/// model never sees it. A `&Ctx` is supplied.
///
/// It returns any `Serialize` value, or a `Result` of one. The model reads it as JSON, but a string
/// without quotes and `()` as `ok`. A sync tool runs on the runner's thread, so keep it short.
///
/// A tool is also a leaf of [`tree!`](macro@tree), with all its parameters as ports. It then runs under
/// the run's [`ToolPolicy`](crate::tool::ToolPolicy) and the journal, gives its typed result, and fails
/// the node on an error. For that its ports must be `Clone`, and those from the model `Serialize`.
///
/// | Option | Meaning |
/// |---|---|
/// | `approval` | The host must approve each call |
/// | `idempotent` | A call that a crash interrupted is simply run again |
/// | `read_only` | It is idempotent, and its calls can run side by side |
/// | `journaled` | Its effects are all [steps](crate::Ctx::step), so after a crash it runs again from its top |
/// | `name = "…"`, `description = "…"` | Replace the function's name and doc |
///
/// ```
/// use std::collections::HashMap;
/// use jianmu::prelude::*;
///
/// /// Looks up a price, in cents.
/// #[tool]
/// fn price(/** The product's name. */ product: &str, #[bind] prices: &HashMap<String, u32>) -> Option<u32> {
///     prices.get(product).copied()
/// }
///
/// let tools = tools![price(prices = HashMap::from([("tea".to_owned(), 250)]))];
/// assert_eq!(tools.specs()[0].description(), "Looks up a price, in cents.");
/// ```
#[cfg(feature = "agent")]
pub use jianmu_macros::tool;
/// Makes a [`ToolSet`](crate::tool::ToolSet) of [`#[tool]`](macro@tool) functions, and gives each its
/// `#[bind]` values: `tools![find_order, refund(db = pool.clone())]`.
///
/// A `&T` parameter takes any owned value that borrows as `T`. A missing one is a compile error.
#[cfg(feature = "agent")]
pub use jianmu_macros::tools;
/// Declares a tree over a state, and checks its wiring. The value is a [`BoxNode<S>`](crate::BoxNode).
///
/// The body is the state's type in angle brackets, and then one node.
///
/// | A call's arguments | Meaning |
/// |---|---|
/// | `url` | The port `url` reads the key `url` |
/// | `port: key`, `port: user.name` | It reads another key, or a field of one |
/// | `&mut key`, `port: &mut key` | It reads and writes |
/// | `port: format!("Check {claim}")` | An expression, in which a lower-case name is a key and `{ name }` is a Rust variable |
/// | `port = expr` | A constant, evaluated once when the tree is built |
/// | `-> key`, `-> (a, b)`, `-> User { name: a, .. }`, `-> _` | Where the result goes |
///
/// | Form | Rule |
/// |---|---|
/// | `sequence { … }`, `selector { … }` | In order until one fails, or succeeds; carries on at the running child |
/// | `reactive_sequence { … }`, `reactive_selector { … }` | The same, from the first child on every tick |
/// | `parallel { … }`, `parallel_any { … }`, `race { … }` | Together: all must succeed, one must, or the first to finish decides |
/// | `invert { … }`, `force_success { … }`, `force_failure { … }` | Change the child's result |
/// | `retry(n) { … }`, `repeat(n) { … }`, `repeat_forever { … }` | Loops; each takes `backoff = …`. A `retry` repeats no step that has succeeded, unless it takes `afresh` |
/// | `loop_until_success(n, abort = \|s\| …) { … }` | As `retry`, but each round is new work, and it stops when `abort` holds |
/// | `timeout(duration) { … }` | Halts the child and fails when the time is up |
/// | `deadline(duration) { … }` | The same, but a pause and downtime count |
/// | `has(key)`, `check(\|s\| …)` | Conditions; after `has`, the key counts as written |
/// | `if … { … } else { … }`, `if let`, `match` | The arm is chosen on entry. Bindings are read-only keys |
/// | `while … { … }` | Tests before each round; a failing body fails it |
/// | `let name = value;`, `let name: Type;`, `key = value` | A private key, at the root or in a `sequence`; an assignment |
/// | `for_each(x in key, limit = 4, skip_failed) { … } -> key` | Runs the body for each item, and collects each `-> return` in order. With `keep_failed`, each is a `Result` |
/// | `catch { node, ErrorType => node, failure => node }` | If the first node fails, runs the first arm that fits |
/// | `saga { node undo { … }, … }` | A sequence that undoes its finished steps, in reverse, if it fails or is halted |
/// | `shield { … }` | A halt waits for the child |
/// | `splice(expr)` | Any node over the same state; the checks cannot see into it |
/// | `#[id("name")]`, `#[shared(key)]` | Name a node; let branches share a written key |
/// | `#[read_only]`, `#[idempotent]` | The steps and tool leaves below a node may be repeated |
///
/// A count or a duration may be a closure that reads keys on entry, as in `timeout(|s| s.sla)`.
///
/// See the [crate's front page](crate) for an example.
pub use jianmu_macros::tree;
