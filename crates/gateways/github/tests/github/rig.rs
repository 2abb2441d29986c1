//! The stand-in, a gateway in front of it, and a folder in which git uses that.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use axum::Router;
use axum::extract::Request;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::process::Command;
use towline_github::{Error, GitHub, Origin, PushLog, Site, Tip};
use towline_testkit::GitHub as StandIn;

pub const SHOP: &str = "acme/shop";
pub const BRANCH: &str = "towline/1234abcd";
pub const TOKEN: &str = "ghp_personal";

/// Empty, it is that of an agent which is older than the log.
#[derive(Default)]
pub struct Pushes(pub Mutex<HashMap<String, Option<String>>>);

#[async_trait]
impl PushLog for Pushes {
    async fn find(&self, tip: &str) -> Result<Tip, Error> {
        let tips = self.0.lock().unwrap();
        Ok(match tips.get(tip) {
            Some(protected) => Tip::Own { protected: protected.clone() },
            None if tips.is_empty() => Tip::Unrecorded { committer: "Agent <test@example.com>" },
            None => Tip::Foreign,
        })
    }

    async fn record(&self, tip: &str, protected: Option<&str>) {
        self.0.lock().unwrap().insert(tip.into(), protected.map(String::from));
    }
}

pub struct Rig {
    pub pushes: Arc<Pushes>,
    pub stand_in: StandIn,
    pub github: Arc<GitHub>,
    pub site: Site,
    pub folder: TempDir,
    /// The gateway's URL.
    pub origin: String,
    token: Arc<Mutex<Option<String>>>,
}

impl Rig {
    /// The repository is private to [`TOKEN`], which the gateway has.
    pub async fn new() -> Self {
        let stand_in = StandIn::start().await;
        let github = Arc::new(GitHub::default());
        stand_in.require_token(Some(TOKEN));
        let url = format!("http://{}", stand_in.address());
        let site = Site::new(Some(&url), None).unwrap();
        let token = Arc::new(Mutex::new(Some(TOKEN.to_owned())));
        let pushes = Arc::new(Pushes::default());
        let shared = (github.clone(), site.clone(), token.clone(), pushes.clone());
        let gateway = Router::new().fallback(async move |request: Request| {
            let (github, site, token, pushes) = shared;
            let token = token.lock().unwrap().clone();
            let asked = request.uri().to_string();
            let origin =
                Origin { site: &site, repository: SHOP, token: token.as_deref(), branch: BRANCH, pushes: &*pushes };
            github.git(origin, asked.strip_prefix("/origin.git").unwrap(), request).await
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("http://{}/origin.git", listener.local_addr().unwrap());
        tokio::spawn(async { axum::serve(listener, gateway).await });
        Self { pushes, stand_in, github, site, folder: tempfile::tempdir().unwrap(), origin, token }
    }

    /// With a clone on [`BRANCH`], one commit ahead of `main`.
    pub async fn with_work() -> Self {
        let rig = Self::new().await;
        rig.sh("git clone -q $ORIGIN . && git checkout -qb $BRANCH && echo done > WORK && save work").await.unwrap();
        rig
    }

    pub fn use_token(&self, token: Option<&str>) {
        *self.token.lock().unwrap() = token.map(String::from);
    }

    /// All that `script` prints, by whether it succeeds. It may call `save MESSAGE` to commit everything.
    pub async fn sh(&self, script: &str) -> Result<String, String> {
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("exec 2>&1; save() {{ git add -A; git commit -qm $1; }}; {script}")]).env_clear();
        shell.env("PATH", std::env::var_os("PATH").unwrap()).env("ORIGIN", &self.origin).env("BRANCH", BRANCH);
        shell.envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_TERMINAL_PROMPT", "0"), ("EMAIL", "test@example.com")]);
        shell.envs([("GIT_AUTHOR_NAME", "Test"), ("GIT_COMMITTER_NAME", "Agent")]).current_dir(self.folder.path());
        let output = shell.output().await.unwrap();
        let words = String::from_utf8_lossy(&output.stdout).trim().to_owned();
        if output.status.success() { Ok(words) } else { Err(words) }
    }

    pub async fn assert_fails(&self, script: &str, expected: &str) {
        let words = self.sh(script).await.unwrap_err();
        assert!(words.contains(expected), "{script}: {words}");
    }
}
