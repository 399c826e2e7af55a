//! The file tools, as a model sees them.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;

use super::folder::Folder;
use super::{DEFAULT_MAX_BYTES, SetupError};
use crate::core::BoxError;
use crate::journal::ctx::Ctx;
use crate::model::ToolSpec;
use crate::tool::function::argument;
use crate::tool::schema::Parameters;
use crate::tool::{Tool, ToolSet};

/// A builder for the file tools: `read_file`, `list_files`, `search_files` and, if you ask for them,
/// `write_file` and `edit_file`. Call [`tools`](Self::tools) to get them.
///
/// They are confined to one folder: no `..`, absolute path or symbolic link leads out of it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Files {
    folder: PathBuf,
    writable: bool,
    editable: bool,
    max_bytes: usize,
}

impl Files {
    /// Starts with the tools that only read `folder`.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
            writable: false,
            editable: false,
            max_bytes: DEFAULT_MAX_BYTES,
        }
    }

    /// Sets whether to add `write_file`, which creates or replaces a file.
    pub fn writable(mut self, writable: bool) -> Self {
        self.writable = writable;
        self
    }

    /// Sets whether to add `edit_file`, which replaces one piece of an existing file. It has a
    /// switch of its own because a guard on `write_file` does not cover it.
    pub fn editable(mut self, editable: bool) -> Self {
        self.editable = editable;
        self
    }

    /// Caps the text of one result, not counting the note of what was cut. The default is 16 KiB.
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        // Four bytes hold any character, so that reading on after a cut always makes progress.
        self.max_bytes = bytes.max(4);
        self
    }

    /// Opens the folder and makes the tools.
    ///
    /// # Errors
    ///
    /// If the folder cannot be opened.
    pub fn tools(self) -> Result<ToolSet, SetupError> {
        let folder = Folder::open(&self.folder, self.max_bytes)
            .map(Arc::new)
            .map_err(|source| SetupError::Folder { path: self.folder, source })?;
        let mut actions = vec![Action::Read, Action::List, Action::Search];
        if self.writable {
            actions.push(Action::Write);
        }
        if self.editable {
            actions.push(Action::Edit);
        }
        let mut tools = ToolSet::new();
        for action in actions {
            tools = tools.with(FileTool { spec: action.spec(), action, folder: folder.clone() });
        }
        Ok(tools)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Read,
    List,
    Search,
    Write,
    Edit,
}

impl Action {
    fn spec(self) -> ToolSpec {
        let path = |doc, required| Parameters::default().with::<String>("path", doc, required);
        let file = "A path relative to the working folder.";
        let folder = "A path relative to the working folder. Leave it out for that folder itself.";
        match self {
            Self::Read => path(file, true)
                .with::<u64>("offset", "The byte to start at, to read on after a cut.", false)
                .into_spec("read_file", "Reads a text file."),
            Self::List => path(folder, false)
                .into_spec("list_files", "Lists a folder. Names of folders end in `/`."),
            Self::Search => path(folder, false)
                .with::<String>("text", "Plain text, matched in any letter case.", true)
                .into_spec("search_files", "Finds lines in a file, or in all under a folder."),
            Self::Write => path(file, true)
                .with::<String>("content", "The whole new text.", true)
                .into_spec("write_file", "Creates or replaces a file, and its missing folders."),
            Self::Edit => path(file, true)
                .with::<String>("old_text", "Text that is in the file exactly once.", true)
                .with::<String>("new_text", "What to put in its place.", true)
                .into_spec("edit_file", "Replaces one piece of a text file."),
        }
    }

    fn run(self, folder: &Folder, arguments: &Value) -> Result<String, BoxError> {
        let path: String = match self {
            Self::Read | Self::Write | Self::Edit => argument(arguments, "path")?,
            _ => argument::<Option<_>>(arguments, "path")?.unwrap_or_default(),
        };
        let path = if path.is_empty() { "." } else { &path };
        let result = match self {
            Self::Read => {
                folder.read(path, argument::<Option<_>>(arguments, "offset")?.unwrap_or(0))
            }
            Self::List => folder.list(path),
            Self::Search => folder.search(path, &argument::<String>(arguments, "text")?),
            Self::Write => folder.write(path, &argument::<String>(arguments, "content")?),
            Self::Edit => folder.edit(
                path,
                &argument::<String>(arguments, "old_text")?,
                &argument::<String>(arguments, "new_text")?,
            ),
        };
        result.map_err(|error| {
            // cap-std's own refusals carry no system error code.
            if error.kind() == io::ErrorKind::PermissionDenied && error.raw_os_error().is_none() {
                format!("`{path}` leads outside the working folder; give a relative path inside it")
            } else {
                format!("`{path}`: {error}")
            }
            .into()
        })
    }
}

struct FileTool {
    spec: ToolSpec,
    action: Action,
    folder: Arc<Folder>,
}

#[async_trait]
impl Tool for FileTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn call(&self, arguments: &Value, _: &Ctx) -> Result<String, BoxError> {
        let action = self.action;
        let folder = self.folder.clone();
        let arguments = arguments.clone();
        let runtime = tokio::runtime::Handle::try_current()?;
        runtime.spawn_blocking(move || action.run(&folder, &arguments)).await?
    }

    fn is_idempotent(&self) -> bool {
        // The new text may contain the old text, which a second edit would then replace again.
        self.action != Action::Edit
    }

    fn is_read_only(&self) -> bool {
        !matches!(self.action, Action::Write | Action::Edit)
    }
}
