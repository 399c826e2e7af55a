//! A leaf wired to a state.

use std::pin::Pin;

use pin_project_lite::pin_project;

use super::leaf::{Leaf, Place, Site};
use crate::engine::durable::progress::Progress;
use crate::engine::node::{Node, Status};
use crate::engine::outline::Outline;
use crate::engine::tick::Tick;
use crate::engine::unwind::Blame;
use crate::tree::inline::Stop;

pin_project! {
    /// The leaf `L`, its constants `C`, and the closure `F` that wires them.
    pub struct Call<L, C, F> {
        place: Place,
        constants: C,
        wire: F,
        #[pin]
        leaf: L,
    }
}

impl<L, C, F> Call<L, C, F> {
    #[inline]
    pub(crate) fn new(site: &'static Site, leaf: L, constants: C, wire: F) -> Self {
        Self { place: Place::new(site), constants, wire, leaf }
    }
}

impl<S, L: Leaf, C: Send + 'static, F> Node<S> for Call<L, C, F>
where
    F: Fn(&mut S, Pin<&mut L>, &C, &Place, &mut Tick<'_>) -> Result<(), Stop> + Send + 'static,
{
    #[inline]
    fn tick(self: Pin<&mut Self>, state: &mut S, tick: &mut Tick<'_>) -> Status {
        let mut this = self.project();
        let place = &*this.place;
        let result = Blame::on(&place.id, tick, |tick| {
            (this.wire)(state, this.leaf.as_mut(), this.constants, place, tick)
        });
        let status = Stop::status(result, L::IS_SYNC, &place.id, tick);
        if status != Status::Running {
            this.leaf.leave(tick);
        }
        status
    }

    fn halt(self: Pin<&mut Self>, tick: &mut Tick<'_>) {
        self.project().leaf.leave(tick);
    }

    fn persist(self: Pin<&mut Self>, progress: &mut Progress<'_>) {
        let this = self.project();
        this.leaf.persist(&this.place.id, progress);
    }

    fn describe(&self, outline: &mut Outline) {
        self.place.describe(&self.leaf, outline);
    }
}
