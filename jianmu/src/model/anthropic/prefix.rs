//! Keeps track of what a thinking block is bound to.
//!
//! Claude's server refuses a thinking block once the system prompt, the tools or anything before the block
//! has changed. So a reply's blocks are stored with a digest of the request that they answered, and go
//! back only after that very prefix. Blocks that come later are bound to the prefix without the dropped
//! ones, and so go back again.

use serde::Serialize;
use serde_json::{Value, json};

use crate::core::digest::digest;
use crate::model::http::items_of;

/// A digest of all that has been put in a request so far.
#[derive(Clone, Copy, Default)]
pub(super) struct Prefix(u64);

impl Prefix {
    pub fn add(&mut self, part: &impl Serialize) {
        let json = serde_json::to_vec(part).unwrap_or_default();
        self.0 = digest([&self.0.to_le_bytes()[..], &json]);
    }

    fn to_text(self) -> String {
        format!("{:016x}", self.0)
    }

    /// The provider data of a reply to this prefix.
    pub fn bind(self, blocks: Vec<Value>) -> Value {
        json!({ "prefix": self.to_text(), "blocks": blocks })
    }

    /// Whether the reply with this provider data followed this prefix.
    pub fn led_to(self, data: &Value) -> bool {
        data["prefix"] == self.to_text()
    }
}

/// The blocks in a reply's provider data, which is a plain list if they are bound to no known prefix.
pub(super) fn kept_blocks(data: &Value) -> &[Value] {
    items_of(data.get("blocks").unwrap_or(data))
}

pub(super) fn is_thinking(block: &Value) -> bool {
    block["type"] == "thinking" || block["type"] == "redacted_thinking"
}
