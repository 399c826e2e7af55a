//! Small documents that outlast a conversation.

use std::cmp::Reverse;
use std::fmt;
use std::sync::Arc;

use jianmu_macros::{tool, tools};

use crate::core::BoxError;
use crate::store::{Store, StoreError, Swap};
use crate::text::shorten;
use crate::tool::ToolSet;

const MAX_SCOPE_BYTES: usize = 1024;
const MAX_NAME_BYTES: usize = 200;
const MAX_TEXT_BYTES: usize = 16 << 10;
const MAX_MEMORIES: usize = 1000;
const MAX_FOUND: usize = 20;
const MAX_EXCERPT_CHARS: usize = 200;

/// Named texts in a store, under one scope, such as a customer's id. A clone is cheap.
///
/// The host sets the scope. A model that has the [`tools`](Self::tools) cannot see it, or reach any other.
///
/// ```
/// use jianmu::agent::Memories;
/// use jianmu::store::Memory;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), jianmu::BoxError> {
/// let store = Memory::new();
/// let (ann, bob) = (Memories::new(store.clone(), "ann"), Memories::new(store, "bob"));
/// ann.write("diet", "No nuts.").await?;
/// assert_eq!(ann.read("diet").await?.as_deref(), Some("No nuts."));
/// assert_eq!(bob.read("diet").await?, None);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Memories {
    store: Arc<dyn Store>,
    scope: Arc<str>,
}

impl Memories {
    /// Opens the memories of `scope` in `store`.
    pub fn new(store: impl Store, scope: impl AsRef<str>) -> Self {
        Self { store: Arc::new(store), scope: scope.as_ref().into() }
    }

    /// The tools `write_memory`, `read_memory` and `search_memory`.
    pub fn tools(&self) -> ToolSet {
        tools![
            write_memory(memories = self.clone()),
            read_memory(memories = self.clone()),
            search_memory(memories = self.clone()),
        ]
    }

    /// The text of this name, if there is one. Names match in any letter case.
    ///
    /// # Errors
    ///
    /// If the scope or the name is empty or too long, or the store fails.
    pub async fn read(&self, name: &str) -> Result<Option<String>, StoreError> {
        self.record(&self.key(name)?).await?.map(text_of).transpose()
    }

    /// Replaces the text of this name. A blank text removes it.
    ///
    /// # Errors
    ///
    /// As [`read`](Self::read); or if the text has more than 16 KiB, or would be the scope's 1,001st.
    pub async fn write(&self, name: &str, text: &str) -> Result<(), StoreError> {
        let key = self.key(name)?;
        let new = (!text.trim().is_empty()).then(|| text.as_bytes().to_vec());
        if text.len() > MAX_TEXT_BYTES {
            let bytes = text.len();
            return Err(StoreError::Value(format!(
                "a memory holds {MAX_TEXT_BYTES} bytes, and this has {bytes}"
            )));
        }
        loop {
            let old = self.record(&key).await?;
            if old.is_none() && new.is_some() && self.all().await?.len() >= MAX_MEMORIES {
                return Err(StoreError::Value(format!(
                    "there are {MAX_MEMORIES} memories, which is the limit; remove one"
                )));
            }
            if self.store.swap_records(vec![Swap::new(&key, old, new.clone())]).await? {
                return Ok(());
            }
        }
    }

    /// Each name with its text, in the order of the names.
    ///
    /// # Errors
    ///
    /// If the scope is empty or too long, or the store fails.
    pub async fn all(&self) -> Result<Vec<(String, String)>, StoreError> {
        let prefix = self.prefix()?;
        let read = |(key, text): (String, Vec<u8>)| {
            let name = serde_json::from_str(key.strip_prefix(&prefix).unwrap_or_default());
            Ok((name.map_err(|_| unreadable())?, text_of(text)?))
        };
        self.store.records(&prefix).await?.into_iter().map(read).collect()
    }

    /// The quotes keep one scope from being the start of another.
    fn prefix(&self) -> Result<String, StoreError> {
        Ok(format!("memory/{}/", quoted("scope", &self.scope, MAX_SCOPE_BYTES)?))
    }

    fn key(&self, name: &str) -> Result<String, StoreError> {
        Ok(self.prefix()? + &quoted("name", &name.trim().to_lowercase(), MAX_NAME_BYTES)?)
    }

    async fn record(&self, key: &str) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.store.records(key).await?.pop().map(|(_, text)| text))
    }
}

impl fmt::Debug for Memories {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memories").field("scope", &self.scope).finish_non_exhaustive()
    }
}

fn quoted(what: &str, text: &str, max_bytes: usize) -> Result<String, StoreError> {
    match text.len() {
        bytes if (1..=max_bytes).contains(&bytes) => Ok(serde_json::Value::from(text).to_string()),
        bytes => Err(StoreError::Value(format!(
            "a memory's {what} has 1 to {max_bytes} bytes, and this has {bytes}"
        ))),
    }
}

fn text_of(record: Vec<u8>) -> Result<String, StoreError> {
    String::from_utf8(record).map_err(|_| unreadable())
}

fn unreadable() -> StoreError {
    StoreError::Corrupt("a memory is unreadable".to_owned())
}

/// Saves a note for later conversations, in the place of any with the same name.
#[tool(idempotent)]
async fn write_memory(
    /// A short name, such as `diet`.
    name: &str,
    /// What to remember. An empty text removes the note.
    text: &str,
    #[bind] memories: &Memories,
) -> Result<(), StoreError> {
    memories.write(name, text).await
}

/// Gives a note from an earlier conversation.
#[tool(read_only)]
async fn read_memory(name: &str, #[bind] memories: &Memories) -> Result<String, BoxError> {
    Ok(memories.read(name).await?.ok_or("there is no note of that name; try `search_memory`")?)
}

/// Finds notes from earlier conversations, and gives their names and beginnings.
#[tool(read_only)]
async fn search_memory(
    /// Words that a note has. Leave it out to list the notes.
    query: Option<&str>,
    #[bind] memories: &Memories,
) -> Result<String, StoreError> {
    let query = query.unwrap_or_default().to_lowercase();
    let words = Vec::from_iter(
        query.split(|it: char| !it.is_alphanumeric()).filter(|it| !it.is_empty()).take(MAX_FOUND),
    );
    let scored = memories.all().await?.into_iter().map(|(name, text)| {
        let whole = format!("{name} {text}").to_lowercase();
        (words.iter().filter(|word| whole.contains(**word)).count(), name, text)
    });
    let mut found = Vec::from_iter(scored.filter(|(score, ..)| *score > 0 || words.is_empty()));
    found.sort_by_key(|(score, ..)| Reverse(*score));
    let lines = found
        .iter()
        .take(MAX_FOUND)
        .map(|(_, name, text)| format!("\n- {name}: {}", shorten(text, MAX_EXCERPT_CHARS)));
    Ok(format!("Notes found: {}.{}", found.len(), String::from_iter(lines)))
}
