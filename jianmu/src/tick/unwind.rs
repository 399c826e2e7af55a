//! Finding out where a panic came from, and what it said.

use std::any::Any;

use super::Tick;
use crate::core::failure::{Reason, panic_message};
use crate::core::outline::NodeId;

/// Records a node as the place of a panic. It costs nothing unless the stack unwinds through it.
pub(crate) struct PanicSite<'a, 't> {
    id: &'a NodeId,
    tick: &'a mut Tick<'t>,
}

impl<'a, 't> PanicSite<'a, 't> {
    #[inline(always)]
    pub fn mark<R>(
        id: &'a NodeId,
        tick: &'a mut Tick<'t>,
        work: impl FnOnce(&mut Tick<'t>) -> R,
    ) -> R {
        let site = Self { id, tick };
        let result = work(site.tick);
        std::mem::forget(site);
        result
    }
}

impl Drop for PanicSite<'_, '_> {
    #[cold]
    fn drop(&mut self) {
        // The innermost node is unwound first.
        if !std::mem::replace(&mut self.tick.run.has_panic_site, true) {
            self.tick.fail_for(self.id, Reason::Status);
        }
    }
}

/// Tokio offers no error for a timer or socket used outside a runtime, only this panic.
pub(crate) fn is_missing_runtime(payload: &(dyn Any + Send)) -> bool {
    tokio::runtime::Handle::try_current().is_err()
        && panic_message(payload).contains("Tokio 1.x runtime")
}
