//! One agent from its start to its erasure, and what its user has been told on the way.

use std::time::{Duration, Instant};

use towline_client::wire::api::{
    Agent, AgentId, AttachmentId, Delivery, Edit, Fork, Message, Rewind, RowId, Slug, Start, Status,
};
use towline_client::{Error, Result};

use super::{IDLE_PARK, RETRY_TIME_MAX, Workload};

pub struct Life<'a> {
    pub workload: &'a Workload,
    pub id: AgentId,
    pub sent: Vec<Sent>,
    /// How many messages had been sent at the last stop or rewind. Only those may be missed.
    pub stopped_at: usize,
    /// The same for the last rewind, which alone takes messages out of the conversation.
    pub rewound_at: usize,
    random: fastrand::Rng,
}

pub struct Sent {
    pub row: RowId,
    /// More than one if the answer to an edit was lost.
    pub possible_texts: Vec<String>,
    pub delivery: Delivery,
    pub attachment: Option<(AttachmentId, Vec<u8>)>,
    pub is_withdrawn: bool,
}

/// False if the agent had already taken the message.
fn was_in_time(answer: Result<Agent>) -> bool {
    match answer {
        Ok(_) => true,
        Err(Error::Refused(refusal)) if refusal.error == Slug::MessageSettled => false,
        Err(error) => panic!("{error:?}"),
    }
}

impl<'a> Life<'a> {
    pub async fn begin(workload: &'a Workload, mut random: fastrand::Rng) -> Self {
        let mut start = Start::new("task");
        start.idempotency_key = Some(random.u128(..).to_string());
        let id = workload.must("a start", async |server| server.start(&start).await).await.id;
        workload.count("agents");
        let life = Self { workload, id, sent: Vec::new(), stopped_at: 0, rewound_at: 0, random };
        life.idle(id).await;
        life
    }

    pub async fn live(mut self, messages: usize) {
        let mut forks = Vec::new();
        while self.sent.len() < messages {
            self.send().await;
            match self.random.usize(..3 * messages) {
                0..2 => self.rewind().await,
                2..4 => forks.push(self.fork().await),
                4..7 => self.stop().await,
                7..9 => {
                    self.idle(self.id).await;
                    self.workload.count("absences");
                    tokio::time::sleep(IDLE_PARK + Duration::from_millis(50)).await;
                }
                _ => {}
            }
            match self.random.u8(..100) {
                0..5 => self.edit().await,
                5..10 => self.withdraw().await,
                // The agent gets ahead, so that faults also find it in its tools and between its turns.
                10..14 => self.idle(self.id).await,
                _ => {}
            }
        }
        self.check_messages().await;
        self.check_checkpoints().await;
        self.erase(self.id).await;
        // A fork outlives its parent.
        for fork in forks {
            self.idle(fork).await;
            self.check_files(fork).await;
            self.erase(fork).await;
        }
    }

    /// No fault of a server's may make a turn fail.
    pub async fn idle(&self, id: AgentId) {
        let began = Instant::now();
        loop {
            let wait = Duration::from_secs(60);
            let agent = self.workload.must("a wait", async |server| server.result(id, wait).await).await.agent;
            assert_ne!(agent.status, Status::Failed, "{agent:?}");
            if !agent.status.is_active() {
                return;
            }
            assert!(began.elapsed() < RETRY_TIME_MAX, "it does not finish: {agent:?}");
        }
    }

    async fn send(&mut self) {
        let Self { workload, id, .. } = *self;
        let delivery = if self.random.u8(..8) == 0 { Delivery::Queue } else { Delivery::Steer };
        let text = format!("message {}", self.sent.len());
        let mut message = Message::new(&text, delivery).with_key(&text);
        let mut attachment = None;
        if self.random.u8(..50) == 0 {
            let mut bytes = vec![0; self.random.usize(1..100_000)];
            self.random.fill(&mut bytes);
            // The answer to an upload can be lost too, and its file is then kept for a day.
            let uploaded =
                workload.must("an upload", async |it| it.upload_attachment("data", bytes.clone()).await).await;
            message = message.attach(uploaded.id);
            attachment = Some((uploaded.id, bytes));
            workload.count("attachments");
        }
        let row = workload.must("a send", async |server| server.send(id, &message).await).await.message_id;
        self.sent.push(Sent { row, possible_texts: vec![text], delivery, attachment, is_withdrawn: false });
        workload.count("messages");
        workload.acknowledged.send_modify(|count| *count += 1);
    }

    async fn edit(&mut self) {
        let sent = self.sent.last_mut().unwrap();
        let text = format!("{}, edited", sent.possible_texts[0]);
        let edit = Edit::default().text(&text);
        let (answer, is_repeat) = self.workload.ask(async |server| server.edit(self.id, sent.row, &edit).await).await;
        if was_in_time(answer) {
            sent.possible_texts = vec![text];
            self.workload.count("edits");
        } else if is_repeat {
            sent.possible_texts.push(text);
        }
    }

    async fn withdraw(&mut self) {
        let sent = self.sent.last_mut().unwrap();
        if was_in_time(self.workload.ask(async |server| server.withdraw(self.id, sent.row).await).await.0) {
            sent.is_withdrawn = true;
            self.workload.count("withdrawals");
        }
    }

    async fn stop(&mut self) {
        self.stopped_at = self.sent.len();
        self.workload.must("a stop", async |server| server.stop(self.id).await).await;
        self.workload.count("stops");
        if self.random.bool() {
            self.workload.must("a resume", async |server| server.resume(self.id).await).await;
        }
    }

    async fn any_checkpoint(&mut self) -> u64 {
        let all = self.workload.must("a listing", async |server| server.checkpoints(self.id).await).await;
        self.random.choice(all).expect("there is checkpoint 0").number
    }

    async fn rewind(&mut self) {
        let rewind = Rewind::to(self.any_checkpoint().await);
        self.stopped_at = self.sent.len();
        self.rewound_at = self.sent.len();
        self.workload.must("a rewind", async |server| server.rewind(self.id, &rewind).await).await;
        self.workload.count("rewinds");
    }

    async fn fork(&mut self) -> AgentId {
        let key = self.random.u128(..).to_string();
        let fork = Fork::default().at(self.any_checkpoint().await).task("go on").with_key(key);
        self.workload.count("forks");
        self.workload.must("a fork", async |server| server.fork(self.id, &fork).await).await.id
    }

    async fn erase(&self, id: AgentId) {
        match self.workload.ask(async |server| server.erase(id).await).await {
            (Ok(()), _) => {}
            (Err(Error::Refused(refusal)), true) if refusal.error == Slug::NotFound => {}
            (Err(error), _) => panic!("{error:?}"),
        }
    }
}
