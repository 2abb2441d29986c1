//! How soon the model hears, and is heard, against Codex: a cold start, a steer and a token.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use towline_client::Event;
use towline_client::wire::api::{Cursor, Delivery, Message};
use towline_testkit::{Gate, Reply, ScriptedModel};

use crate::codex::Codex;
use crate::lab::{self, Lab};
use crate::sampling::{Rounds, settle};
use crate::table::{Line, Target};
use crate::towline::Towline;

const COLD_ROUNDS: Rounds = Rounds { warm: 1, kept: 21 };
const STEER_ROUNDS: Rounds = Rounds { warm: 2, kept: 21 };
pub const TOKEN_ROUNDS: Rounds = Rounds { warm: 10, kept: 101 };

/// As between a real model's tokens.
pub const TOKEN_PAUSE: Duration = Duration::from_millis(10);

/// From now until the model's next request, which `cause` brings about and which must hold `text`.
pub async fn time_to_model<T>(
    model: &ScriptedModel,
    text: &str,
    cause: impl Future<Output = Result<T>>,
) -> Result<(Duration, T)> {
    settle().await;
    let number = model.answered();
    let began = Instant::now();
    let value = cause.await?;
    let heard = model.request(number).await;
    ensure!(heard.last_user_text().contains(text), "the model did not hear {text:?}");
    Ok((heard.arrived - began, value))
}

/// Scripts a reply that says one token after each gate.
pub fn script_tokens(model: &ScriptedModel) -> Vec<(Gate, String)> {
    let tokens: Vec<_> = (0..TOKEN_ROUNDS.total()).map(|number| (Gate::new(), format!("token{number} "))).collect();
    model.script(tokens.iter().fold(Reply::new().text("Now: "), |reply, (gate, text)| reply.pause(gate).text(text)));
    tokens
}

pub async fn cold_start(lab: &Lab) -> Result<Vec<Line>> {
    let model = ScriptedModel::start().await;
    let home = Codex::home(lab, &model).await?;
    let mut towline = Towline::start(lab, Some(&model), &[]).await?;
    towline.server.stop();
    let round = async || {
        // With no server running, the command starts one.
        let mut run = towline.command(&["run", "--empty", "--model", "openai/m", "Begin."]);
        let ours = time_to_model(&model, "Begin.", lab::output(&mut run)).await?.0;
        lab::output(&mut towline.command(&["serve", "--stop"])).await?;
        let (theirs, mut codex) = time_to_model(&model, "Begin.", Codex::prompted(lab, home.path())).await?;
        codex.check_commands(0).await?;
        Ok([ours, theirs])
    };
    let [ours, theirs] = COLD_ROUNDS.medians(round).await?;
    Ok(vec![Line::times("process start to the first model request", ours, ("Codex", theirs), Target::OneIn(6))])
}

pub async fn steer(lab: &Lab) -> Result<Vec<Line>> {
    let model = ScriptedModel::start().await;
    let never = Gate::new();
    model.otherwise(move |_| Reply::new().pause(&never));
    let towline = Towline::start(lab, Some(&model), &[]).await?;
    let home = Codex::home(lab, &model).await?;
    let id = time_to_model(&model, "Begin.", towline.scripted_agent()).await?.1;
    let mut codex = time_to_model(&model, "Begin.", Codex::prompted(lab, home.path())).await?.1;
    let round = async || {
        let text = format!("Message {}.", model.answered());
        let send = async { Ok(towline.client.send(id, &Message::new(&text, Delivery::Steer)).await?) };
        Ok([time_to_model(&model, &text, send).await?.0, time_to_model(&model, &text, codex.steer(&text)).await?.0])
    };
    let [ours, theirs] = STEER_ROUNDS.medians(round).await?;
    Ok(vec![Line::times("a steer to the model, its call silent", ours, ("Codex", theirs), Target::OneIn(10))])
}

pub async fn token(lab: &Lab) -> Result<Vec<Line>> {
    let model = ScriptedModel::start().await;
    let towline = Towline::start(lab, Some(&model), &[]).await?;
    let home = Codex::home(lab, &model).await?;
    let our_tokens = script_tokens(&model);
    let id = time_to_model(&model, "Begin.", towline.scripted_agent()).await?.1;
    let mut events = towline.client.events(id, Cursor::default()).await?;
    let their_tokens = script_tokens(&model);
    let mut codex = time_to_model(&model, "Begin.", Codex::prompted(lab, home.path())).await?.1;

    let mut tokens = our_tokens.iter().zip(&their_tokens);
    let say = async |gate: &Gate| {
        tokio::time::sleep(TOKEN_PAUSE).await;
        let began = Instant::now();
        gate.open();
        began
    };
    let round = async || {
        let ((our_gate, text), (their_gate, _)) = tokens.next().context("a token for each round")?;
        let began = say(our_gate).await;
        while !match events.try_next().await?.context("the events ended")? {
            Event::Delta(delta) => delta.text.ends_with(text),
            Event::Row(row) => row.text().ends_with(text),
            _ => false,
        } {}
        let ours = began.elapsed();
        let began = say(their_gate).await;
        Ok([ours, codex.token(text).await? - began])
    };
    let [ours, theirs] = TOKEN_ROUNDS.medians(round).await?;
    Ok(vec![Line::times("a token, from the model to the client", ours, ("Codex", theirs), Target::AtMost(1.0))])
}
