//! Ready-made leaves. They are not in the prelude, so that their names stay free for yours.
//!
//! ```
//! use std::time::Duration;
//! use jianmu::nodes::{log, wait};
//! use jianmu::prelude::*;
//!
//! let tree = tree! { <()>
//!     sequence {
//!         log(message = "cooling down"),
//!         wait(duration = Duration::from_secs(1)),
//!     }
//! };
//! assert_eq!(Runner::new(tree, ()).tick(), Status::Running);
//! ```

pub(crate) mod depth;
mod signals;

use std::pin::Pin;
use std::time::Duration;

use jianmu_macros::{leaf, node};

pub use self::signals::{receive, reply};
use crate::core::event::EventKind;
use crate::core::outline::NodeId;
use crate::journal::ctx::Ctx;
use crate::tick::Tick;
use crate::tick::progress::Progress;
use crate::tick::timer::Timer;
use crate::tree::inline::Stop;
use crate::wiring::leaf::{Leaf, Sockets, require, required};
use crate::wiring::port::{Own, Port, Required, SameType};
use crate::wiring::result::{AsDeclared, NoLayers, Shape};

/// Succeeds once `duration` has passed on the runner's clock. In a stored run, downtime counts.
#[leaf]
pub fn wait(duration: Duration) {
    Wait::default()
}

/// Runs until it is halted, and costs nothing meanwhile.
#[leaf]
pub fn wait_forever() {
    WaitForever::default()
}

/// Logs `message` through `tracing`, at the info level, and as an event of the run.
#[node]
pub fn log(message: &str, cx: &Ctx) {
    tracing::info!(node = cx.path(), "{message}");
    cx.emit(|| EventKind::Log { message: message.to_owned() });
}

/// Makes an `Option` key absent, as in `clear(key: &mut discount)`.
#[node]
pub fn clear<T>(key: &mut Option<T>) {
    *key = None;
}

#[derive(Default)]
struct Wait(Timer);

impl Leaf for Wait {
    type Ports = (Port<Own, Required, SameType, Duration>, ());
    type Output = ();
    type Shape = Shape<NoLayers, AsDeclared>;

    fn step(
        self: Pin<&mut Self>,
        sockets: Sockets<'_, Self>,
        _: &NodeId,
        tick: &mut Tick<'_>,
    ) -> Result<(), Stop> {
        let timer = &mut self.get_mut().0;
        if !timer.is_set() {
            require::<Self::Ports>(&sockets)?;
            timer.set(required(sockets.0.own())?, tick);
            tick.flags.has_moved = true;
        }
        if timer.is_pending(tick) { Err(Stop::Waiting) } else { Ok(()) }
    }

    fn leave(self: Pin<&mut Self>, _: &mut Tick<'_>) {
        self.get_mut().0.clear();
    }

    fn persist(self: Pin<&mut Self>, id: &NodeId, progress: &mut Progress<'_>) {
        self.get_mut().0.persist_moment(id, progress);
    }
}

#[derive(Default)]
struct WaitForever {
    entered: bool,
}

impl Leaf for WaitForever {
    type Ports = ();
    type Output = ();
    type Shape = Shape<NoLayers, AsDeclared>;

    fn step(mut self: Pin<&mut Self>, (): (), _: &NodeId, tick: &mut Tick<'_>) -> Result<(), Stop> {
        if !self.entered {
            self.entered = true;
            tick.flags.has_moved = true;
        }
        Err(Stop::Waiting)
    }

    fn leave(mut self: Pin<&mut Self>, _: &mut Tick<'_>) {
        self.entered = false;
    }
}
