//! Whether a long transcript slows the console down, in Chromium.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::{SinkExt, StreamExt};
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::process::Child;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async};
use towline_client::wire::api::{AgentId, Delivery, Message};
use towline_testkit::{Gate, Reply, ScriptedModel, until};

use crate::lab::{Lab, Need, peer};
use crate::sampling::{Rounds, settle};
use crate::table::{Line, Target};
use crate::towline::{Towline, http};

pub const CHROMIUM: Need = Need::Program { name: "chromium", package: "chromium" };

const FLAGS: &str = "--headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-sync \
--disable-background-networking --disable-component-update --window-size=1360,860 --remote-debugging-port=0";

const LONG_ROWS: usize = 5_000;
const SHORT_ROWS: usize = 100;
const QUEUED_AT_ONCE: usize = 50;

const OPEN_ROUNDS: Rounds = Rounds { warm: 3, kept: 21 };
const TOKEN_ROUNDS: Rounds = Rounds { warm: 20, kept: 101 };

const ANSWER: &str = "The **slice** ends at `size`:\n\n```ts\nconst page = all.slice(0, 20);\n```\n\n- one\n- two";

pub async fn long_transcript(lab: &Lab) -> Result<Vec<Line>> {
    let model = ScriptedModel::start().await;
    model.forget_requests();
    let towline = Towline::start(lab, Some(&model), &[]).await?;
    let mut long = Page::new(lab, &towline, agent_with(&towline, &model, LONG_ROWS).await?).await?;
    let mut short = Page::new(lab, &towline, agent_with(&towline, &model, SHORT_ROWS).await?).await?;
    let open = OPEN_ROUNDS.medians(async || Ok([long.time_open().await?, short.time_open().await?])).await?;

    for (page, rows) in [(&mut long, LONG_ROWS), (&mut short, SHORT_ROWS)] {
        page.read_all(rows).await?;
        page.gates = (0..=TOKEN_ROUNDS.total()).map(|_| Gate::new()).collect();
        let tokens = page.gates.iter().enumerate();
        model.script(tokens.fold(Reply::new(), |reply, (number, gate)| reply.text(format!(" w{number}")).pause(gate)));
        towline.client.send(page.id, &Message::new("Go on.", Delivery::Queue)).await?;
        page.until_it_ends_in("w0").await?;
    }
    let token = TOKEN_ROUNDS.medians(async || Ok([long.time_token().await?, short.time_token().await?])).await?;
    let line = |what: &str, [long, short]: [Duration; 2], most| {
        Line::times(&format!("{what}, at 5,000 rows"), long, ("at 100", short), Target::AtMost(most))
    };
    Ok(vec![line("the console opens an agent", open, 2.0), line("a token in the console", token, 1.25)])
}

/// Questions and answers by turns.
async fn agent_with(towline: &Towline, model: &ScriptedModel, rows: usize) -> Result<AgentId> {
    (0..rows / 2).for_each(|_| model.script(Reply::new().text(ANSWER)));
    let id = towline.scripted_agent().await?;
    for turn in 1..rows / 2 {
        towline.client.send(id, &Message::new("And then?", Delivery::Queue)).await?;
        if turn % QUEUED_AT_ONCE == 0 {
            towline.completed(id).await?;
        }
    }
    towline.completed(id).await?;
    Ok(id)
}

/// A browser of its own, signed in, and driven by the DevTools protocol.
struct Page {
    id: AgentId,
    socket: WebSocketStream<MaybeTlsStream<TcpStream>>,
    /// Each holds back the token after its own number.
    gates: Vec<Gate>,
    tokens: usize,
    _process: Child,
    _home: TempDir,
}

