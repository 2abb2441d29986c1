//! Whether a long transcript slows its agent down.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use towline_client::wire::api::{AgentId, Cursor, Delivery, Message, RowId};
use towline_testkit::{Gate, ScriptedModel};

use crate::lab::Lab;
use crate::sampling::{Rounds, settle, timed};
use crate::table::{Line, Target};
use crate::towline::Towline;
use crate::turns::speaking;

const LONG_ROWS: usize = 10_000;
const SHORT_ROWS: usize = 100;

/// Under the limit on waiting messages.
const STEERS_A_TURN_MAX: usize = 900;
const STEERS_AT_ONCE: usize = 32;

/// Few, because each adds to the short transcript. The rows of the sends mid-turn are the tail that is read.
const SEND_ROUNDS: Rounds = Rounds { warm: 1, kept: 19 };
const READ_ROUNDS: Rounds = Rounds { warm: 10, kept: 201 };

struct Rig {
    towline: Towline,
    model: ScriptedModel,
}

pub async fn transcript(lab: &Lab) -> Result<Vec<Line>> {
    let model = ScriptedModel::start().await;
    model.forget_requests();
    let mut rig = Rig { towline: Towline::start(lab, Some(&model), &[]).await?, model };
    let long = rig.agent_with(LONG_ROWS).await?;
    let short = rig.agent_with(SHORT_ROWS).await?;

    let gates = [rig.hold_turn(long).await?, rig.hold_turn(short).await?];
    let long_end = rig.end(long).await?;
    let short_end = rig.end(short).await?;
    let mut long_tail = Vec::new();
    let mut short_tail = Vec::new();
    let send = async || Ok([rig.time_send(long, &mut long_tail).await?, rig.time_send(short, &mut short_tail).await?]);
    let mid_turn = SEND_ROUNDS.medians(send).await?;
    let read = async || {
        Ok([rig.time_read(long, long_end, &long_tail).await?, rig.time_read(short, short_end, &short_tail).await?])
    };
    let tail = READ_ROUNDS.medians(read).await?;
    gates.iter().for_each(Gate::open);
    rig.towline.completed(long).await?;
    rig.towline.completed(short).await?;

    let spare = rig.agent_with(0).await?;
    let wake = async || {
        // A restart parks every agent and leaves nothing of them in memory. The spare one warms the new server up.
        rig.towline.crash().await?;
        rig.time_waking(spare).await?;
        Ok([rig.time_waking(long).await?, rig.time_waking(short).await?])
    };
    let parked = SEND_ROUNDS.medians(wake).await?;
    let line = |what: &str, [long, short]: [Duration; 2]| {
        Line::times(&format!("{what}, at 10,000 rows"), long, ("at 100", short), Target::AtMost(2.0))
    };
    Ok(vec![
        line("a send mid-turn", mid_turn),
        line("a send to a parked agent", parked),
        line("a read of the tail", tail),
    ])
}

impl Rig {
    /// Its rows are messages that reached the model, and the replies.
    async fn agent_with(&self, rows: usize) -> Result<AgentId> {
        let id = self.towline.scripted_agent().await?;
        self.towline.completed(id).await?;
        let mut left = rows;
        while left > 0 {
            let gate = self.hold_turn(id).await?;
            let steers = left.min(STEERS_A_TURN_MAX);
            let sends = stream::iter(0..steers).map(async |_| self.send(id).await.map(drop));
            sends.buffer_unordered(STEERS_AT_ONCE).try_collect::<()>().await?;
            gate.open();
            self.towline.completed(id).await?;
            left -= steers;
        }
        let stored = self.towline.client.rows(id).await?;
        let delivered = stored.iter().filter(|row| row.metadata.position.is_some()).count();
        ensure!(delivered >= rows, "{delivered} rows entered the conversation, not {rows}");
        Ok(id)
    }

    /// Begins a turn that lasts until the gate is opened.
    async fn hold_turn(&self, id: AgentId) -> Result<Gate> {
        let gate = Gate::new();
        self.model.script(speaking(&gate));
        self.send(id).await?;
        gate.reached().await;
        // A steer would cut the call until the server has heard the first words.
        settle().await;
        Ok(gate)
    }

    async fn send(&self, id: AgentId) -> Result<RowId> {
        Ok(self.towline.client.send(id, &Message::new("Go on.", Delivery::Steer)).await?.message_id)
    }

    async fn end(&self, id: AgentId) -> Result<Cursor> {
        let mut page = self.towline.client.page(id, Cursor::default()).await?;
        while page.has_more {
            page = self.towline.client.page(id, page.cursor).await?;
        }
        Ok(page.cursor)
    }

    async fn time_send(&self, id: AgentId, sent: &mut Vec<RowId>) -> Result<Duration> {
        settle().await;
        let (time, row) = timed(self.send(id)).await?;
        sent.push(row);
        Ok(time)
    }

    async fn time_read(&self, id: AgentId, after: Cursor, expected: &[RowId]) -> Result<Duration> {
        let (time, page) = timed(self.towline.client.page(id, after)).await?;
        ensure!(expected.iter().all(|id| page.messages.iter().any(|row| row.id == *id)), "the tail lacks a message");
        Ok(time)
    }

    async fn time_waking(&self, id: AgentId) -> Result<Duration> {
        settle().await;
        let asked = self.model.answered();
        let time = timed(self.send(id)).await?.0;
        self.towline.completed(id).await?;
        ensure!(self.model.answered() > asked, "the message did not reach the model");
        Ok(time)
    }
}
