//! What a model call used, and what that cost.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// Costs are whole billionths of the prices' currency, so that sums are exact.
const BILLION: f64 = 1e9;

/// The tokens that model calls have used, and their cost if the model has [`Prices`]. Usages can be added,
/// and the sums saturate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    input: u64,
    output: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    cached: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    cache_written: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    reasoning: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cost_billionths: Option<u64>,
}

impl Usage {
    /// `input` tokens read and `output` tokens written.
    pub const fn new(input: u64, output: u64) -> Self {
        Self { input, output, cached: 0, cache_written: 0, reasoning: 0, cost_billionths: None }
    }

    /// Says how many of the input tokens came from the server's cache.
    #[must_use]
    pub const fn with_cached(self, cached: u64) -> Self {
        Self { cached, ..self }
    }

    /// Says how many of the input tokens the server put in its cache.
    #[must_use]
    pub const fn with_cache_written(self, cache_written: u64) -> Self {
        Self { cache_written, ..self }
    }

    /// Says how many of the output tokens were reasoning.
    #[must_use]
    pub const fn with_reasoning(self, reasoning: u64) -> Self {
        Self { reasoning, ..self }
    }

    /// Tokens read, cached ones included.
    pub fn input(self) -> u64 {
        self.input
    }

    /// Tokens written, reasoning included.
    pub fn output(self) -> u64 {
        self.output
    }

    /// Tokens read and written.
    pub fn total(self) -> u64 {
        self.input.saturating_add(self.output)
    }

    /// The part of the input that came from the server's cache.
    pub fn cached(self) -> u64 {
        self.cached
    }

    /// The part of the input that the server put in its cache.
    pub fn cache_written(self) -> u64 {
        self.cache_written
    }

    /// The part of the output that was reasoning, as far as the server said.
    pub fn reasoning(self) -> u64 {
        self.reasoning
    }

    /// What the calls to models with [`Prices`] cost. `None` if there was no such call.
    pub fn cost(self) -> Option<f64> {
        self.cost_billionths.map(from_billionths)
    }

    pub(crate) fn cost_billionths(self) -> u64 {
        self.cost_billionths.unwrap_or(0)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input = self.input.saturating_add(other.input);
        self.output = self.output.saturating_add(other.output);
        self.cached = self.cached.saturating_add(other.cached);
        self.cache_written = self.cache_written.saturating_add(other.cache_written);
        self.reasoning = self.reasoning.saturating_add(other.reasoning);
        if let Some(cost) = other.cost_billionths {
            self.cost_billionths = Some(self.cost_billionths().saturating_add(cost));
        }
    }
}

/// The sum of whichever are known.
pub(crate) fn add_known(first: Option<Usage>, second: Option<Usage>) -> Option<Usage> {
    first.into_iter().chain(second).reduce(|mut sum, usage| {
        sum += usage;
        sum
    })
}

/// What a million of a model's tokens cost, in a currency of your choice.
/// Give it to [`Model::prices`](super::Model::prices).
///
/// ```
/// let prices = jianmu::model::Prices::per_million(3.0, 15.0).cached(0.3).cache_write(3.75);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Prices {
    input: f64,
    output: f64,
    cached: f64,
    cache_write: f64,
}

impl Prices {
    /// The prices of a million input tokens and of a million output tokens. Reasoning is output.
    pub const fn per_million(input: f64, output: f64) -> Self {
        Self { input, output, cached: input, cache_write: input }
    }

    /// Sets the price of input that comes from the server's cache. Default: that of other input.
    #[must_use]
    pub const fn cached(self, price: f64) -> Self {
        Self { cached: price, ..self }
    }

    /// Sets the price of input that the server puts in its cache. Default: that of other input.
    #[must_use]
    pub const fn cache_write(self, price: f64) -> Self {
        Self { cache_write: price, ..self }
    }

    pub(super) fn are_valid(self) -> bool {
        let prices = [self.input, self.output, self.cached, self.cache_write];
        prices.iter().all(|price| price.is_finite() && *price >= 0.0)
    }

    /// `usage`, with its cost at these prices.
    pub(super) fn apply(self, usage: Usage) -> Usage {
        let uncached = usage.input.saturating_sub(usage.cached).saturating_sub(usage.cache_written);
        let per_million = uncached as f64 * self.input
            + usage.cached as f64 * self.cached
            + usage.cache_written as f64 * self.cache_write
            + usage.output as f64 * self.output;
        Usage { cost_billionths: Some(to_billionths(per_million / 1e6)), ..usage }
    }
}

/// An amount that is negative, or not a number, is nothing.
pub(crate) fn to_billionths(amount: f64) -> u64 {
    (amount * BILLION).round() as u64
}

pub(crate) fn from_billionths(billionths: u64) -> f64 {
    billionths as f64 / BILLION
}

pub(crate) fn is_zero(count: &u64) -> bool {
    *count == 0
}
