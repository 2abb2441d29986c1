//! What the soaks put on the servers while they break them: seeded users, each of whom works with one agent after another.

mod check;
mod life;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::sync::watch;
use towline_client::{Client, Result};
use towline_testkit::{Reply, ScriptedModel};

use self::life::Life;

const USERS: usize = 4;
const MESSAGES_IN_LIFE: usize = 100;

/// A user who is away for a little longer finds the agent parked.
pub const IDLE_PARK: Duration = Duration::from_millis(250);

const RETRY_PAUSE: Duration = Duration::from_millis(20);
const RETRY_TIME_MAX: Duration = Duration::from_secs(180);

/// Begins an agent's last message. The model keeps all that it has from the user at that moment.
const CLOSING: &str = "that is all from ";

pub fn size(variable: &str, default: usize) -> usize {
    std::env::var(variable).map_or(default, |size| size.parse().expect(variable))
}

pub struct Workload {
    /// Requests go to each in turn, as from a load balancer.
    pub servers: RefCell<Vec<Client>>,
    requests: Cell<usize>,
    acknowledged: watch::Sender<usize>,
    /// By closing message.
    heard: Arc<Mutex<HashMap<String, String>>>,
    done: RefCell<BTreeMap<&'static str, usize>>,
}

impl Workload {
    /// The model's calls each add their own number to the file `ran`, and a few also write a file of several chunks.
    pub fn new(model: &ScriptedModel, servers: Vec<Client>) -> Self {
        let heard = Arc::<Mutex<HashMap<_, _>>>::default();
        let closings = heard.clone();
        let calls = AtomicUsize::new(0);
        model.forget_requests();
        model.otherwise(move |request| {
            if let Some(closing) = request.last_user_text().lines().find(|line| line.starts_with(CLOSING)) {
                closings.lock().unwrap().insert(closing.into(), request.user_text());
            }
            let call = calls.fetch_add(1, Ordering::Relaxed);
            match call % 150 {
                0 => Reply::new().bash(format!("echo {call} >> ran; seq {call} {} > new; mv new large", call + 60_000)),
                _ if call.is_multiple_of(3) => Reply::new().text("Running").bash(format!("echo {call} >> ran")),
                _ => Reply::new().text("Done"),
            }
        });
        let acknowledged = watch::Sender::new(0);
        Self { servers: servers.into(), requests: 0.into(), acknowledged, heard, done: RefCell::default() }
    }

    /// Returns when that many messages have been acknowledged, and every agent has been checked and erased.
    pub async fn run(&self, messages: usize) {
        let unsent = Cell::new(messages);
        let share = messages.div_ceil(USERS).min(MESSAGES_IN_LIFE);
        let user = async |seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            while let count @ 1.. = share.min(unsent.get()) {
                unsent.set(unsent.get() - count);
                Life::begin(self, random.fork()).await.live(count).await;
            }
        };
        join_all((0..USERS as u64).map(user)).await;
        println!("{:?}", self.done.borrow());
    }

    pub async fn has_acknowledged(&self, messages: usize) {
        self.acknowledged.subscribe().wait_for(|count| *count >= messages).await.unwrap();
    }

    pub fn count(&self, what: &'static str) {
        *self.done.borrow_mut().entry(what).or_default() += 1;
    }

    /// Repeats a request until a server answers it. Also says whether an earlier try may have taken effect.
    async fn ask<T>(&self, request: impl AsyncFn(&Client) -> Result<T>) -> (Result<T>, bool) {
        let began = Instant::now();
        let mut is_repeat = false;
        loop {
            let number = self.requests.replace(self.requests.get() + 1);
            let server = self.servers.borrow().iter().cycle().nth(number % 2).unwrap().clone();
            match request(&server).await {
                Err(error) if error.is_transient() => assert!(began.elapsed() < RETRY_TIME_MAX, "{error}"),
                answer => return (answer, is_repeat),
            }
            is_repeat = true;
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// For a request that no server may refuse.
    async fn must<T>(&self, what: &str, request: impl AsyncFn(&Client) -> Result<T>) -> T {
        self.ask(request).await.0.unwrap_or_else(|error| panic!("{what} was refused: {error:?}"))
    }
}
