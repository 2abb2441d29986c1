//! The one task that changes an agent: it lets the ledger decide, commits, and only then announces and acts.
//!
//! An owner exists only while its agent has work or has lately had a request, so a parked agent holds no memory.

mod first_start;
mod listeners;
mod mailbox;
mod requests;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use towline_agent::{Deed, Record};
use towline_store::Error;
use towline_wire::api::{AccountId, AgentId, Cursor, FailureReason};
use uuid::Uuid;

use self::listeners::Listeners;
pub(crate) use self::listeners::UNSENT_CHUNKS_MAX;
use self::mailbox::{Answer, Mailbox, Request};
pub(crate) use self::mailbox::{Ask, Mailboxes};
use self::worker::{Report, Worker};
use crate::feed::News;
use crate::host::Shared;
use crate::ledger::{Label, Ledger, Phase, RunningCall, Standing};
use crate::{no_such_agent, unavailable};

/// How long streamed text may stay uncommitted.
const TEXT_COMMIT_DELAY: Duration = Duration::from_millis(150);

/// How long an owner with nothing to do stays for the next request.
const LINGER: Duration = Duration::from_secs(2);

/// How long an owner whose store has failed waits before it tries again unasked.
const STORE_RETRY_WAIT: Duration = Duration::from_secs(2);

struct Owner {
    shared: Arc<Shared>,
    id: AgentId,
    account: AccountId,
    label: Label,
    ledger: Ledger,
    committed: Cursor,
    worker: Option<Worker>,
    listeners: Listeners,
    steered: watch::Sender<Option<Instant>>,
    text_due: Option<Instant>,
}

/// A failure of the store is handled as a crash of this one agent: all is dropped, and restored from what was committed.
async fn run(shared: Arc<Shared>, id: AgentId, mut mailbox: Mailbox) {
    let mut first = mailbox.recv().await;
    while !shared.closing.is_cancelled() {
        let served = match Owner::restore(&shared, id).await {
            Ok(Some(mut owner)) => {
                let served = owner.serve(first.take(), &mut mailbox).await;
                owner.halt().await;
                served
            }
            restored => restored.map(drop),
        };
        let failure = served.err().map(unavailable);
        if let Some(unserved) = first.take() {
            unserved.answer.send(Err(failure.clone().unwrap_or_else(no_such_agent))).ok();
        }
        match failure {
            None if shared.mailboxes.give_up(id, &mailbox) => return,
            None => {}
            Some(_) => shared.feeds.announce(id, || News::Unsure),
        }
        first = tokio::select! {
            request = mailbox.recv() => request,
            () = sleep(STORE_RETRY_WAIT) => None,
            () = shared.closing.cancelled() => None,
        };
    }
}

impl Owner {
    async fn restore(shared: &Arc<Shared>, id: AgentId) -> Result<Option<Self>, Error> {
        let Some(record) = shared.store.agent(id).await? else { return Ok(None) };
        let standing: Standing = serde_json::from_str(&record.standing)?;
        let mut rows = shared.store.waiting_rows(id).await?;
        for sequence in Ledger::needed_rows(&standing) {
            let row = shared.store.row_at(id, sequence).await?;
            rows.push(row.ok_or_else(|| Error::Unreadable(format!("row {sequence} is missing")))?);
        }
        let mut owner = Self {
            shared: shared.clone(),
            id,
            account: record.account,
            label: serde_json::from_str(&record.label)?,
            ledger: Ledger::restore(Uuid::new_v4().as_u64_pair().1, standing, record.cursor, rows),
            committed: record.cursor,
            worker: None,
            listeners: Listeners::default(),
            steered: watch::Sender::new(None),
            text_due: None,
        };
        owner.ledger.recover();
        owner.commit().await?;
        Ok(Some(owner))
    }

