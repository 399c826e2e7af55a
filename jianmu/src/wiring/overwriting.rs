//! A subtree or a `for_each` that stores its result over a key that it has read.
//!
//! It has no copy of the key, as an async node has, so it knows the key by a digest.

use std::pin::Pin;

use pin_project_lite::pin_project;

use crate::core::failure::Reason;
use crate::core::outline::{NodeId, Outline};
use crate::core::status::Status;
use crate::tick::Tick;
use crate::tick::node::Node;
use crate::tick::progress::Progress;
use crate::tree::inline::Stop;
use crate::tree::limit::Limited;

/// The name of the digest in the node's progress. No private key can have it.
pub(crate) const DIGEST: &str = "stored-over";

/// A node that has an id.
pub trait Identified {
    /// That id.
    fn id(&self) -> &NodeId;
}

/// Which digest of a key is meant.
#[derive(Clone, Copy)]
pub enum Look {
    /// One that is the same in the next process.
    Lasting,
    /// That of its `Debug` text, which may show what serde leaves out.
    Printed,
}

/// What the key was when the node began to wait.
#[derive(Clone, Copy)]
struct Original {
    digest: Option<u64>,
    /// It is not stored, so after a resume it is taken again.
    printed: Option<u64>,
    /// The tree's unseen writes when the key last had that digest. `None` after a resume.
    unseen_writes: Option<u32>,
}

pin_project! {
    /// The node `N`, and the closure `F` that gives the key's digest. It is not a node of its own.
    pub struct Overwriting<N, F> {
        // `None` for a function, which guards the key itself.
        digest: Option<F>,
        original: Option<Original>,
        #[pin]
        node: N,
    }
}

impl<N, F> Overwriting<N, F> {
    pub(super) fn new(node: N, digest: Option<F>) -> Self {
        Self { digest, original: None, node }
    }
}

/// Lets the node store its result in `key`, unless that would undo another's write.
pub fn require_unchanged(tick: &Tick<'_>, key: &'static str) -> Result<(), Stop> {
    Stop::unless(!tick.flags.is_overtaken, Reason::Overtaken(key))
}

impl<S, N: Node<S> + Identified, F> Node<S> for Overwriting<N, F>
where
    F: Fn(&mut S, Look) -> Option<u64> + Send + 'static,
{
    fn tick(self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status {
        let (this, unseen_writes) = (self.project(), Some(tick.run.unseen_writes));
        let mut digest = |look| this.digest.as_ref().map(|digest| digest(state, look));
        let mut is_overtaken = false;
        if let Some(original) = this.original
            && original.unseen_writes != unseen_writes
        {
            let printed = digest(Look::Printed).flatten();
            original.printed = original.printed.or(printed);
            is_overtaken = original.digest.is_none()
                || Some(original.digest) != digest(Look::Lasting)
                || original.printed != printed;
            if !is_overtaken {
                original.unseen_writes = unseen_writes;
            }
        }
        let outer = std::mem::replace(&mut tick.flags.is_overtaken, is_overtaken);
        let status = this.node.tick(state, tick);
        tick.flags.is_overtaken = outer;
        if status != Status::Running {
            *this.original = None;
        } else if let (None, Some(digest)) = (&this.original, this.digest) {
            let unseen_writes = Some(tick.run.unseen_writes);
            let (digest, printed) = (digest(state, Look::Lasting), digest(state, Look::Printed));
            *this.original = Some(Original { digest, printed, unseen_writes });
        }
        status
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        let this = self.project();
        *this.original = None;
        this.node.halt(tick);
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        let this = self.project();
        let mut digest = this.original.and_then(|original| original.digest);
        if digest.is_some() || progress.is_restoring() {
            progress.field(this.node.id(), DIGEST, &mut digest);
        }
        if progress.is_restoring() {
            *this.original =
                digest.map(|_| Original { digest, printed: None, unseen_writes: None });
        }
        this.node.persist(progress);
    }

    fn describe(&self, outline: &mut Outline) {
        self.node.describe(outline);
    }
}

impl<N: Limited, F> Limited for Overwriting<N, F> {
    type Limit = N::Limit;

    fn set_limit(self: Pin<&mut Self>, limit: N::Limit) {
        self.project().node.set_limit(limit);
    }
}
