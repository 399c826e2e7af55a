//! A limit on tokens, cost and tool calls, which any number of agents and runs can share.

mod charging;
pub(crate) mod receipt;
mod stored;
#[cfg(feature = "swarm")]
pub(crate) mod swarm;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

pub(crate) use self::charging::Budgets;
use self::receipt::Receipt;
use crate::core::failure::UNMENDABLE;
use crate::core::lock;
use crate::journal::ctx::Ctx;
use crate::model::usage::{from_billionths, is_zero, to_billionths};
use crate::store::StoreError;

/// The unit of a limit on cost.
const COST: &str = "cost";

/// A limit on tokens, cost and tool calls. Clones share what has been spent.
///
/// Give it to [`Agent::budget`](crate::agent::Agent::budget), which also covers the agents that the agent
/// calls as tools, or to [`Runner::extension`](crate::Runner::extension) for a whole run. Once the tokens or
/// the cost are used up, no model call starts. Calls that are under way finish and their answers are kept, so
/// the limit can be overshot. A tool call past the limit is refused, and the model is told.
///
/// ```
/// use jianmu::agent::{Agent, Budget};
/// use jianmu::model::Scripted;
///
/// let budget = Budget::new("customer-17/2026-03").max_tokens(100_000).max_tool_calls(50);
/// let agent = Agent::new(Scripted::new()).budget(budget.clone());
/// assert_eq!(budget.tokens_used(), 0);
/// ```
///
/// What stored runs spend is kept in their store under the budget's name, across runs, restarts and
/// processes. It never resets. So put in the name whatever the limit is for, such as a customer, a run's id
/// or a month.
///
/// A model call that is halted is charged an estimate: one token for every four bytes that were sent and
/// streamed. If the process is killed during a call, the resumed run is charged for what was sent.
#[derive(Clone, Debug)]
pub struct Budget {
    name: Arc<str>,
    home: Home,
    tokens: Option<u64>,
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    tool_calls: Option<u64>,
    /// In billionths of the currency, like every cost in this module.
    cost: Option<u64>,
    account: Arc<Mutex<Account>>,
    /// Held while the budget's spending is written to a store.
    writing: Arc<tokio::sync::Mutex<()>>,
}

/// Where a stored run keeps what it charges to a budget.
#[derive(Clone, Debug)]
enum Home {
    /// In the store, under the budget's name.
    Store,
    /// In the run's own journal, under the budget's name followed by this suffix. Such a budget ends with the
    /// run.
    #[cfg_attr(not(any(feature = "skill", feature = "swarm")), allow(dead_code))]
    Run(String),
    /// With a swarm, which stores what all its agents spend.
    #[cfg(feature = "swarm")]
    Swarm(Arc<swarm::SwarmSpending>),
}

/// Amounts of each thing that a budget limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Spent {
    input: u64,
    output: u64,
    tool_calls: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    cost: u64,
}

impl Spent {
    fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    fn minus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }

    fn combine(self, other: Self, by: fn(u64, u64) -> u64) -> Self {
        Self {
            input: by(self.input, other.input),
            output: by(self.output, other.output),
            tool_calls: by(self.tool_calls, other.tool_calls),
            cost: by(self.cost, other.cost),
        }
    }
}

/// What has been spent of one budget. All its clones share this.
#[derive(Debug, Default)]
struct Account {
    total: Spent,
    /// Each stored run's share of the total, so that attaching it again does not charge it twice.
    shares: HashMap<(u64, u64), Spent>,
    #[cfg(feature = "swarm")]
    swarm: swarm::Amounts,
}

/// The error of work that a [`Budget`] has refused. A `retry` does not try again after it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BudgetSpent {
    /// The budget's name.
    pub budget: String,
    /// What has been used.
    pub used: u64,
    /// What was allowed.
    pub limit: u64,
    /// What `used` and `limit` count: `tokens`, `input tokens`, `output tokens`, `tool calls` or `cost`. Cost
    /// is counted in billionths of the currency.
    pub unit: &'static str,
}

impl fmt::Display for BudgetSpent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { budget, used, limit, unit } = self;
        write!(f, "the budget `{budget}` is spent: ")?;
        if *unit == COST {
            write!(f, "a cost of {} of {}", from_billionths(*used), from_billionths(*limit))
        } else {
            write!(f, "{used} of {limit} {unit}")
        }
    }
}

impl std::error::Error for BudgetSpent {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&UNMENDABLE)
    }
}

impl BudgetSpent {
    /// Fails if `used` has reached `limit`.
    pub(crate) fn check(
        budget: &str,
        unit: &'static str,
        used: u64,
        limit: Option<u64>,
    ) -> Result<(), Self> {
        match limit {
            Some(limit) if used >= limit => {
                Err(Self { budget: budget.to_owned(), used, limit, unit })
            }
            _ => Ok(()),
        }
    }
}