    /// Returns when there is nothing left to do, or the server is closing.
    async fn serve(&mut self, mut request: Option<Request>, mailbox: &mut Mailbox) -> Result<(), Error> {
        loop {
            if let Some(Request { ask, answer, .. }) = request.take().filter(Request::claim) {
                if matches!(ask, Ask::Leave) {
                    self.halt().await;
                    return Ok(());
                }
                let recalled = self.recall(&ask).await;
                let applied = if recalled.is_ok() { self.apply(ask).await } else { Ok(None) };
                let committed = if recalled.is_ok() { self.commit().await } else { recalled };
                let agent = self.ledger.standing().show(self.id, &self.label);
                let outcome = committed.clone().map_err(unavailable).and(applied);
                answer.send(outcome.map(|message| Answer { agent, message })).ok();
                committed?;
            }
            self.match_worker_to_work().await;
            let idle = self.worker.is_none();
            tokio::select! {
                () = self.shared.closing.cancelled() => {
                    let running = self.halt().await;
                    self.ledger.suspend(running);
                    return self.commit().await;
                }
                next = mailbox.recv() => request = next,
                Some(report) = OptionFuture::from(self.worker.as_mut().map(|worker| worker.reports.recv())) => {
                    self.hear(report).await?;
                }
                Some(()) = OptionFuture::from(self.text_due.map(sleep_until)) => self.commit().await?,
                () = sleep(LINGER), if idle => return Ok(()),
            }
        }
    }

    async fn match_worker_to_work(&mut self) {
        if !self.ledger.has_work() {
            self.halt().await;
        } else if self.worker.is_none() {
            let (agent, steered) = ((self.id, self.account), self.steered.subscribe());
            self.worker = Some(Worker::start(self.shared.clone(), agent, self.ledger.standing(), steered));
        } else if let Some(worker) = &self.worker {
            self.ledger.hand_over().into_iter().for_each(|order| drop(worker.orders.send(order)));
        }
    }

    async fn halt(&mut self) -> RunningCall {
        match self.worker.take() {
            Some(worker) => worker.halt(&self.shared, self.id).await,
            None => RunningCall::NeverStarted,
        }
    }

    async fn hear(&mut self, report: Option<Report>) -> Result<(), Error> {
        match report {
            Some(Report::Record { record, kept }) => {
                if let Some(delta) = self.ledger.record(&record) {
                    let revision = self.committed.revision;
                    self.shared.feeds.announce(self.id, || News::Delta { revision, delta });
                    self.text_due.get_or_insert_with(|| Instant::now() + TEXT_COMMIT_DELAY);
                } else {
                    self.commit().await?;
                }
                self.listeners.recorded(&record);
                self.worker.take_if(|_| matches!(record, Record::Guest(Deed::Ended { .. })));
                kept.map(|kept| kept.send(()));
                return Ok(());
            }
            Some(Report::Step { life, quiet, entries }) => {
                let taken = self.ledger.next_step(life, quiet);
                self.commit().await?;
                self.worker.take_if(|_| taken.is_none());
                entries.send(taken).ok();
                return Ok(());
            }
            Some(Report::Ready) => self.ledger.advance(Phase::Ready),
            Some(Report::Failed { failure, files_gone }) => {
                self.ledger.fail(failure, RunningCall::NeverStarted, files_gone)
            }
            None => {
                let failure = FailureReason::Other.because("the agent's loop crashed: the server's log has the cause");
                self.ledger.fail(failure, RunningCall::Unknown, false);
            }
        }
        self.worker = None;
        self.commit().await
    }

    async fn commit(&mut self) -> Result<(), Error> {
        self.text_due = None;
        let reshaped = self.ledger.is_reshaped();
        if let Some(commit) = self.ledger.seal() {
            let (cursor, changed): (_, Vec<_>) =
                (commit.cursor, commit.rows.iter().map(|row| (row.sequence, row.revision)).collect());
            self.shared.store.commit(self.id, commit).await?;
            let before = std::mem::replace(&mut self.committed, cursor);
            self.shared.feeds.announce(self.id, || {
                let rows = changed.iter().filter(|_| reshaped).map(|&(sequence, revision)| {
                    (Cursor { sequence: sequence.max(before.sequence), revision }, self.ledger.row(sequence).clone())
                });
                News::Commit { cursor, rows: rows.collect(), agent: self.ledger.standing().show(self.id, &self.label) }
            });
            changed.iter().for_each(|(sequence, _)| self.listeners.changed(self.ledger.row(*sequence)));
            self.listeners.stands(self.ledger.standing());
        }
        self.ledger.tidy();
        let since = self.ledger.is_steered().then(|| self.steered.borrow().unwrap_or_else(Instant::now));
        self.steered.send_if_modified(|known| std::mem::replace(known, since) != since);
        Ok(())
    }
}
