//! Two servers on one PostgreSQL. Those in `takeover` also share an engine, which `tests/lab/run` starts.

mod checkpoints;
mod listing;
mod pinned;
#[allow(dead_code, unused_imports, reason = "the server's own tests use the rest")]
#[path = "../server"]
mod server {
    pub mod rig;
    pub mod workload;
}
mod soak;
mod takeover;

use rustix::process::{Pid, Signal, kill_process};
use towline_testkit::{Engine, Postgres, ScriptedModel, Server, until};

use self::server::rig::{self, MODEL, User};

/// The servers go first, so that they leave while the database is there.
struct Pair {
    servers: [Server; 2],
    model: ScriptedModel,
    postgres: Postgres,
}

impl Pair {
    /// With no engine, each has the embedded runtime.
    async fn on(engine: Option<Engine>) -> Self {
        Self::with(engine, Vec::new()).await
    }

    async fn with(engine: Option<Engine>, more: Vec<(String, String)>) -> Self {
        let postgres = Postgres::start();
        let model = ScriptedModel::start().await;
        let own = [("TOWLINE_DATABASE_URL", &*postgres.url()), ("TOWLINE_LEASE", "3s"), ("TOWLINE_MODEL", MODEL)]
            .map(|(name, value)| (name.to_owned(), value.to_owned()));
        let variables = [&own[..], &more, &model.env(), &engine.map(Engine::variables).unwrap_or_default()].concat();
        let start = || Server::start(env!("CARGO_BIN_EXE_towline"), variables.clone());
        let pair = Self { servers: tokio::join!(start(), start()).into(), model, postgres };
        pair.counts(0, 2).await;
        pair.counts(1, 2).await;
        pair
    }

    fn user(&self, replica: usize) -> User {
        User::new(self.servers[replica].url(), Server::TOKEN)
    }

    fn signal(&self, replica: usize, signal: Signal) {
        kill_process(Pid::from_raw(self.servers[replica].pid() as i32).unwrap(), signal).unwrap();
    }

    /// Waits until that replica knows of this many.
    async fn counts(&self, replica: usize, replicas: usize) {
        let user = self.user(replica);
        let line = format!("towline_replicas {replicas}\n");
        let metrics = async || user.request("GET /metrics").send().await.unwrap().text().await.unwrap();
        until("the replicas to be counted", async || metrics().await.contains(&line).then_some(())).await;
    }
}