impl Budget {
    /// A budget with no limits yet. Different budgets in one store need different names.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            home: Home::Store,
            tokens: None,
            input_tokens: None,
            output_tokens: None,
            tool_calls: None,
            cost: None,
            account: Arc::default(),
            writing: Arc::default(),
        }
    }

    /// A budget for the one call that `cx` belongs to. A resumed run finds its spending again.
    #[cfg(feature = "skill")]
    pub(crate) fn of_call(name: &str, cx: &Ctx) -> Self {
        Self { home: Home::Run(format!("/{}", cx.idempotency_key())), ..Self::new(name) }
    }

    /// Limits input and output tokens together.
    #[must_use]
    pub fn max_tokens(self, limit: u64) -> Self {
        Self { tokens: Some(limit), ..self }
    }

    /// Limits input tokens.
    #[must_use]
    pub fn max_input_tokens(self, limit: u64) -> Self {
        Self { input_tokens: Some(limit), ..self }
    }

    /// Limits output tokens.
    #[must_use]
    pub fn max_output_tokens(self, limit: u64) -> Self {
        Self { output_tokens: Some(limit), ..self }
    }

    /// Limits tool calls.
    #[must_use]
    pub fn max_tool_calls(self, limit: u64) -> Self {
        Self { tool_calls: Some(limit), ..self }
    }

    /// Limits what model calls cost, in the currency of the models' [`Prices`](crate::model::Prices). An
    /// agent whose model has no prices then fails before it calls the model.
    #[must_use]
    pub fn max_cost(self, limit: f64) -> Self {
        Self { cost: Some(to_billionths(limit)), ..self }
    }

    /// What the calls to models with prices have cost, as far as the servers said.
    pub fn cost_used(&self) -> f64 {
        from_billionths(lock(&self.account).total.cost)
    }

    /// The tokens that have been used, as far as the servers said.
    pub fn tokens_used(&self) -> u64 {
        let Spent { input, output, .. } = lock(&self.account).total;
        input.saturating_add(output)
    }

    /// The tool calls that have been made.
    pub fn tool_calls_used(&self) -> u64 {
        lock(&self.account).total.tool_calls
    }

    fn within(&self, unit: &'static str, used: u64, limit: Option<u64>) -> Result<(), BudgetSpent> {
        BudgetSpent::check(&self.name, unit, used, limit)
    }

    fn note_name(&self, instance: &str) -> String {
        format!("/budget/{}{instance}", self.name)
    }

    /// Takes in what other runs and processes have spent.
    async fn refresh(&self, cx: &Ctx) -> Result<(), StoreError> {
        let journal = &cx.shared.journal;
        let (Home::Store, Some((store, run))) = (&self.home, cx.shared.home()) else {
            return Ok(());
        };
        // Version 1 of the format kept a run's spending in the run.
        let note = self.note_name("");
        if let Some(spent) = journal.note(&note) {
            let receipt = Receipt::new(&format!("{run}/{}/{}", journal.identity().0, self.name));
            self.clone().add_spending(store.clone(), spent, Some(receipt)).await?;
            journal.remove_note(&note);
        }
        self.read_spending(&**store).await.map(drop)
    }

    /// Checks the total so far with `allows`, and then adds `cost`, if there is one. A stored run keeps the
    /// charge.
    fn charge(
        &self,
        cost: Option<Spent>,
        receipt: Option<Receipt>,
        cx: &Ctx,
        allows: impl Fn(Spent) -> Result<(), BudgetSpent>,
    ) -> Result<(), BudgetSpent> {
        let account = &mut *lock(&self.account);
        let Account { total, shares, .. } = account;
        let journal = &cx.shared.journal;
        let note = match &self.home {
            Home::Run(instance) if journal.is_attached() => Some(self.note_name(instance)),
            _ => None,
        };
        let mut share = None;
        if let Some(note) = &note {
            // A resumed run brings what it spent earlier. The total gets the part that it has not counted yet.
            let counted = shares.entry(journal.identity()).or_default();
            let stored: Spent = journal.note(note).unwrap_or_default();
            *total = total.plus(stored.minus(*counted));
            *counted = counted.combine(stored, u64::max);
            share = Some(counted);
        }
        allows(*total)?;
        let Some(cost) = cost else { return Ok(()) };
        *total = total.plus(cost);
        match (&self.home, cx.shared.home()) {
            #[cfg(feature = "swarm")]
            (Home::Swarm(swarm), _) => {
                let charge = swarm.add(cost, receipt, &mut account.swarm);
                if journal.is_attached() {
                    journal.before_next_commit(Box::pin(swarm.clone().until_stored(charge)));
                }
            }
            (Home::Store, Some((store, _))) => {
                let chore = self.clone().add_spending(store.clone(), cost, receipt);
                journal.before_next_commit(Box::pin(chore));
            }
            _ => {}
        }
        if let Some((note, share)) = note.zip(share) {
            *share = share.plus(cost);
            journal.set_note(note, share);
        }
        Ok(())
    }
}

/// A [`Budget`]'s name and limits, as an agent's profile stores them. The limits are on tokens, input tokens,
/// output tokens and tool calls, and then on cost if there is such a limit.
#[cfg(feature = "swarm")]
pub(crate) type Limits = (Arc<str>, Vec<Option<u64>>);

#[cfg(feature = "swarm")]
impl Budget {
    pub(crate) fn limits(&self) -> Limits {
        let mut limits = vec![self.tokens, self.input_tokens, self.output_tokens, self.tool_calls];
        limits.extend(self.cost.map(Some));
        (self.name.clone(), limits)
    }

    pub(crate) fn from_limits((name, limits): &Limits) -> Self {
        let [tokens, input_tokens, output_tokens, tool_calls, cost] =
            std::array::from_fn(|index| limits.get(index).copied().flatten());
        Self {
            tokens,
            input_tokens,
            output_tokens,
            tool_calls,
            cost,
            home: Home::Run(String::new()),
            ..Self::new(name)
        }
    }

    /// The same limits, with the spending kept in the store instead of in one run.
    pub(crate) fn apart_from_run(self) -> Self {
        Self { home: Home::Store, ..self }
    }
}
