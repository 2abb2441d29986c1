//! The one task that changes an agent: it lets the ledger decide, commits, and only then announces and acts.
//!
//! An actor exists only while its agent has work or has lately had a request, so a parked agent holds no memory.

mod capture;
mod first_start;
mod listing;
mod mailbox;
mod model;
mod report;
mod requests;
mod restore;
mod rewind;
mod sync;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use towline_cluster::Cluster;
use towline_harness::{EndedJob, GuestEvent, Record};
use towline_refusal::unavailable;
use towline_store::{Error, Store, now_millis};
use towline_wire::api::{AccountId, Agent, AgentId, Cursor, FailureReason, Refusal, RowId, Status};
use towline_workspaces::Recovery;

use self::capture::Capturing;
use self::mailbox::{Answer, Mailbox, Request};
pub(crate) use self::mailbox::{Ask, Mailboxes, Syncing};
use self::report::{Next, Report};
use self::worker::Worker;
use crate::account_feed::AccountFeeds;
use crate::agent_spec::workspace_of;
use crate::feed::{Feeds, News};
use crate::launcher::{Launcher, Workspaces};
use crate::ledger::{AgentSummary, Capture, Ending, Ledger, Phase, RunningCall};
use crate::listeners::Listeners;
use crate::metrics;
use crate::notifier::Notifier;
use crate::search::SearchIndex;

/// How long streamed text may stay uncommitted.
const TEXT_COMMIT_DELAY: Duration = Duration::from_millis(150);

/// How long a step's last result waits for the next step, which is usually there at once.
const RESULT_COMMIT_DELAY: Duration = Duration::from_millis(5);

/// How long an actor with nothing to do stays for the next request.
const LINGER: Duration = Duration::from_secs(2);

/// How long an actor whose store has failed waits before it tries again unasked.
const STORE_RETRY_WAIT: Duration = Duration::from_secs(2);

/// Starts actors, and has what each of them works with.
pub(crate) struct Actors {
    pub mailboxes: Mailboxes,
    /// What must finish before the store closes.
    pub tasks: TaskTracker,
    pub closing: CancellationToken,
    pub account_feeds: Arc<AccountFeeds>,
    pub notifier: Arc<Notifier>,
    pub search_index: Arc<SearchIndex>,
    store: Store,
    feeds: Arc<Feeds>,
    cluster: Arc<Cluster>,
    launcher: Arc<Launcher>,
    workspaces: Arc<Workspaces>,
    /// Names the agents from which the other attempts of a start are to be forked.
    attempts_due: mpsc::UnboundedSender<(AgentId, AccountId)>,
}

impl Actors {
    pub fn new(
        launcher: Arc<Launcher>,
        feeds: Arc<Feeds>,
        notifier: Arc<Notifier>,
        attempts_due: mpsc::UnboundedSender<(AgentId, AccountId)>,
    ) -> Arc<Self> {
        Arc::new(Self {
            mailboxes: Mailboxes::default(),
            tasks: TaskTracker::new(),
            closing: CancellationToken::new(),
            account_feeds: AccountFeeds::new(launcher.store.clone(), launcher.cluster.clone()).into(),
            notifier,
            search_index: SearchIndex::new(launcher.store.clone()),
            store: launcher.store.clone(),
            feeds,
            cluster: launcher.cluster.clone(),
            workspaces: launcher.workspaces.clone(),
            launcher,
            attempts_due,
        })
    }

    /// Shows each background job's result in its agent's transcript.
    pub async fn show_ended_jobs(self: Arc<Self>, mut ended: mpsc::UnboundedReceiver<(AgentId, EndedJob)>) {
        while let Some(Some((id, job))) = self.closing.run_until_cancelled(ended.recv()).await {
            drop(self.ask(id, Ask::JobEnded(job)));
        }
    }

    /// Runs `work` to its end, even if the request that asked for it goes away.
    pub async fn run_to_end<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Refusal>> + Send + 'static,
    ) -> Result<T, Refusal> {
        self.tasks.spawn(work).await.unwrap_or_else(|panic| Err(unavailable(panic)))
    }
}

