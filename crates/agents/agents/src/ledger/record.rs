//! An agent as the store has it, read for a request that does not go through its actor.

use towline_refusal::{Result, unavailable_until_mended};
use towline_store::AgentRecord;
use towline_wire::api::{Agent, Refusal};

use super::state::{AgentState, Phase};

pub(crate) fn state_of(record: &AgentRecord) -> Result<AgentState> {
    serde_json::from_str(&record.state).map_err(|error| unreadable(error.into()))
}

/// For a record that no retry will mend.
pub(crate) fn unreadable(error: towline_store::Error) -> Refusal {
    unavailable_until_mended(format!("{error}: restore the store from a backup, or erase this agent"))
}

/// An agent whose record cannot be read is shown as failed, so that it can be seen and erased, and lists still work.
pub(crate) fn show(record: &AgentRecord) -> Agent {
    let summary = serde_json::from_str(&record.summary).map_err(|error| unreadable(error.into()));
    let (mut state, fault) = match (state_of(record), &summary) {
        (Ok(state), summary) => (state, summary.as_ref().err().cloned()),
        (Err(fault), _) => (AgentState::new(Phase::Ready), Some(fault)),
    };
    if let Some(fault) = fault {
        state.show_as_failed(fault);
    }
    state.show(record.id, &summary.unwrap_or_default())
}

/// What a list compares when it is filtered by repository. Only a folder's name depends on letter case.
pub(crate) fn repository_key(repository: &str) -> String {
    let repository = repository.trim();
    match repository.trim_end_matches('/') {
        "" => repository.into(),
        folder if folder.starts_with('/') => folder.into(),
        address => address.to_lowercase().trim_end_matches(".git").trim_start_matches("https://github.com/").into(),
    }
}
