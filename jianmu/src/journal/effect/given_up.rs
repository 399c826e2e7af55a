//! Effects that their code has stopped waiting for, as `tokio::time::timeout` and `select!` do.
//!
//! The code goes on without a result, so a replay must give it none either. The replay waits until the code gives the
//! effect up again.

use std::pin::Pin;
use std::time::Duration;

use tokio::time::Instant;

use super::Effect;
use super::order::MAX_TURNS;
use crate::core::digest::digest;
use crate::core::future::yield_once;
use crate::journal::ctx::Ctx;
use crate::journal::record::{Key, Record, Stage};
use crate::journal::recorder::time_to_sit_out;

/// Notes it if the code drops the future of one use of an effect.
pub(crate) struct Watch<'a> {
    cx: &'a Ctx,
    /// Where that is noted. It is `None` if the code is never replayed.
    key: Option<Key>,
    /// How long the code waited, if it gave this use up before a resume.
    waited_before: Option<Duration>,
    /// Present while the effect is awaited.
    since: Option<Instant>,
}

impl<'a> Effect<'a> {
    pub fn watch(&self) -> Watch<'a> {
        let mut watch = Watch { cx: self.cx, key: None, waited_before: None, since: None };
        if !self.journal().is_replayed() {
            return watch;
        }
        let own = self.key_in_leaf();
        let (count, failures) = (self.count.to_le_bytes(), self.failures.to_le_bytes());
        let this_use = digest([own.name.as_bytes(), &count, &failures]);
        let name = format!("{}%given up {this_use:016x}", own.outer_scope());
        let key = Key { entry: own.entry, name };
        let table = &mut *self.journal().table();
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
    pub async fn over<T>(mut self, work: Pin<&mut impl Future<Output = T>>) -> T {
        if let Some((key, waited)) = self.key.as_ref().zip(self.waited_before) {
            Box::pin(sit_out(waited)).await;
            self.cx.shared.journal.change(|table| table.remove(key));
        }
        self.since = self.key.as_ref().map(|_| Instant::now());
        let result = work.await;
        self.since = None;
        result
    }
}

async fn sit_out(waited: Duration) {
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
        if !self.cx.recorder_in_use().is_some_and(|recorder| recorder.is_ending()) {
            let note = Record::new(Stage::given_up_after(since.elapsed()));
            self.cx.shared.journal.change(|table| table.put(key, note));
        }
    }
}
