//! Putting an approval or a question to the host, and waiting for its answer.

use serde_json::Value;

use super::Effect;
use crate::core::encoding::json::Json;
use crate::core::event::EventKind;
use crate::core::request::{Answer, RequestKind};
use crate::journal::answers::Asking;
use crate::journal::claim::Activity;
use crate::journal::record::{Record, Stage, Subject};

impl Effect<'_> {
    /// Opens an approval or a question, unless the very same is open, and waits for its answer.
    pub(super) async fn ask(&mut self, kind: RequestKind, subject: Subject, note: &str) -> Answer {
        self.journal().change(|table| {
            let open = table.records.get(&self.key).and_then(Record::request);
            let is_open = open.is_some_and(|open| {
                (open.kind, &open.name, &open.details) == (kind, &subject.name, &subject.details)
            });
            if !is_open {
                let deadline = self.cx.deadline;
                let may_delay_cancel = self.cx.may_delay_halt();
                let asking = Asking { kind, subject, note, deadline, may_delay_cancel };
                table.open_request(&self.key, asking);
            }
        });
        let (event, answer) = self
            .wait(Activity::Idle, |effect, table| {
                match table.records.get(&effect.key).map(|record| &record.stage) {
                    Some(Stage::Asked { request, answer: Some(answer), .. }) => {
                        Ok((EventKind::answered(request, answer), answer.clone()))
                    }
                    Some(&Stage::Asked { flush, .. }) => {
                        effect.wait_for_flush(table, flush);
                        Err(Activity::Asking)
                    }
                    _ => Err(Activity::Asking),
                }
            })
            .await;
        self.cx.emit(|| event);
        answer
    }

    /// The recorded answer to a question, or else the host's. With a `note`, the last answer was unfit.
    pub(in crate::journal) async fn answer(
        &mut self,
        name: &str,
        question: &Value,
        note: &str,
    ) -> Result<Json, String> {
        let known = self.wait(Activity::Idle, |effect, table| {
            effect.take_record(table)?;
            let record = table.records.get(&effect.key);
            let record = record.filter(|it| it.input == effect.input && !it.is_earlier);
            Ok(match record.map(|record| &record.stage) {
                Some(Stage::Done(answer)) if note.is_empty() => Some(Ok(answer.clone())),
                Some(Stage::Denied(reason)) => Some(Err(reason.clone())),
                Some(Stage::Asked { .. }) => None,
                _ => {
                    effect.start_afresh(table);
                    None
                }
            })
        });
        if let Some(known) = known.await {
            self.wait_for_turn().await;
            return known;
        }
        let answer = match self.ask(RequestKind::Question, self.subject(name, question), note).await
        {
            Answer::Value(answer) => Json::of(&answer).map_err(|error| error.to_string()),
            Answer::Deny(reason) => Err(reason),
            _ => Err(String::new()),
        };
        let stage = answer.clone().map_or_else(Stage::Denied, Stage::Done);
        self.journal().change(|table| {
            table.set_stage(&self.key, stage);
            self.note_rank(table);
        });
        answer
    }
}
