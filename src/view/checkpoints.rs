//! What the checkpoint commands share with their slash commands in the terminal view.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use towline_client::Client;
use towline_client::wire::api::{Agent, AgentId, Checkpoint, CheckpointKind, Fork, Rewind, RewindOnly};

use crate::draft::as_written;
use crate::link::Link;
use crate::print::{self, Line, Tone, units};

pub fn table(checkpoints: &[Checkpoint]) -> Vec<Line> {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default();
    let row = |checkpoint: &Checkpoint| {
        let tone = |tone| if checkpoint.in_conversation { tone } else { Tone::Dim };
        let rewound = if checkpoint.in_conversation { "" } else { "(rewound) " };
        let left_out =
            checkpoint.left_out_bytes.map(|bytes| format!("({} of build output left out) ", units::size(bytes)));
        [
            (tone(Tone::Accent), checkpoint.number.to_string()),
            (Tone::Dim, units::age(now.saturating_sub(Duration::from_millis(checkpoint.created_at)))),
            (tone(Tone::Plain), checkpoint.changed_files.to_string()),
            (tone(Tone::Plain), format!("{rewound}{}{}", left_out.unwrap_or_default(), checkpoint.label)),
        ]
    };
    print::table(["N", "AGE", "FILES", "WHAT"], checkpoints.iter().map(row))
}

/// What a rewind did.
pub struct Rewound {
    pub summary: String,
    /// The checkpoint that holds the agent as it was just before.
    pub way_back: Option<u64>,
}

/// `agent` is the agent as it stood before.
pub async fn rewind(client: &Client, agent: &Agent, rewind: &Rewind) -> Result<Rewound> {
    let rewound = client.rewind(agent.id, rewind).await?;
    let what = match rewind.only {
        None => "The files and the conversation are",
        Some(RewindOnly::Files) => "Only the files are",
        Some(RewindOnly::Conversation) => "Only the conversation is",
    };
    let summary = format!("{what} back at checkpoint {}.", rewind.checkpoint);
    let loss = if rewind.only == Some(RewindOnly::Conversation) { None } else { loss(client, agent).await };
    Ok(Rewound { summary: summary + &loss.unwrap_or_default(), way_back: way_back(client, agent, &rewound).await })
}

/// Returns the texts of the messages that were taken back, too.
pub async fn undo(client: &Client, agent: &Agent) -> Result<(Rewound, Vec<String>)> {
    let undone = client.undo(agent.id).await?;
    let mut summary =
        format!("Undid the last turn. The files and the conversation are back at checkpoint {}.", undone.checkpoint);
    summary += &loss(client, agent).await.unwrap_or_default();
    let mut texts = Vec::new();
    for message in &undone.messages {
        let (text, files) = as_written(client, message).await?;
        texts.push(text);
        if !files.is_empty() {
            summary += &format!(" To send the message again, attach {} anew.", files.join(", "));
        }
    }
    Ok((Rewound { summary, way_back: way_back(client, agent, &undone.agent).await }, texts))
}

/// Tells of the files that no checkpoint has, if there are any.
async fn loss(client: &Client, agent: &Agent) -> Option<String> {
    let checkpoints = client.checkpoints(agent.id).await.ok()?;
    let (number, bytes) = checkpoints.iter().rev().find_map(|it| Some((it.number, it.left_out_bytes?)))?;
    Some(format!(
        " The {} of ignored files from checkpoint {number} were too large to keep: if going back has removed them, \
         they must be made again.",
        units::size(bytes)
    ))
}

/// The rewind has happened by now, so a failure here only costs the hint.
async fn way_back(client: &Client, before: &Agent, after: &Agent) -> Option<u64> {
    let new = client.checkpoints_after(after.id, before.checkpoint).await.ok()?;
    let saved = new.iter().rfind(|checkpoint| checkpoint.kind == CheckpointKind::BeforeRewind);
    saved.map(|checkpoint| checkpoint.number).or(before.checkpoint)
}

/// Forks under one fresh key, so that one agent is made however often it is tried.
pub async fn fork(link: &Link, id: AgentId, fork: Fork) -> Result<Agent> {
    let fork = &fork.with_key(uuid::Uuid::new_v4());
    link.retry(|client| async move { client.fork(id, fork).await }).await
}
