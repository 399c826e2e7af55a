//! A turn that runs between any two reads of the server.

use std::sync::atomic::{AtomicUsize, Ordering};

use jianmu::store::{
    Claim, Delivered, Delivery, EventBatch, Hold, RunInfo, Step, StepInfo, Store, StoreError, Swap,
};
use jianmu::{EventKind, Request, async_trait};

use super::*;

/// The server's view of a store. Before one chosen read, a worker answers the message that waits.
struct Overtaken {
    store: Memory,
    /// How many reads are left before that one, counted from the message's delivery.
    reads_left: AtomicUsize,
    reads_before_turn: usize,
    worker: Worker,
}

impl Overtaken {
    async fn before_read(&self, run: &str) -> &Memory {
        if self.reads_left.fetch_sub(1, Ordering::Relaxed) == 0 {
            let mut events = self.worker.conversation("talk", run).run().events(0);
            let turn = async {
                while !matches!(
                    events.recv().await.unwrap().unwrap().kind(),
                    EventKind::TurnEnded { .. }
                ) {}
            };
            Box::pin(self.worker.run(turn)).await;
        }
        &self.store
    }
}

#[async_trait]
impl Store for Overtaken {
    async fn run(&self, run: &str) -> Result<Option<RunInfo>, StoreError> {
        self.before_read(run).await.run(run).await
    }

    async fn load(&self, run: &str, step: Option<u64>) -> Result<Vec<Step>, StoreError> {
        self.before_read(run).await.load(run, step).await
    }

    async fn requests(&self, run: &str) -> Result<Vec<Request>, StoreError> {
        self.before_read(run).await.requests(run).await
    }

    async fn inbox(&self, run: &str, after: u64) -> Result<Vec<(u64, Vec<u8>)>, StoreError> {
        self.before_read(run).await.inbox(run, after).await
    }

    async fn events(
        &self,
        run: &str,
        after: u64,
        limit: usize,
    ) -> Result<Vec<EventBatch>, StoreError> {
        self.before_read(run).await.events(run, after, limit).await
    }

    async fn deliver(&self, run: &str, delivery: Delivery) -> Result<Delivered, StoreError> {
        let delivered = self.store.deliver(run, delivery).await?;
        self.reads_left.store(self.reads_before_turn, Ordering::Relaxed);
        Ok(delivered)
    }

    async fn hold(&self, run: &str) -> Result<Box<dyn Hold>, StoreError> {
        self.store.hold(run).await
    }

    async fn runs(&self) -> Result<Vec<RunInfo>, StoreError> {
        self.store.runs().await
    }

    async fn history(&self, run: &str) -> Result<Vec<StepInfo>, StoreError> {
        self.store.history(run).await
    }

    async fn compact(&self, run: &str, snapshot: Step) -> Result<(), StoreError> {
        self.store.compact(run, snapshot).await
    }

    async fn resolve(&self, run: &str, request: &str, answer: Answer) -> Result<(), StoreError> {
        self.store.resolve(run, request, answer).await
    }

    async fn records(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        self.store.records(prefix).await
    }

    async fn swap_records(&self, swaps: Vec<Swap>) -> Result<bool, StoreError> {
        self.store.swap_records(swaps).await
    }

    async fn enqueue(&self, run: &str, queue: &str) -> Result<(), StoreError> {
        self.store.enqueue(run, queue).await
    }

    async fn claim(
        &self,
        queues: &[String],
        limit: usize,
        max_crashes: u32,
    ) -> Result<Vec<Claim>, StoreError> {
        self.store.claim(queues, limit, max_crashes).await
    }
}

#[tokio::test]
async fn no_history_lacks_a_message_that_a_worker_takes_while_the_server_reads() {
    let agent = || Agent::new(Echo { pace: Duration::ZERO, ..Echo::new() });
    for reads_before_turn in 0..14 {
        let store = Memory::new();
        let overtaken = Overtaken {
            worker: worker(store.clone(), agent(), OnMessage::Queue),
            store,
            reads_left: usize::MAX.into(),
            reads_before_turn,
        };
        let site =
            Site::of(chat_routes(&trusting(&worker(overtaken, agent(), OnMessage::Queue)))).await;
        let events = Events::whole(site.say("ann", "hi")).await;
        assert_eq!(events.text(), "re: hi", "after {reads_before_turn} reads");
        let histories = events.of("MESSAGES_SNAPSHOT");
        assert!(!histories.is_empty());
        for history in histories {
            assert_eq!(
                contents(&history["messages"]).first(),
                Some(&"hi"),
                "after {reads_before_turn} reads"
            );
        }
    }
}