struct Actor {
    actors: Arc<Actors>,
    id: AgentId,
    account: AccountId,
    summary: AgentSummary,
    ledger: Ledger,
    committed: Cursor,
    /// The agent as of the last commit.
    shown: Agent,
    /// Cancelled when this replica has lost its lease.
    term: CancellationToken,
    worker: Option<Worker>,
    listeners: Listeners,
    steered: watch::Sender<Option<Instant>>,
    text_due: Option<Instant>,
    capturing: Option<Capturing>,
    /// The worker's last report, which waits for a capture. No later one is read meanwhile.
    held: Option<Report>,
    /// The files after the turn's last step, for the checkpoint that its end is about to begin.
    turn_end: Option<Capture>,
    is_thinning_due: bool,
    thinning: Option<JoinHandle<Option<()>>>,
    has_asked_for_attempts: bool,
    /// Recovery gives an agent from release 0.1.0 its first checkpoint, which starts its sandbox. To be renamed or
    /// archived it needs neither.
    is_recovery_put_off: bool,
}

/// A failure of the store is handled as a crash of this one agent: all is dropped, and restored from what was committed.
async fn run(actors: Arc<Actors>, id: AgentId, mut mailbox: Mailbox) {
    let mut first = mailbox.recv().await;
    let mut has_failed = false;
    while !actors.closing.is_cancelled() {
        let served = match Actor::restore(&actors, id, has_failed, first.as_ref().map(|request| &request.ask)).await {
            Ok(Ok(mut actor)) => {
                let served = actor.serve(first.take(), &mut mailbox).await;
                actor.halt().await;
                actors.search_index.catch_up_soon(actor.account);
                served.map(|()| None)
            }
            Err(error @ (Error::Unreadable(_) | Error::Damaged(_))) => {
                Actor::give_up_on(&actors, id, error).await.map(Some)
            }
            restored => restored.map(Result::err),
        };
        has_failed = served.is_err();
        let refusal = served.unwrap_or_else(|error| Some(error.into()));
        if let Some((unserved, refusal)) = first.take().zip(refusal) {
            unserved.answer.send(Err(refusal)).ok();
        }
        if has_failed {
            actors.feeds.announce(id, || News::Stale);
        } else if actors.mailboxes.give_up(id, &mailbox) {
            return;
        }
        first = tokio::select! {
            request = mailbox.recv() => request,
            () = sleep(STORE_RETRY_WAIT) => None,
            () = actors.closing.cancelled() => None,
        };
    }
}

impl Actor {
    /// Returns when there is nothing left to do, or the server is closing.
    async fn serve(&mut self, mut request: Option<Request>, mailbox: &mut Mailbox) -> Result<(), Error> {
        let mut was_starting = None;
        loop {
            if let Some(Request { ask, answer, .. }) = request.take().filter(Request::claim) {
                if matches!(ask, Ask::Leave) {
                    self.halt().await;
                    answer.send(Err(towline_refusal::no_such_agent())).ok();
                    return Ok(());
                }
                let (applied, committed) = match self.carry_out(ask).await {
                    Ok(applied) => (applied, self.commit().await),
                    Err(error) => (Ok(None), Err(error)),
                };
                let next_checkpoint = self.ledger.state().checkpoints.next;
                let agent = self.ledger.state().show(self.id, &self.summary);
                let outcome = committed.clone().map_err(Refusal::from).and(applied);
                let cursor = self.ledger.cursor();
                answer.send(outcome.map(|message| Answer { agent, message, next_checkpoint, cursor })).ok();
                committed?;
            }
            let draining = self.actors.cluster.draining.clone();
            if draining.is_cancelled() && !self.ledger.has_open_call() {
                self.halt().await;
                self.capturing = None;
                self.commit().await?;
                self.actors.workspaces.end(workspace_of(self.id)).await;
                return self.actors.cluster.release(self.id).await;
            }
            let is_starting = self.ledger.state().status == Status::Starting;
            if was_starting.replace(is_starting) != Some(is_starting) {
                self.actors.mailboxes.note_start(self.account, self.ledger.state().show(self.id, &self.summary));
            }
            self.match_worker_to_work().await;
            self.start_capture(capture::Counting::Due);
            let idle = self.worker.is_none() && self.capturing.is_none();
            let reports = self.worker.as_mut().filter(|_| self.held.is_none()).map(|worker| worker.reports.recv());
            let is_draining = draining.is_cancelled();
            tokio::select! {
                () = self.actors.closing.cancelled() => {
                    let running = self.halt().await;
                    self.ledger.suspend(running);
                    return self.commit().await;
                }
                () = self.term.cancelled() => return Err(Error::Fenced),
                () = draining.cancelled(), if !is_draining => {}
                next = mailbox.recv() => request = next,
                Some(report) = OptionFuture::from(reports) => self.receive(report).await?,
                outcome = Self::captured(&mut self.capturing) => self.finish_capture(outcome).await?,
                Some(()) = OptionFuture::from(self.text_due.map(sleep_until)) => self.commit().await?,
                () = sleep(LINGER), if idle => return Ok(()),
            }
        }
    }

