//! Finding a shared value by its key, without keeping it alive.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use crate::core::lock;

pub(super) struct WeakMap<T>(Mutex<HashMap<Arc<str>, Weak<T>>>);

impl<T> Default for WeakMap<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

fn insert<T>(map: &mut HashMap<Arc<str>, Weak<T>>, key: &Arc<str>, value: &Arc<T>) {
    // The map is swept when it would otherwise grow.
    if map.len() == map.capacity() {
        map.retain(|_, value| value.strong_count() > 0);
        map.reserve(map.len());
    }
    map.insert(key.clone(), Arc::downgrade(value));
}

impl<T> WeakMap<T> {
    pub fn get(&self, key: &str) -> Option<Arc<T>> {
        lock(&self.0).get(key)?.upgrade()
    }

    pub fn insert(&self, key: &Arc<str>, value: &Arc<T>) {
        insert(&mut lock(&self.0), key, value);
    }

    pub fn get_or_default(&self, key: &Arc<str>) -> Arc<T>
    where
        T: Default,
    {
        let map = &mut *lock(&self.0);
        map.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let value = Arc::default();
            insert(map, key, &value);
            value
        })
    }

    /// By key, so that a simulation goes the same way each time.
    pub fn values(&self) -> Vec<Arc<T>> {
        let map = lock(&self.0);
        let mut entries =
            Vec::from_iter(map.iter().filter_map(|(key, value)| Some((key, value.upgrade()?))));
        entries.sort_unstable_by_key(|(key, _)| *key);
        entries.into_iter().map(|(_, value)| value).collect()
    }
}
