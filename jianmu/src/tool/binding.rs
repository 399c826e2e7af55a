//! What a tool's `#[bind]` values are known by, so that the journal can tell one customer's call from another's.

use super::ToolSet;
use crate::core::digest::{digest, digest_after};

/// Parts of the names of types whose values change by themselves. Reading such a value could also wait for a lock.
const SHARED_CELLS: [&str; 3] = ["::Mutex<", "::RwLock<", "::Atomic"];

/// Digests of a tool's function and of its `#[bind]` values. The default is that of a tool which shows neither.
#[derive(Clone, Copy, Debug, Default)]
pub struct Binding {
    /// A digest of the values that can be compared.
    pub(crate) values: u64,
    /// A digest of the function's path, if all the values can be compared.
    pub(crate) function: Option<u64>,
    /// Whether serde reads the tool's arguments into Rust types.
    pub(crate) is_typed: bool,
}

impl Binding {
    /// That of the function at `path`, before any value is added.
    pub fn of_function(path: &str) -> Self {
        Self { values: 0, function: Some(digest([path.as_bytes()])), is_typed: true }
    }

    /// Adds a value of the type `T`, which may have a `digest`.
    #[must_use]
    pub fn with<T: ?Sized>(mut self, digest: impl FnOnce() -> Option<u64>) -> Self {
        let name = std::any::type_name::<T>();
        let is_shared_cell = SHARED_CELLS.iter().any(|cell| name.contains(cell));
        let digest = if is_shared_cell { None } else { digest() };
        match digest {
            Some(digest) => self.values = digest_after(self.values, &digest.to_le_bytes()),
            None => self.function = None,
        }
        self
    }

    /// That of a tool which calls these `tools`.
    pub(crate) fn of_all(tools: &ToolSet) -> Self {
        let acting = tools.iter().filter(|tool| !tool.is_read_only());
        let values = acting.map(|tool| tool.__binding().values).fold(0, u64::wrapping_add);
        Self { values, ..Self::default() }
    }
}
