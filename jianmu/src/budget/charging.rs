//! Charging a model call or a tool call to all the budgets that cover it.

use std::sync::Arc;

use super::receipt::{CallReceipts, Receipt};
use super::{Budget, BudgetSpent, COST, Spent};
use crate::journal::ctx::Ctx;
use crate::model::Usage;
use crate::store::StoreError;

/// The budgets that one piece of work counts against, each once.
#[derive(Clone)]
pub(crate) struct Budgets(pub Vec<Budget>);

impl Budgets {
    /// Collects an agent's `own` budgets, those of the agents around it, its swarm's, and the run's.
    pub fn new(own: &[Budget], cx: &Ctx) -> Self {
        let outer = [cx.inherited::<Self>(), cx.extension::<Self>()];
        let outer = outer.iter().flatten().flat_map(|outer| &outer.0);
        let mut budgets: Vec<Budget> = Vec::new();
        for budget in own.iter().chain(outer).chain(cx.extension::<Budget>().as_deref()) {
            if !budgets.iter().any(|other| Arc::ptr_eq(&other.account, &budget.account)) {
                budgets.push(budget.clone());
            }
        }
        Self(budgets)
    }

    /// Makes the agents and tools that run in `cx` count against these too.
    pub fn hand_down(&self, cx: &mut Ctx) {
        if !self.0.is_empty() {
            cx.inherited.push(Arc::new(self.clone()));
        }
    }

    /// The name of a budget that limits cost, if there is one.
    pub fn with_cost_limit(&self) -> Option<&str> {
        self.0.iter().find(|budget| budget.cost.is_some()).map(|budget| &*budget.name)
    }

    /// Takes in what other runs and processes have spent. If the store fails, that stops the run.
    pub async fn refresh(&self, cx: &Ctx) {
        for budget in &self.0 {
            or_stop_run(budget.refresh(cx), cx).await;
        }
    }

    /// The receipts that the run has in the store. If the store fails, that stops the run.
    pub async fn stored_receipts(&self, cx: &Ctx) -> Vec<Receipt> {
        let mut receipts = Vec::new();
        for budget in &self.0 {
            receipts.extend(or_stop_run(budget.stored_receipts(cx), cx).await);
        }
        receipts
    }

    /// Fails if any of the budgets has no tokens or no cost left.
    pub fn check_tokens(&self, cx: &Ctx) -> Result<(), BudgetSpent> {
        self.0.iter().try_for_each(|budget| {
            budget.charge(None, None, cx, |Spent { input, output, cost, .. }| {
                budget.within(COST, cost, budget.cost)?;
                budget.within("tokens", input.saturating_add(output), budget.tokens)?;
                budget.within("input tokens", input, budget.input_tokens)?;
                budget.within("output tokens", output, budget.output_tokens)
            })
        })
    }

    pub fn add_tokens(&self, usage: Option<Usage>, cx: &Ctx) {
        let cost = usage.map(|usage| Spent {
            input: usage.input(),
            output: usage.output(),
            tool_calls: 0,
            cost: usage.cost_billionths(),
        });
        for budget in &self.0 {
            // The call has been made, so nothing can refuse the charge.
            let _ = budget.charge(cost, None, cx, |_| Ok(()));
        }
    }

    /// Charges one tool call to every budget, unless one of them has no calls left. A budget whose receipt for the call is
    /// among the `stored` ones has been charged before a crash.
    pub fn take_tool_call<'a>(
        &self,
        stored: &[Receipt],
        cx: &'a Ctx,
    ) -> Result<CallReceipts<'a>, BudgetSpent> {
        // A spent budget may be the very failure that has begun the undo.
        let is_limited = !cx.tree().is_some_and(|tree| tree.is_in_undo(cx.node));
        let charge = |budget: &Budget, cost| match budget.next_receipt(cx) {
            Some(receipt) if stored.contains(&receipt) => Ok(()),
            receipt => budget.charge(cost, receipt, cx, |total| {
                budget.within(
                    "tool calls",
                    total.tool_calls,
                    budget.tool_calls.filter(|_| is_limited),
                )
            }),
        };
        // Every budget is asked before any is charged, so that a refusal costs the others nothing.
        for budget in &self.0 {
            charge(budget, None)?;
        }
        let mut call = CallReceipts { cx, receipts: Vec::new() };
        for budget in &self.0 {
            charge(budget, Some(Spent { tool_calls: 1, ..Spent::default() }))?;
            if let Some(receipt) = budget.next_receipt(cx) {
                call.receipts.push(receipt);
                budget.count_call(&cx.shared.journal);
            }
        }
        Ok(call)
    }
}

async fn or_stop_run<T>(reading: impl Future<Output = Result<T, StoreError>>, cx: &Ctx) -> T {
    match Box::pin(reading).await {
        Ok(value) => value,
        Err(error) => {
            cx.shared.journal.refuse(error);
            std::future::pending().await
        }
    }
}
