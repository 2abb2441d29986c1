//! `acp`: Towline as an editor's agent, over version 1 of the Agent Client Protocol.
//!
//! `rpc` reads requests, and each is answered by a task of its own. A `session` is one thread in the editor. Its agent
//! is started by its first prompt. From then on a `follower` gives the agent's events to the `conversation`, which
//! writes them to the `chat`, whether or not a prompt is open.

mod calls;
mod chat;
mod commands;
mod conversation;
mod follower;
mod mcp;
mod options;
mod prompt;
mod records;
mod rpc;
mod session;
mod sessions;
mod tree;

use std::rc::Rc;
use std::time::Duration;

use agent_client_protocol_schema::v1::{CancelNotification, Error, InitializeRequest, PromptRequest};
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::task::{LocalSet, spawn_local};

use self::rpc::Call;
use self::session::Setup;
use self::sessions::Sessions;
use crate::command::lending::Expected;
use crate::command::settings::Settings;
use crate::place::Place;

const PROTOCOL_VERSION: u16 = 1;
/// How long leaving waits for messages that are on their way to an agent.
const LEAVE_WAIT_MAX: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(mut_args = hide_what_the_editor_gives)]
pub struct Args {
    /// Give the agent your edits only at /sync, and not before each prompt
    #[arg(long)]
    no_sync: bool,
    #[command(flatten)]
    settings: Settings,
}

fn hide_what_the_editor_gives(flag: clap::Arg) -> clap::Arg {
    match flag.get_id().as_str() {
        "task" | "files" | "repository" | "reference" | "empty" => flag.required(false).hide(true),
        _ => flag,
    }
}

/// Returns when the editor closes standard input. The agents work on.
pub async fn serve(args: Args, place: &Place) -> Result<()> {
    let Args { no_sync, settings } = args;
    ensure!(
        settings.task.is_empty() && settings.attach.files.is_empty() && settings.uploads(),
        "the editor gives the task and the files: leave out the task, --attach, --repository and --empty"
    );
    let defaults = settings.request(Expected { postgres: false, mcp: false }, 1)?;
    let sessions = Rc::new(Sessions::new(Setup { place: place.clone(), settings, defaults, syncs: !no_sync }));
    let mut calls = rpc::listen();
    let serving = async {
        // Tasks start in the order in which they are spawned, so a session sees its messages in order.
        while let Some(call) = calls.recv().await {
            match call {
                Ok(call) => drop(spawn_local(handle(sessions.clone(), call))),
                Err((id, error)) => rpc::respond(&id, Err(error.into())),
            }
        }
        let _ = spawn_local(tokio::time::timeout(LEAVE_WAIT_MAX, sessions.flush())).await;
    };
    LocalSet::new().run_until(serving).await;
    Ok(())
}

async fn handle(sessions: Rc<Sessions>, call: Call) {
    let Some(id) = &call.id else {
        // A notification gets no answer, not even an error.
        if call.method == "session/cancel"
            && let Ok(CancelNotification { session_id, .. }) = call.params()
            && let Ok(session) = sessions.get(&session_id)
        {
            session.cancel().await;
        }
        return;
    };
    let mut opened = None;
    let answer = async {
        match call.method.as_str() {
            "initialize" => call.params().map(|_: InitializeRequest| capabilities()),
            "session/new" => {
                let session = opened.insert(sessions.create(call.params()?)?);
                Ok(json!({"sessionId": session.id(), "configOptions": session.options()}))
            }
            "session/load" => {
                let session = opened.insert(sessions.load(call.params()?).await?);
                Ok(json!({"configOptions": session.options()}))
            }
            "session/list" => sessions.list(call.params()?).await,
            "session/prompt" => {
                let request: PromptRequest = call.params()?;
                Ok(json!({"stopReason": sessions.get(&request.session_id)?.prompt(&request.prompt).await?}))
            }
            // An extension, which the adapters for Claude Code and Codex have too.
            "_session/steering" => {
                let request: PromptRequest = call.params()?;
                let only_if_running = match json!(request.meta)["steering"]["idleBehavior"].as_str() {
                    None => false,
                    Some("promptRequired") => true,
                    Some(_) => return Err(rpc::invalid("idleBehavior can only be promptRequired")),
                };
                sessions.get(&request.session_id)?.steer(&request.prompt, only_if_running).await
            }
            "session/set_config_option" => {
                let choice: options::Choice = call.params()?;
                let session = sessions.get(&choice.session_id)?;
                Ok(json!({"configOptions": session.choose(choice.change()?).await?}))
            }
            method => Err(Error::method_not_found().data(json!({"method": method})).into()),
        }
    };
    let answer = answer.await;
    rpc::respond(id, answer);
    // An editor drops updates for a session that it does not know yet.
    if let Some(session) = opened {
        session.chat.update(commands::advertisement());
    }
}

/// A client that asks for another version is told this one, and decides whether to go on.
fn capabilities() -> Value {
    json!({
        "protocolVersion": PROTOCOL_VERSION,
        "agentInfo": {"name": "towline", "title": "Towline", "version": env!("CARGO_PKG_VERSION")},
        "agentCapabilities": {
            "loadSession": true,
            "promptCapabilities": {"image": true, "embeddedContext": true},
            "mcpCapabilities": {"http": true},
            // Not `close`, which would have to stop the agent.
            "sessionCapabilities": {"list": {}},
        },
        "authMethods": [],
        "_meta": {"steering": {"supported": true}},
    })
}
