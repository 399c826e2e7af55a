//! How a `for_each` is stored. The journal keeps its list and its results, so that a commit does not encode them again.

use std::pin::Pin;

use super::{ForEach, Phase, Worker};
use crate::core::description::{Description, Item};
use crate::core::encoding::codec::Codec;
use crate::core::encoding::json::Json;
use crate::core::outline::Wire;
use crate::core::store_error::StoreError;
use crate::tick::RunState;
use crate::tick::Tick;
use crate::tick::entry::Entry;
use crate::tick::progress::Progress;
use crate::wiring::item_body::ItemBody;

/// The name under which the list is kept, beside the results under their indices.
const LIST: &str = "list";

impl<L: ItemBody, I, C, V, Count, Work, Store> ForEach<L, I, C, V, Count, Work, Store> {
    /// The list as JSON, unless a store does not hold the key that it comes from.
    fn encode_list(&self, run: &RunState) -> Option<Json> {
        let unstored = run.shared().unstored_keys.get().copied().unwrap_or_default();
        let is_stored = |(list, tree): (&Wire, &Description)| {
            tree.is_stored(self.id.index(), list.key, unstored)
        };
        self.plan.wires.first().zip(run.tree()).is_none_or(is_stored).then(|| self.list.encode())?
    }

    /// Hands the list to the journal, if the run is stored.
    pub(super) fn keep_list(self: Pin<&mut Self>, tick: &Tick<'_>) {
        if let Some(shared) = tick.run.shared.get().filter(|it| it.journal.is_attached())
            && let Some(list) = self.encode_list(tick.run)
        {
            shared.journal.keep(self.project().entry.begin(&[], tick), LIST.to_owned(), Ok(list));
        }
    }

    /// What the journal would keep, for a run that is saved with no store.
    fn encode_values(&self, progress: &mut Progress<'_>) -> Vec<(String, Json)> {
        let mut values =
            Vec::from_iter(self.encode_list(progress.run).map(|it| (LIST.to_owned(), it)));
        let Some((encode, _)) = self.codec.functions else { return values };
        for (index, result) in &self.results {
            match encode(result) {
                Ok(result) => values.push((index.to_string(), result.into())),
                Err(error) => progress.refuse(&self.id, self.codec.name, error),
            }
        }
        values
    }

    pub(super) fn persist_items(mut self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        let busy: Vec<_> = self.workers.iter().filter_map(|worker| worker.item).collect();
        let own = (self.phase != Phase::Idle).then_some((self.count, self.started, busy));
        let Some(stored) = progress.value_if_any(&self.id, own) else { return };
        let this = self.as_mut().project();
        this.entry.persist(this.id, progress);
        this.postponed.persist(this.id, progress);
        let journal = &progress.run.shared().journal;
        let mut values = match this.entry.get() {
            Some(entry) if progress.is_restoring() => journal.kept(entry),
            _ if progress.is_restoring() || journal.is_attached() => Vec::new(),
            _ => self.encode_values(progress),
        };
        if progress.is_restoring() || !values.is_empty() {
            progress.field(&self.id, "values", &mut values);
        }
        if progress.is_restoring() {
            self.as_mut().restore(stored, values, progress);
        }
        let this = self.project();
        for Worker { leaf, item } in this.workers.iter_mut() {
            let Some(index) = *item else { continue };
            progress.run.items.to_mut().push(Item { body: this.body.index(), index });
            leaf.as_mut().persist_item(this.body, progress);
            progress.run.items.to_mut().pop();
        }
    }

    fn restore(
        mut self: Pin<&mut Self>,
        (count, started, busy): (usize, usize, Vec<usize>),
        values: Vec<(String, Json)>,
        progress: &mut Progress<'_>,
    ) {
        if started > count || busy.iter().any(|index| *index >= started) {
            return progress.refuse(&self.id, "", "it names an item that has not started");
        }
        self.as_mut().hire(busy.len());
        let this = self.project();
        *this.phase = Phase::RestoredWithoutList;
        (*this.count, *this.started) = (count, started);
        this.workers.iter_mut().zip(busy).for_each(|(worker, index)| worker.item = Some(index));
        for (name, value) in values {
            if name == LIST {
                match this.list.restore(value.text().as_bytes()) {
                    Ok(true) => *this.phase = Phase::Restored,
                    Ok(false) => {}
                    Err(error) => progress.refuse(this.id, LIST, error),
                }
                continue;
            }
            // With no key for them, results that an earlier release has kept are not needed.
            let decoder = this.codec.functions.filter(|_| !this.codec.name.is_empty());
            let Some((_, decode)) = decoder else { continue };
            let index = name.parse().ok().filter(|index| *index < started);
            match (index, decode(value.text().as_bytes())) {
                (Some(index), Ok(value)) => this.results.push((index, value)),
                (None, _) => progress.refuse(this.id, this.codec.name, "it has no such item"),
                (_, Err(error)) => progress.refuse(this.id, this.codec.name, error),
            }
        }
    }
}

/// Hands a finished item's result to the journal, if the run is stored.
pub(super) fn keep<V>(
    value: &V,
    index: usize,
    codec: &Codec<V>,
    entry: &mut Entry,
    tick: &Tick<'_>,
) {
    let shared = tick.run.shared.get().filter(|shared| shared.journal.is_attached());
    if let (Some(shared), Some((encode, _))) = (shared, codec.functions) {
        let refuse = |error| {
            StoreError::Value(format!("item {index} of `{}` cannot be stored: {error}", codec.name))
        };
        let value = encode(value).map(Json::from).map_err(refuse);
        shared.journal.keep(entry.begin(&[], tick), index.to_string(), value);
    }
}