    async fn match_worker_to_work(&mut self) {
        if !self.ledger.has_work() {
            self.halt().await;
        } else if self.worker.is_none() {
            let steered = self.steered.subscribe();
            self.worker = Some(Worker::start(self.actors.clone(), self.id, self.account, self.ledger.state(), steered));
        } else if let Some(worker) = &self.worker {
            self.ledger.hand_over().into_iter().for_each(|command| drop(worker.commands.send(command)));
        }
    }

    async fn halt(&mut self) -> RunningCall {
        self.held = None;
        match self.worker.take() {
            Some(worker) => worker.halt(&self.actors.workspaces, self.id).await,
            None => RunningCall::NeverStarted,
        }
    }

    /// The outer error is the store's.
    async fn carry_out(&mut self, ask: Ask) -> Result<Result<Option<RowId>, Refusal>, Error> {
        if !matches!(ask, Ask::Change(..)) && std::mem::take(&mut self.is_recovery_put_off) {
            self.ledger.recover();
        }
        match ask {
            Ask::Rewind(rewind) => return Ok(self.rewind(rewind).await?.map(|()| None)),
            Ask::Sync(syncing) => return Ok(self.sync(*syncing).await?.map(|()| None)),
            Ask::Change(change, config) => return Ok(self.change(change, config.map(|it| *it)).await?.map(|()| None)),
            Ask::Delivered => {
                // Whoever applies or pushes work has looked at it.
                self.ledger.mark_seen(u64::MAX);
                self.recount().await?;
            }
            Ask::Recount => self.recount().await?,
            // A fork copies what the store has.
            Ask::Fork { .. } => self.commit().await?,
            _ => self.recall(&ask).await?,
        }
        Ok(self.apply(ask).await)
    }

    async fn receive(&mut self, report: Option<Report>) -> Result<(), Error> {
        if report.as_ref().is_some_and(|report| self.must_wait(report)) {
            self.held = report;
            return Ok(());
        }
        self.handle_report(report).await
    }

    /// A step's last result shares a commit with the start of the next step, before which nothing is done or shown.
    fn can_wait_for_next_step(&self, record: &Record) -> bool {
        matches!(record, Record::Result { .. }) && !self.ledger.has_open_call() && !self.listeners.has_loop()
    }

