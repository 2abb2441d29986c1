//! A scripted turn that halts before each command, so that each step's checkpoint can be timed.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use towline_client::wire::api::{AgentId, Delivery, Message, Part};
use towline_testkit::{Gate, Reply, until};

use super::project::Project;
use crate::sampling::settle;

pub struct Turn<'a> {
    project: &'a Project,
    id: AgentId,
    /// One before each command, and one before the closing words.
    gates: Vec<Gate>,
    passed: usize,
    /// The agent's commands that will have succeeded when the turn ends.
    commands: usize,
}

pub struct Step {
    /// From the request for the checkpoint to its synced commit.
    pub capture: Duration,
    /// Whether it had ended when the model was called.
    pub was_captured_first: bool,
}

impl<'a> Turn<'a> {
    /// Returns when the model has been called.
    pub async fn begin(project: &'a Project, id: AgentId, commands: &[String]) -> Result<Self> {
        let rows = project.towline.client.rows(id).await?;
        let earlier = rows.iter().flat_map(|row| &row.parts).filter(|part| matches!(part, Part::Tool(_))).count();
        let gates: Vec<_> = (0..=commands.len()).map(|_| Gate::new()).collect();
        for (gate, command) in gates.iter().zip(commands) {
            project.model.script(Reply::new().pause(gate).bash(command));
        }
        project.model.script(Reply::new().pause(&gates[commands.len()]).text("Done."));
        project.towline.client.send(id, &Message::new("Go on.", Delivery::Queue)).await?;
        gates[0].reached().await;
        Ok(Self { project, id, gates, passed: 0, commands: earlier + commands.len() })
    }

    /// Runs the next command, and waits for its checkpoint.
    pub async fn step(&mut self) -> Result<Step> {
        settle().await;
        let before = self.captures().await?;
        self.gates[self.passed].open();
        self.passed += 1;
        self.gates[self.passed].reached().await;
        let was_captured_first = self.captures().await?.count > before.count;
        let captured = until("a checkpoint", async || {
            settle().await;
            self.captures().await.map(|now| (now.count > before.count).then_some(now)).transpose()
        });
        let after = captured.await?;
        ensure!(after.count == before.count + 1.0, "one step made {} captures", after.count - before.count);
        Ok(Step { capture: Duration::from_secs_f64(after.seconds - before.seconds), was_captured_first })
    }

    pub async fn checkpoint(&mut self) -> Result<Duration> {
        Ok(self.step().await?.capture)
    }

    /// Lets the rest run, and checks that every command succeeded.
    pub async fn finish(self) -> Result<()> {
        self.gates.iter().for_each(Gate::open);
        self.gates[self.gates.len() - 1].reached().await;
        self.project.towline.check_commands(self.id, self.commands).await
    }

    async fn captures(&self) -> Result<Captures> {
        let metrics = self.project.get("/metrics").await?;
        let value = |end: &str| {
            let name = format!("towline_checkpoint_seconds_{end} ");
            let value = metrics.lines().find_map(|line| line.strip_prefix(&name)?.parse().ok());
            value.with_context(|| format!("/metrics has no {name}"))
        };
        Ok(Captures { count: value("count")?, seconds: value("sum")? })
    }
}

/// All that the server has made so far.
struct Captures {
    count: f64,
    seconds: f64,
}
