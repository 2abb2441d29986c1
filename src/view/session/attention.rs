//! Calling the user when a turn ends, and telling the server once they have been shown it.

use tokio::task::JoinHandle;
use towline_client::Client;
use towline_client::wire::api::{Agent, Attention, Status};

use crate::lookup::short;
use crate::print;

/// `agent` has just ended a turn.
pub fn notify(agent: &Agent, is_stopped_from_here: bool) {
    let news = match agent.status {
        _ if agent.question.is_some() => "has a question",
        Status::Cancelled if is_stopped_from_here => return,
        Status::Cancelled => "was stopped",
        Status::Failed => "has failed",
        Status::Completed => "is done",
        Status::Starting | Status::Running => "has ended a turn",
    };
    let body = match (&agent.question, &agent.failure) {
        (Some(question), _) => &question.text,
        (None, Some(failure)) if agent.status == Status::Failed => &failure.message,
        _ => &agent.title,
    };
    print::notify(&format!("Towline: {} {news}", short(agent.id)), body);
}

#[derive(Default)]
pub struct Seen {
    /// The `updated_at` that was last marked, and the request that did it.
    newest: Option<(u64, JoinHandle<()>)>,
}

impl Seen {
    pub fn mark(&mut self, client: Client, agent: &Agent) {
        let is_new = self.newest.as_ref().is_none_or(|(marked, _)| *marked != agent.updated_at);
        if is_new && matches!(agent.attention, Some(Attention::Unseen | Attention::Failure)) {
            let seen = agent.clone();
            // If it fails, the agent only goes on asking for attention.
            let request = tokio::spawn(async move { drop(client.mark_seen(&seen).await) });
            self.newest = Some((agent.updated_at, request));
        }
    }

    pub async fn sent(self) {
        if let Some((_, request)) = self.newest {
            let _ = request.await;
        }
    }
}
