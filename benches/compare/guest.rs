//! Codex in a sandbox against Codex by itself, and what the model gateway adds to a token.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use serde_json::json;
use tokio::process::Command;
use towline_client::wire::api::Start;
use towline_client::wire::channel::{Exec, ExecOutput};
use towline_client::wire::endpoint::{Attach, Harness};
use towline_testkit::ScriptedModel;

use crate::codex::{CODEX, Codex};
use crate::lab::{self, CURL, Lab, NODE, Need};
use crate::latency::{TOKEN_PAUSE, TOKEN_ROUNDS, script_tokens};
use crate::sampling::{Rounds, median};
use crate::table::{Line, Target};
use crate::towline::Towline;
use crate::walk::Walk;

const ADAPTER: Need = Need::Installed("node_modules/.bin/codex-acp");
pub const NEEDS: &[Need] = &[CODEX, ADAPTER, NODE, CURL];

const ROUNDS: Rounds = Rounds { warm: 2, kept: 15 };
const STRIDE: usize = 3;

/// Asks the model, and prints the clock's time at each token.
const LISTEN: &str = r#"set -o pipefail
curl --disable --silent --show-error --fail --no-buffer --noproxy '*' "$OPENAI_BASE_URL/chat/completions" \
  --json '{"model": "m", "stream": true, "messages": [{"role": "user", "content": "Begin."}]}' |
  { while read -r line; do [[ $line != *'"token'[0-9]* ]] || times+=($EPOCHREALTIME); done; echo ${times[*]}; }"#;

pub async fn codex(lab: &Lab) -> Result<Vec<Line>> {
    let walk = || Walk::of(ROUNDS.total(), STRIDE, crate::codex::call_true);
    let mut our_walk = walk().await;
    let mut their_walk = walk().await;
    let folder = |need| anyhow::Ok(lab.locate(need)?.with_file_name("").display().to_string());
    let path = format!("{}:{}:/usr/bin:/bin", folder(&ADAPTER)?, folder(&NODE)?);
    let towline = Towline::start(lab, Some(&our_walk.model), &[("PATH", &path)]).await?;
    let mut start = Start::new("Begin.");
    (start.harness, start.agent) = (Some(Harness::Acp), Some(json!({"preset": "codex"})));
    start.model = Some("openai/m".into());
    // The adapter comes with another release of Codex.
    start.env = Some([("CODEX_PATH".into(), lab.locate(&CODEX)?.canonicalize()?.display().to_string())].into());
    let id = towline.client.start(&start).await?.id;
    let home = Codex::home(lab, &their_walk.model).await?;
    let mut codex = Codex::prompted(lab, home.path()).await?;
    tokio::join!(our_walk.begun(), their_walk.begun());
    let round = async || Ok([our_walk.settled_stride().await, their_walk.settled_stride().await]);
    let [ours, theirs] = ROUNDS.medians(round).await?;

    // The turn is still open, so the gateway serves the sandbox.
    let container = towline.client.connect().await?.attach(&Attach::new(id)).await?;
    let inside = async {
        let process = container.exec(&Exec::new(["bash", "-c", LISTEN])).await?;
        let printed = |output| async { Ok(if let ExecOutput::Stdout(it) = output { Some(it.to_vec()) } else { None }) };
        Ok(String::from_utf8(process.output.try_filter_map(printed).try_concat().await?)?)
    };
    let relayed = token_time(&our_walk.model, inside).await?;
    let mut outside = Command::new("bash");
    outside.args(["-c", LISTEN]).envs(our_walk.model.env());
    let direct = token_time(&our_walk.model, lab::output(&mut outside)).await?;

    our_walk.finish();
    their_walk.finish();
    towline.check_commands(id, ROUNDS.total() * STRIDE).await?;
    codex.check_commands(ROUNDS.total() * STRIDE).await?;
    Ok(vec![
        Line::times("a step of Codex under Towline", ours, ("Codex alone", theirs), Target::AtMost(1.2)),
        Line::added("a token through the model gateway", relayed, ("direct", direct), Duration::from_millis(1)),
    ])
}

/// The median time from the model to a listener that prints as [`LISTEN`] does.
async fn token_time(model: &ScriptedModel, listener: impl Future<Output = Result<String>>) -> Result<Duration> {
    let tokens = script_tokens(model);
    let mut said = Vec::new();
    let say = async {
        for (gate, _) in &tokens {
            gate.reached().await;
            tokio::time::sleep(TOKEN_PAUSE).await;
            said.push(SystemTime::UNIX_EPOCH.elapsed()?);
            gate.open();
        }
        Ok(())
    };
    let (printed, ()) = tokio::try_join!(listener, say)?;
    let heard = printed.split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>()?;
    ensure!(heard.len() == said.len(), "{} of {} tokens came", heard.len(), said.len());
    let times = heard.into_iter().zip(said).map(|(heard, said)| Duration::from_secs_f64(heard).checked_sub(said));
    Ok(median(times.skip(TOKEN_ROUNDS.warm).collect::<Option<Vec<_>>>().context("the clock went back")?.into_iter()))
}