    async fn handle_report(&mut self, report: Option<Report>) -> Result<(), Error> {
        match report {
            Some(Report::Record { record, kept }) => {
                if let Some(delta) = self.ledger.record(&record) {
                    let revision = self.committed.revision;
                    self.actors.feeds.announce(self.id, || News::Delta { revision, delta });
                    self.text_due.get_or_insert_with(|| Instant::now() + TEXT_COMMIT_DELAY);
                } else if self.can_wait_for_next_step(&record) {
                    self.text_due = Some(Instant::now() + RESULT_COMMIT_DELAY);
                } else {
                    self.commit().await?;
                }
                self.listeners.recorded(&record);
                self.worker.take_if(|_| matches!(record, Record::Guest(GuestEvent::Ended { .. })));
                kept.map(|kept| kept.send(()));
                return Ok(());
            }
            Some(Report::Step { next, is_checked: false, .. })
                if self.ledger.is_turn_over() && !self.ledger.has_asked() =>
            {
                next.send(Next::Check).ok();
                return Ok(());
            }
            Some(Report::Step { instance, recovery, quiet, briefing, effort_remark, next, .. }) => {
                let state = self.ledger.state();
                if let Some(Recovery { at, found }) =
                    recovery.filter(|recovery| state.recovered_at != Some(recovery.at))
                {
                    let counted =
                        capture::count(&self.actors.launcher, self.id, 0, state.checkpoints.counted_to, found).await;
                    self.ledger.note_recovery(at, counted.unwrap_or_default());
                }
                let taken = self.ledger.next_step(instance, quiet, briefing);
                self.ledger.remark_on_effort(effort_remark);
                self.commit().await?;
                self.worker.take_if(|_| taken.is_none());
                next.send(taken.map_or(Next::TurnOver, Next::Call)).ok();
                return Ok(());
            }
            Some(Report::Barrier(passed)) => {
                self.commit().await?;
                passed.send(()).ok();
                return Ok(());
            }
            Some(Report::Checked { command, failure, kept }) => {
                self.ledger.checked(&command, failure);
                self.commit().await?;
                if self.ledger.state().turn.is_some() {
                    kept.send(()).ok();
                } else {
                    self.halt().await;
                }
                return Ok(());
            }
            Some(Report::Check(check)) => {
                self.summary.check = Some(check);
                return self.save_summary().await;
            }
            Some(Report::Output(text)) => {
                self.ledger.show_setup(text);
                return self.commit().await;
            }
            Some(Report::Ready(briefing)) => {
                self.ledger.brief(briefing);
                self.ledger.advance(Phase::Ready);
            }
            Some(Report::StartFailed { failure, reached }) => {
                self.ledger.advance(reached);
                self.ledger.fail(failure, RunningCall::NeverStarted, false);
            }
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

    fn count_ending(&self, ending: &Ending) {
        let status = ending.status.to_string();
        let reason = ending.failure.as_ref().map(|failure| failure.reason.to_string());
        tracing::debug!(agent = %self.id, account = %self.account, status, reason, "a turn has ended");
        metrics::TURNS.with_label_values(&[&status]).inc();
        self.actors.notifier.wake();
    }

    async fn commit(&mut self) -> Result<(), Error> {
        self.commit_with(true).await
    }

    /// Unless the ledger `has_whole_rows`, readers are sent to the store for them.
    async fn commit_with(&mut self, has_whole_rows: bool) -> Result<(), Error> {
        if let Some(capture) = self.turn_end.take() {
            self.ledger.complete_checkpoints(usize::MAX, capture);
        }
        self.text_due = None;
        let endings = self.ledger.stamp(now_millis());
        let reshaped = self.ledger.is_reshaped();
        if let Some(mut commit) = self.ledger.seal() {
            let agent = self.ledger.state().show(self.id, &self.summary);
            let notify = |ending: &Ending| self.actors.notifier.prepare(self.account, &agent, ending.clone());
            commit.notifications = endings.iter().flat_map(notify).collect();
            let cursor = commit.cursor;
            let changed: Vec<_> = commit.rows.iter().map(|row| (row.sequence, row.revision)).collect();
            let began = Instant::now();
            self.actors.store.commit(self.id, commit).await?;
            metrics::COMMIT_SECONDS.observe(began.elapsed().as_secs_f64());
            self.actors.cluster.notify_commit(self.id);
            endings.iter().for_each(|ending| self.count_ending(ending));
            if agent != self.shown {
                self.shown = agent.clone();
                self.actors.account_feeds.announce(self.account, self.id);
            }
            let before = std::mem::replace(&mut self.committed, cursor);
            self.actors.feeds.announce(self.id, || {
                if !has_whole_rows {
                    return News::BareCommit;
                }
                let rows = changed.iter().filter(|_| reshaped).map(|&(sequence, revision)| {
                    (Cursor { sequence: sequence.max(before.sequence), revision }, self.ledger.row(sequence).clone())
                });
                News::Commit { cursor, rows: rows.collect(), agent }
            });
            self.listeners.committed(&self.ledger, changed.iter().map(|(sequence, _)| *sequence));
        }
        self.ledger.tidy();
        self.after_checkpoints();
        let since = self.ledger.is_steered().then(|| self.steered.borrow().unwrap_or_else(Instant::now));
        self.steered.send_if_modified(|known| std::mem::replace(known, since) != since);
        Ok(())
    }
}
