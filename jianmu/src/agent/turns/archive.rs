//! Moving the summarised part of a chat out of the state, so that a turn costs the same however many came before it.

use jianmu_macros::{node, subtree, tree};
use serde::{Deserialize, Serialize};

use crate::agent::Chat;
use crate::agent::chat::Archive;
use crate::core::store_error::StoreError;
use crate::host::handle::RunHandle;
use crate::journal::ctx::Ctx;
use crate::model::Message;
use crate::run::pages;

/// Some messages of a transcript, and the name of the page that has those before them.
#[derive(Serialize, Deserialize)]
struct Page<M> {
    previous: Option<String>,
    messages: M,
}

/// Moves the messages that a summary stands for to the run's store. If that fails, they stay until the next turn.
#[subtree]
pub(crate) fn move_to_store(chat: &mut Chat) {
    tree! { force_success { sequence { has_old_messages(chat), store_old_messages(&mut chat) } } }
}

fn old_messages(chat: &Chat) -> &[Message] {
    let count = chat.context().summarised().saturating_sub(chat.archived());
    chat.messages().get(..count).unwrap_or_default()
}

#[node]
fn has_old_messages(chat: &Chat, cx: &Ctx) -> bool {
    !old_messages(chat).is_empty() && cx.shared.home().is_some()
}

#[node]
async fn store_old_messages(chat: &mut Chat, cx: &Ctx) -> Result<(), StoreError> {
    let Some((store, run)) = cx.shared.home() else { return Ok(()) };
    let page = Page {
        previous: chat.archive().map(|it| it.last_page.clone()),
        messages: old_messages(chat),
    };
    let count = chat.archived() + page.messages.len();
    let page = serde_json::to_vec(&page).map_err(StoreError::unencodable)?;
    let last_page = pages::write(&**store, run, page).await?;
    chat.set_archive(Archive { count, last_page });
    Ok(())
}

impl Chat {
    /// All its messages: those that a conversation has moved to the store, and then those that it holds. `run` is the run
    /// whose state this chat is from. The messages that were said to a conversation are those that have an id.
    ///
    /// # Errors
    ///
    /// If the store fails, or lacks some of them.
    pub async fn transcript(&self, run: &RunHandle) -> Result<Vec<Message>, StoreError> {
        Ok([&self.archived_messages(run).await?, self.messages(), self.asides()].concat())
    }

    pub(crate) async fn archived_messages(
        &self,
        run: &RunHandle,
    ) -> Result<Vec<Message>, StoreError> {
        let mut parts = Vec::<Vec<Message>>::new();
        let mut next = self.archive().map(|archive| archive.last_page.clone());
        let mut pages = if next.is_some() {
            pages::read_all(run.store(), run.id()).await?
        } else {
            Default::default()
        };
        while let Some(name) = next {
            let page =
                pages.remove(&name).and_then(|page| serde_json::from_slice::<Page<_>>(&page).ok());
            let page = page.ok_or_else(|| {
                StoreError::Corrupt(format!(
                    "the run `{}` lacks the page {name} of this chat's transcript",
                    run.id()
                ))
            })?;
            parts.push(page.messages);
            next = page.previous;
        }
        Ok(parts.into_iter().rev().flatten().collect())
    }
}
