//! What a subtree that calls itself comes to, past the depth that it states.

use jianmu_macros::node;

/// Fails.
#[node]
pub fn too_deep(name: &str, depth: u32) -> Result<(), String> {
    Err(format!("`{name}` is nested deeper than its `depth = {depth}` allows"))
}
