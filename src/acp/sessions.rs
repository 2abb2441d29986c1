//! The open sessions, and those that can be loaded: the agents that were started from a working tree.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use agent_client_protocol_schema::v1::{
    ErrorCode, ListSessionsRequest, LoadSessionRequest, NewSessionRequest, SessionId,
};
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use towline_client::Listing;
use towline_client::wire::api::{AgentId, Slug};
use uuid::Uuid;

use super::records::{self, Record};
use super::rpc;
use super::session::{Session, Setup};
use super::tree::Tree;
use crate::repository::uploaded_from;

const SESSIONS_MAX: usize = 1_000;

pub struct Sessions {
    setup: Rc<Setup>,
    open: RefCell<HashMap<Uuid, Rc<Session>>>,
}

impl Sessions {
    pub fn new(setup: Setup) -> Self {
        Self { setup: setup.into(), open: RefCell::default() }
    }

    pub fn get(&self, id: &SessionId) -> Result<Rc<Session>> {
        self.open.borrow().get(&parse(id)?).cloned().ok_or_else(|| not_found(id))
    }

    pub fn create(&self, request: NewSessionRequest) -> Result<Rc<Session>> {
        let tree = Tree::at(&request.cwd)?;
        let record = Record { session: Uuid::new_v4(), agent: None, source: None };
        record.save(&self.setup.place)?;
        self.add(Session::new(self.setup.clone(), record, tree, request.mcp_servers))
    }

    /// Returns once the conversation has been replayed.
    pub async fn load(&self, request: LoadSessionRequest) -> Result<Rc<Session>> {
        let id = parse(&request.session_id)?;
        let tree = Tree::at(&request.cwd)?;
        let (session, is_new) = match self.get(&request.session_id) {
            Ok(session) => (session, false),
            Err(_) => {
                // An agent that no editor started is a session under its own id.
                let foreign = Record { session: id, agent: Some(AgentId(id)), source: None };
                let record = records::read(&self.setup.place)?.remove(&id).unwrap_or(foreign);
                (self.add(Session::new(self.setup.clone(), record, tree, request.mcp_servers))?, true)
            }
        };
        let Err(error) = session.replay().await else { return Ok(session) };
        if is_new {
            self.open.borrow_mut().remove(&id);
        }
        match error.downcast_ref() {
            Some(towline_client::Error::Refused(it)) if it.error == Slug::NotFound => {
                Err(not_found(&request.session_id))
            }
            _ => Err(error),
        }
    }

    fn add(&self, session: Session) -> Result<Rc<Session>> {
        let mut open = self.open.borrow_mut();
        ensure!(open.len() < SESSIONS_MAX, "{SESSIONS_MAX} sessions are open: restart the editor");
        Ok(open.entry(session.id()).or_insert(session.into()).clone())
    }

    pub async fn list(&self, request: ListSessionsRequest) -> Result<Value> {
        let mut listing = Listing::default();
        if let Some(cwd) = &request.cwd {
            // No agent can have been started from a folder that is in no repository.
            let Ok(tree) = Tree::at(cwd) else { return Ok(json!({"sessions": []})) };
            listing = listing.repository(&uploaded_from(&tree.checkout()?));
        }
        if let Some(cursor) = request.cursor {
            listing = listing.after(cursor);
        }
        let page = self.setup.place.connect().await?.agents(&listing).await?;
        let records = records::read(&self.setup.place)?.into_values();
        let ids: HashMap<_, _> = records.filter_map(|record| Some((record.agent?, record.session))).collect();
        let sessions = page.agents.iter().filter_map(|agent| {
            let cwd = request.cwd.as_ref().and_then(|cwd| cwd.to_str()).or(agent.uploaded_from.as_deref());
            let updated = UNIX_EPOCH + Duration::from_millis(agent.updated_at);
            Some(json!({
                "sessionId": ids.get(&agent.id).unwrap_or(&agent.id.0),
                "cwd": cwd.filter(|cwd| cwd.starts_with('/'))?,
                "title": agent.title,
                "updatedAt": humantime::format_rfc3339_millis(updated).to_string(),
            }))
        });
        Ok(json!({"sessions": Value::from_iter(sessions), "nextCursor": page.next}))
    }

    /// Waits until every prompt that has come so far has reached its agent.
    pub async fn flush(self: Rc<Self>) {
        let open: Vec<_> = self.open.borrow().values().cloned().collect();
        for session in open {
            session.flush().await;
        }
    }
}

fn parse(id: &SessionId) -> Result<Uuid> {
    id.0.trim().parse().map_err(|_| not_found(id))
}

fn not_found(id: &SessionId) -> anyhow::Error {
    let message = format!("there is no session {id}, or its agent has been erased: start a new one");
    rpc::error(ErrorCode::ResourceNotFound, message).into()
}