impl Page {
    async fn new(lab: &Lab, towline: &Towline, id: AgentId) -> Result<Self> {
        let link: Value = towline.request(Method::POST, "/console/links")?.send().await?.json().await?;
        let link = format!("{}{}", towline.server.url(), link["path"].as_str().context("no sign-in link")?);
        let home = lab.scratch()?;
        let mut chromium = peer(&lab.locate(&CHROMIUM)?, home.path());
        chromium.args(FLAGS.split(' ')).arg(format!("--user-data-dir={}", home.path().display())).arg(link);
        let process = chromium.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let address = until("Chromium to sign in", async || {
            let posted = std::fs::read_to_string(home.path().join("DevToolsActivePort")).ok()?;
            let list = format!("http://127.0.0.1:{}/json/list", posted.lines().next()?);
            let pages: Vec<Value> = http().ok()?.get(list).send().await.ok()?.json().await.ok()?;
            let page = pages.iter().find(|page| page["url"].as_str().is_some_and(|url| url.ends_with("/#/")))?;
            page["webSocketDebuggerUrl"].as_str().map(str::to_owned)
        });
        let socket = connect_async(address.await).await?.0;
        let mut page = Self { id, socket, gates: Vec::new(), tokens: 0, _process: process, _home: home };
        page.call("Performance.enable", json!({"timeDomain": "threadTicks"})).await?;
        Ok(page)
    }

    async fn call(&mut self, method: &str, params: Value) -> Result<Value> {
        self.socket.send(json!({"id": 1, "method": method, "params": params}).to_string().into()).await?;
        loop {
            let mut answer: Value = serde_json::from_str(self.socket.next().await.context("it left")??.to_text()?)?;
            if answer["id"] == 1 {
                ensure!(answer["error"].is_null() && answer["result"]["exceptionDetails"].is_null(), "{answer}");
                return Ok(answer["result"].take());
            }
        }
    }

    /// `until` waits for the document to change so that a test holds, then for that to be painted.
    async fn run(&mut self, script: &str) -> Result<Value> {
        let expression = format!(
            "(async () => {{
                const $ = (selector) => document.querySelector(selector);
                const until = async (holds) => {{
                    const all = {{subtree: true, childList: true, attributes: true}};
                    const watch = (go) => new MutationObserver((_, it) => go(it.disconnect())).observe(document, all);
                    while (!holds()) await new Promise(watch);
                    await new Promise((painted) => requestAnimationFrame(() => setTimeout(painted)));
                }};
                {script}
            }})()"
        );
        let mut answer = self.call("Runtime.evaluate", json!({"expression": expression, "awaitPromise": true})).await?;
        Ok(answer["result"]["value"].take())
    }

    async fn time_open(&mut self) -> Result<Duration> {
        self.run("location.hash = '#/new'; await until(() => $('.start'))").await?;
        settle().await;
        let script = format!(
            "const began = performance.now();
            location.hash = '#/agents/{}';
            await until(() => $('.rows > .assistant:last-child:not([hidden]) .keyword'));
            return performance.now() - began",
            self.id
        );
        Ok(Duration::from_secs_f64(self.run(&script).await?.as_f64().context("no time")? / 1000.0))
    }

    /// Scrolls to the start and back, so that the page holds every row.
    async fn read_all(&mut self, rows: usize) -> Result<()> {
        let script = "for (; !$('.earlier').hidden; await until(() => true)) $('.scroller').scrollTo(0, 0);
            $('.latest').click();
            return $('.rows').childElementCount";
        let shown = self.run(script).await?;
        ensure!(shown == rows, "the page shows {shown} rows, not {rows}");
        Ok(())
    }

    async fn until_it_ends_in(&mut self, word: &str) -> Result<()> {
        self.run(&format!("await until(() => $('.rows').lastChild.textContent.trim().endsWith('{word}'))"))
            .await
            .map(drop)
    }

    /// The processor time of the page's main thread.
    async fn busy(&mut self) -> Result<Duration> {
        let answer = self.call("Performance.getMetrics", json!({})).await?;
        let tasks = answer["metrics"].as_array().and_then(|all| all.iter().find(|it| it["name"] == "TaskDuration"));
        Ok(Duration::from_secs_f64(tasks.and_then(|it| it["value"].as_f64()).context("no TaskDuration")?))
    }

    async fn time_token(&mut self) -> Result<Duration> {
        let before = self.busy().await?;
        self.gates[self.tokens].open();
        self.tokens += 1;
        self.until_it_ends_in(&format!("w{}", self.tokens)).await?;
        Ok(self.busy().await? - before)
    }
}
