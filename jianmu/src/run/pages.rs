//! Pages: what a run has moved out of its state, such as the old part of a transcript.
//!
//! A page is a record whose key has the run's id and a digest of the page. So it never changes, and writing it twice
//! does no harm. The pages of a run are copied when that is forked, and go when that is deleted.

use std::collections::HashMap;

use super::store::{Hold, Store, Swap};
use crate::core::digest::digest;
use crate::core::store_error::StoreError;

/// The quotes keep one id from being the start of another.
fn prefix(run: &str) -> String {
    format!("page/{}/", serde_json::Value::from(run))
}

fn name_of(page: &[u8]) -> String {
    format!("{:016x}", digest([page]))
}

/// Stores a page of `run`, and gives its name.
pub(crate) async fn write(
    store: &(impl Store + ?Sized),
    run: &str,
    page: Vec<u8>,
) -> Result<String, StoreError> {
    let name = name_of(&page);
    // The swap is refused only if the page is there already.
    store.swap_records(vec![Swap::new(prefix(run) + &name, None, Some(page))]).await?;
    Ok(name)
}

/// The pages of `run` by their names, less any that is damaged.
pub(crate) async fn read_all(
    store: &(impl Store + ?Sized),
    run: &str,
) -> Result<HashMap<String, Vec<u8>>, StoreError> {
    let pages = store.records(&prefix(run)).await?.into_iter();
    Ok(pages.map(|(_, page)| (name_of(&page), page)).collect())
}

pub(super) async fn copy(
    store: &(impl Store + ?Sized),
    run: &str,
    new_run: &str,
) -> Result<(), StoreError> {
    for page in read_all(store, run).await?.into_values() {
        write(store, new_run, page).await?;
    }
    Ok(())
}

/// Removes a run and its pages. The pages go first, so that a crash leaves none that nothing leads to.
pub(crate) async fn delete_run(
    store: &(impl Store + ?Sized),
    run: &str,
    hold: &dyn Hold,
) -> Result<(), StoreError> {
    let pages = store.records(&prefix(run)).await?.into_iter();
    let swaps = Vec::from_iter(pages.map(|(key, page)| Swap::new(key, Some(page), None)));
    if !swaps.is_empty() && !store.swap_records(swaps).await? {
        return Err(StoreError::Lost(run.to_owned()));
    }
    hold.delete().await
}
