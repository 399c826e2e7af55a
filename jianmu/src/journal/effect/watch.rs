//! Watching how code awaits an effect.
//!
//! The code may give the effect up, as `tokio::time::timeout` and `select!` do. It then goes on without a result, so a
//! replay must give it none either. The replay waits until the code gives the effect up again. The code may also keep the
//! effect and [stop polling it](crate::journal::stalls).

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Effect;
use super::order::MAX_TURNS;
use crate::core::digest::digest;
use crate::core::future::yield_once;
use crate::journal::claim::Activity;
use crate::journal::ctx::Ctx;
use crate::journal::record::{Key, Record, Stage};
use crate::journal::recorder::time_to_sit_out;
use crate::journal::stalls::Stall;

/// Notes it if the code drops the future of one use of an effect.
pub(crate) struct Watch<'a> {
    cx: &'a Ctx,
    /// Where that is noted. It is `None` if the code is never replayed.
    key: Option<Key>,
    /// How long the code's work had gone on, if the code gave this use up before a resume.
    waited_before: Option<Duration>,
    /// While the effect is awaited, when that work began. The code's timer may be over several effects.
    since: Option<Instant>,
    /// It is `None` on a worker, which does not wait for a run to suspend.
    stall: Option<Arc<Stall>>,
}

impl<'a> Effect<'a> {
    pub fn watch(&mut self) -> Watch<'a> {
        let (cx, journal) = (self.cx, self.journal());
        self.stall = (!journal.is_evictable()).then(|| Stall::new(&cx.shared));
        let mut watch =
            Watch { cx, key: None, waited_before: None, since: None, stall: self.stall.clone() };
        if !journal.is_replayed() {
            return watch;
        }
        let own = self.key_in_leaf();
        let (count, failures) = (self.count.to_le_bytes(), self.failures.to_le_bytes());
        let this_use = digest([own.name.as_bytes(), &count, &failures]);
        let name = format!("{}%given up {this_use:016x}", own.outer_scope());
        let key = Key { entry: own.entry, name };
        let table = &mut *journal.table();
        if let Some(Stage::GivenUp(millis)) = table.records.get(&key).map(|it| &it.stage) {
            watch.waited_before = Some(Duration::from_millis(*millis));
            table.note_reached(own);
        }
        watch.key = Some(key);
        watch
    }
}

impl Watch<'_> {
    /// Awaits all the `work` on the effect. If the code gave that up the first time, and now does not, the work begins late.
    pub async fn over<T>(mut self, mut work: Pin<&mut impl Future<Output = T>>) -> T {
        let since = self.key.as_ref().map(|_| self.cx.start_of_work());
        if let Some((key, waited)) = self.key.as_ref().zip(self.waited_before) {
            Box::pin(sit_out(waited, self.cx)).await;
            self.cx.shared.journal.change(|table| table.remove(key));
        }
        self.since = since;
        let result = poll_fn(|task| match &self.stall {
            Some(stall) => stall.poll(task, |task| work.as_mut().poll(task)),
            None => work.as_mut().poll(task),
        })
        .await;
        self.since = None;
        result
    }
}

async fn sit_out(waited: Duration, cx: &Ctx) {
    cx.recorder_in_use().inspect(|recorder| recorder.note_slow_replay());
    // The time limits around the leaf have counted this wait already.
    let waiter = cx.shared.journal.waiter(cx.entry, cx.outer);
    cx.shared.journal.table().claims.edit(waiter.1, |claim| claim.activity = Activity::SittingOut);
    // A `select!` between effects needs no timer, and so no Tokio runtime.
    for _ in 0..=MAX_TURNS {
        yield_once().await;
    }
    tokio::time::sleep(time_to_sit_out(waited)).await;
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let Some((since, key)) = self.since.and_then(|since| Some((since, self.key.take()?)))
        else {
            return;
        };
        // If a leaf is halted, the note goes with its attempt.
        let recorder = self.cx.recorder_in_use();
        if !recorder.as_ref().is_some_and(|recorder| recorder.is_ending()) {
            recorder.inspect(|recorder| recorder.note_slow_replay());
            let note = Record::new(Stage::given_up_after(since.elapsed()));
            self.cx.shared.journal.change(|table| table.put(key, note));
        }
    }
}
