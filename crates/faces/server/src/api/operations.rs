//! Every route under `/api`, with what the OpenAPI document says of it.

use std::sync::Arc;

use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{MethodRouter, on};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use towline_agents::Host;
use towline_wire::api::Slug::{
    self, AgentNotReady, AgentRetired, Forbidden, GithubSignInRequired, InvalidRequest, MessageSettled, MessageTooLong,
    NotFound, RepositoryNotReachable, RequestTooLarge, TooMany,
};
use towline_wire::api::{
    AccountGrants, AccountList, Adoption, AgentAnswer, AgentChange, AgentList, AgentResult, Applied, AttachmentAnswer,
    ChatgptAttempt, ChatgptCallback, ChatgptSignOut, ChatgptStatus, CheckpointList, CreatedAccount, Diffstat,
    DiskUsage, Edit, ExecRequest, ExecResult, Fork, GithubToken, ImageAnswer, ImageList, Message, NewAccount,
    NewChatgptAttempt, NewPullRequest, OrphanList, Page, Progress, Pull, PullRequestAnswer, Rewind, Sent, ServerInfo,
    Start, Synced, Tail, Unsaved, Variables,
};

use super::{accounts, agents, attachments, chatgpt, checkpoints, disk, events, images, inside, orphans, work};

#[derive(Clone, Copy)]
pub(super) enum Content {
    Empty,
    Json(fn(&mut SchemaGenerator) -> Schema),
    Other(&'static str),
}

fn json<T: JsonSchema>() -> Content {
    Content::Json(SchemaGenerator::subschema_for::<T>)
}

pub(super) struct Operation {
    pub name: &'static str,
    pub method: Method,
    pub path: &'static str,
    pub handler: MethodRouter<Arc<Host>>,
    pub summary: &'static str,
    /// Each with its meaning.
    pub query: &'static [(&'static str, &'static str)],
    pub body: Content,
    pub statuses: &'static [u16],
    pub answer: Content,
    /// Besides those that follow from its having a token, an id, a query or a body.
    pub refusals: &'static [Slug],
    pub served: Served,
}

/// By which replica.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Served {
    Anywhere,
    ByOwner,
    /// It has no body, and any replica can serve it when the owner cannot.
    BestByOwner,
}

impl Operation {
    /// `route` is the method and the path.
    fn new<T: 'static>(name: &'static str, route: &'static str, handler: impl Handler<T, Arc<Host>>) -> Self {
        let (method, path) = route.split_once(' ').expect("a route has a method");
        let method: Method = method.parse().expect("a route has a method");
        let handler = on(method.clone().try_into().expect("the method is a usual one"), handler);
        let body = Content::Empty;
        let answer = Content::Empty;
        Self {
            name,
            method,
            path,
            handler,
            summary: "",
            query: &[],
            body,
            statuses: &[204],
            answer,
            refusals: &[],
            served: Served::Anywhere,
        }
    }

    fn about(self, summary: &'static str) -> Self {
        Self { summary, ..self }
    }

    fn query(self, query: &'static [(&'static str, &'static str)]) -> Self {
        Self { query, ..self }
    }

    fn takes(self, body: Content) -> Self {
        Self { body, ..self }
    }

    fn gives(self, statuses: &'static [u16], answer: Content) -> Self {
        Self { statuses, answer, ..self }
    }

    fn served(self, served: Served) -> Self {
        Self { served, ..self }
    }

    fn refuses(self, refusals: &'static [Slug]) -> Self {
        Self { refusals, ..self }
    }
}

const AFTER_CURSOR: &[(&str, &str)] = &[("after", "The last cursor read, such as 3:7. Left out: the beginning.")];

const DIFF_QUERY: &[(&str, &str)] = &[
    ("from", "The checkpoint to compare from. Left out: the start."),
    ("to", "The checkpoint to compare to. Left out: now."),
    ("path", "A file, folder or glob, from /workspace. Repeat it for more. Left out: all."),
    ("renames", "Whether to find renames: true or false. Left out: only if `from` or `to` is given."),
];

const FILE_PATH: &[(&str, &str)] = &[("path", "From /workspace, or absolute. Required.")];

const IMAGE_NAME: &[(&str, &str)] = &[("name", "The image's name. Required.")];

pub(super) fn all() -> Vec<Operation> {
    let agent = json::<AgentAnswer>();
    vec![
        Operation::new("startAgent", "POST /api/agents", agents::start)
            .about("Start an agent. 200 is for an idempotencyKey that this account has used before.")
            .takes(json::<Start>())
            .gives(&[200, 201], agent)
            .refuses(&[MessageTooLong, Forbidden, GithubSignInRequired, RepositoryNotReachable, TooMany]),
        Operation::new("listAgents", "GET /api/agents", agents::list)
            .about("List this account's agents, newest first.")
            .query(&[
                ("after", "The `next` of the page before."),
                ("limit", "How many to list, from 1 to 1000. Left out: 100."),
                ("prefix", "List only those whose ids begin so."),
                ("status", "List only those with one of these statuses, which commas separate."),
                ("repository", "List only those with this `repository` or `uploadedFrom`. Repeat it for up to 16."),
                ("q", "List only those whose title and messages have, for each of these words, one that begins so."),
                ("attention", "List only those that have an `attention`, or that have none: true or false."),
                ("archived", "true, false or any. Left out: false, or with `prefix` any."),
            ])
            .gives(&[200], json::<AgentList>()),
        Operation::new("followAgents", "GET /api/events", events::of_account)
            .about("Follow all of this account's agents: `ready` first, then `agent` (an Agent) and `erased` (an Erased).")
            .gives(&[200], Content::Other("text/event-stream")),
        Operation::new("getAgent", "GET /api/agents/{id}", agents::show).about("Show an agent.").gives(&[200], agent),
        Operation::new("changeAgent", "PATCH /api/agents/{id}", agents::change)
            .served(Served::ByOwner)
            .about("Rename it, archive it, say that it has been seen, or change its model or its effort.")
            .takes(json::<AgentChange>())
            .gives(&[200], agent)
            .refuses(&[Forbidden, AgentRetired]),
        Operation::new("getResult", "GET /api/agents/{id}/result", agents::result)
            .about("Wait until the agent is idle, and get its last words. If the wait runs out, it is still at work.")
            .query(&[("wait", "How many seconds to wait, from 0 to 3600. Left out: 0.")])
            .gives(&[200], json::<AgentResult>()),
        Operation::new("execCommand", "POST /api/agents/{id}/exec", inside::exec)
            .served(Served::ByOwner)
            .about("Run a command in its sandbox, and wait for the command's end.")
            .takes(json::<ExecRequest>())
            .gives(&[200], json::<ExecResult>())
            .refuses(&[AgentNotReady, AgentRetired, TooMany]),
        Operation::new("readFile", "GET /api/agents/{id}/files", inside::read_file)
            .served(Served::ByOwner)
            .about("Read a file in its sandbox.")
            .query(FILE_PATH)
            .gives(&[200], Content::Other("application/octet-stream"))
            .refuses(&[AgentNotReady, AgentRetired, TooMany]),
        Operation::new("writeFile", "PUT /api/agents/{id}/files", inside::write_file)
            .served(Served::ByOwner)
            .about("Write a file in its sandbox. If that fails, the old file stays whole.")
            .query(FILE_PATH)
            .takes(Content::Other("application/octet-stream"))
            .refuses(&[AgentNotReady, AgentRetired, TooMany]),
        Operation::new("eraseAgent", "DELETE /api/agents/{id}", agents::erase)
            .served(Served::BestByOwner)
            .about("Erase its transcript and its files."),
        Operation::new("sendMessage", "POST /api/agents/{id}/messages", agents::send)
            .served(Served::ByOwner)
            .about("Steer the running turn, or queue the next. The message is on disk before the answer.")
            .takes(json::<Message>())
            .gives(&[202], json::<Sent>())
            .refuses(&[
                MessageTooLong,
                GithubSignInRequired,
                RepositoryNotReachable,
                AgentNotReady,
                AgentRetired,
                TooMany,
            ]),
        Operation::new("readTranscript", "GET /api/agents/{id}/messages", agents::page)
            .about("Read the rows that are new or changed. While the agent is at work, an empty read is held for 20 s.")
            .query(AFTER_CURSOR)
            .gives(&[200], json::<Page>()),
        Operation::new("readTail", "GET /api/agents/{id}/tail", agents::tail)
            .about("Read the transcript from its end, 50 rows at a time.")
            .query(&[("before", "The `next` of the read before. Left out: the end.")])
            .gives(&[200], json::<Tail>()),
        Operation::new("editMessage", "PATCH /api/agents/{id}/messages/{messageId}", agents::edit)
            .served(Served::ByOwner)
            .about("Change a message that has not been taken.")
            .takes(json::<Edit>())
            .gives(&[200], agent)
            .refuses(&[MessageTooLong, MessageSettled]),
        Operation::new("withdrawMessage", "DELETE /api/agents/{id}/messages/{messageId}", agents::withdraw)
            .served(Served::ByOwner)
            .about("Withdraw a message that has not been taken.")
            .gives(&[200], agent)
            .refuses(&[MessageSettled]),
        Operation::new("followTranscript", "GET /api/agents/{id}/events", events::of_agent)
            .served(Served::BestByOwner)
            .about(
                "Follow the events `row` (a Row), `delta` (a Delta) and `status` (an Agent). Resumes by Last-Event-ID.",
            )
            .query(AFTER_CURSOR)
            .gives(&[200], Content::Other("text/event-stream")),
        Operation::new("stopAgent", "POST /api/agents/{id}/stop", agents::stop)
            .served(Served::ByOwner)
            .about("Stop the turn. Messages that wait are missed.")
            .gives(&[200], agent),
        Operation::new("resumeAgent", "POST /api/agents/{id}/resume", agents::resume)
            .served(Served::ByOwner)
            .about("Put the missed messages back, or with none carry a stopped or failed turn on.")
            .gives(&[200], agent)
            .refuses(&[InvalidRequest, AgentRetired]),
        Operation::new("setAgentVariables", "PUT /api/agents/{id}/variables", agents::set_variables)
            .served(Served::ByOwner)
            .about("Replace the `serverVariables` of an agent that is not at work. For the owner.")
            .takes(json::<Variables>())
            .refuses(&[Forbidden]),
        Operation::new("retireAgent", "POST /api/agents/{id}/retire", agents::retire)
            .served(Served::ByOwner)
            .about("Stop the agent for good. Its transcript and its diff stay.")
            .gives(&[200], agent),
        Operation::new("listCheckpoints", "GET /api/agents/{id}/checkpoints", checkpoints::list)
            .about("List its checkpoints, oldest first.")
            .query(&[
                ("after", "List only higher numbers: the `next` of the page before."),
                ("before", "List only lower numbers, and of these the newest."),
                ("limit", "How many to list, from 1 to 1000."),
                ("row", "List only those with this `rowId`. Repeat it for up to 50 rows."),
            ])
            .gives(&[200], json::<CheckpointList>()),
        Operation::new("saveCheckpoint", "POST /api/agents/{id}/checkpoints", checkpoints::save)
            .served(Served::ByOwner)
            .about("Make a checkpoint of an idle agent, if its files have changed since the last one.")
            .gives(&[200], agent)
            .refuses(&[AgentNotReady]),
        Operation::new("rewindAgent", "POST /api/agents/{id}/rewind", checkpoints::rewind)
            .served(Served::ByOwner)
            .about("Stop the turn, end its processes, and go back to a checkpoint. Later ones are kept.")
            .takes(json::<Rewind>())
            .gives(&[200], agent)
            .refuses(&[AgentNotReady, AgentRetired, TooMany]),
        Operation::new("forkAgent", "POST /api/agents/{id}/fork", checkpoints::fork)
            .served(Served::ByOwner)
            .about("Make an independent agent from a checkpoint. 200 is for an idempotencyKey that was used before.")
            .takes(json::<Fork>())
            .gives(&[200, 201], agent)
            .refuses(&[MessageTooLong, Forbidden, GithubSignInRequired, RepositoryNotReachable, AgentNotReady, TooMany]),
        Operation::new("listAttempts", "GET /api/agents/{id}/attempts", checkpoints::attempts)
            .about("List the attempts that it is one of, as far as they have been made.")
            .gives(&[200], json::<AgentList>()),
        Operation::new("getDiffstat", "GET /api/agents/{id}/diffstat", checkpoints::diffstat)
            .served(Served::ByOwner)
            .about("How many lines each file of the diff gains and loses.")
            .query(DIFF_QUERY)
            .gives(&[200], json::<Diffstat>())
            .refuses(&[TooMany]),
        Operation::new("getDiff", "GET /api/agents/{id}/diff", checkpoints::diff)
            .served(Served::ByOwner)
            .about("All its work, or the changes between two checkpoints, as a patch for git apply.")
            .query(DIFF_QUERY)
            .gives(&[200], Content::Other("text/x-patch"))
            .refuses(&[TooMany]),
        Operation::new("getVersions", "GET /api/agents/{id}/versions", work::versions)
            .served(Served::ByOwner)
            .about("The starting and the present version of each changed file, for a three-way merge.")
            .gives(&[200], Content::Other("application/octet-stream"))
            .refuses(&[TooMany]),
        Operation::new("getCommits", "GET /api/agents/{id}/commits", work::commits)
            .served(Served::ByOwner)
            .about("Its git objects and its uncommitted files, from which a repository makes a branch of its work.")
            .query(&[("whole", "Whether to send the history that it started with too: true or false. Left out: false.")])
            .gives(&[200], Content::Other("application/octet-stream"))
            .refuses(&[TooMany]),
        Operation::new("markApplied", "PUT /api/agents/{id}/applied", work::mark_applied)
            .served(Served::ByOwner)
            .about("Say that all of these versions have been applied to a working tree.")
            .takes(json::<Applied>())
            .refuses(&[TooMany]),
        Operation::new("getUnsaved", "GET /api/agents/{id}/unsaved", work::unsaved)
            .served(Served::ByOwner)
            .about("Whether erasing it may lose work that was neither applied nor pushed.")
            .gives(&[200], json::<Unsaved>()),
        Operation::new("uploadWorkspace", "PUT /api/agents/{id}/workspace", work::upload)
            .served(Served::ByOwner)
            .about("Give an agent that was started with `upload` its files.")
            .takes(Content::Other("application/x-tar"))
            .refuses(&[InvalidRequest, AgentRetired, TooMany]),
        Operation::new("uploadChanges", "PATCH /api/agents/{id}/workspace", work::upload_changes)
            .served(Served::ByOwner)
            .about("Give an agent that was started with `upload` its files, as what differs from an earlier upload.")
            .query(&[("base", "The id of the agent that was given the earlier one. Required.")])
            .takes(Content::Other("application/x-tar"))
            .refuses(&[AgentRetired, TooMany]),
        Operation::new("getProgress", "GET /api/agents/{id}/progress", work::progress)
            .served(Served::ByOwner)
            .about("How much of its repository has been cloned.")
            .gives(&[200], json::<Progress>()),
        Operation::new("syncWithRemote", "POST /api/agents/{id}/sync", work::sync_with_remote)
            .served(Served::ByOwner)
            .about("Merge the base branch of its repository into an idle agent's work. Conflicts go to the model.")
            .gives(&[200], json::<Synced>())
            .refuses(&[InvalidRequest, GithubSignInRequired, RepositoryNotReachable, AgentNotReady, AgentRetired, TooMany]),
        Operation::new("syncWithUpload", "PUT /api/agents/{id}/sync", work::sync_with_upload)
            .served(Served::ByOwner)
            .about("Merge a working tree into an idle agent's work. Conflicts go to the model.")
            .query(&[
                ("digest", "The one that ended the versions from which the archive's merges were made. Required."),
                ("base", "The id of an agent whose upload the archive builds on. Left out: it is whole."),
            ])
            .takes(Content::Other("application/x-tar"))
            .gives(&[200], json::<Synced>())
            .refuses(&[AgentNotReady, AgentRetired, TooMany]),
        Operation::new("openPullRequest", "POST /api/agents/{id}/pull-request", work::open_pull_request)
            .served(Served::ByOwner)
            .about("Push the agent's work to its branch, and open a pull request. 200: one was open.")
            .takes(json::<NewPullRequest>())
            .gives(&[200, 201], json::<PullRequestAnswer>())
            .refuses(&[GithubSignInRequired, RepositoryNotReachable, AgentNotReady, AgentRetired, TooMany]),
        Operation::new("getPullRequest", "GET /api/agents/{id}/pull-request", work::pull_request)
            .about("The newest pull request from the agent's branch, as GitHub has it now.")
            .gives(&[200], json::<PullRequestAnswer>())
            .refuses(&[InvalidRequest, GithubSignInRequired, RepositoryNotReachable]),
        Operation::new("uploadAttachment", "POST /api/attachments", attachments::upload)
            .about("Store a file of up to 32 MiB, for a message to name within a day.")
            .query(&[("name", "The file's name. Required.")])
            .takes(Content::Other("application/octet-stream"))
            .gives(&[201], json::<AttachmentAnswer>())
            .refuses(&[RequestTooLarge, TooMany]),
        Operation::new("getAttachment", "GET /api/attachments/{attachmentId}", attachments::download)
            .about("An attachment as it was uploaded, or a picture that a tool has shown the model.")
            .gives(&[200], Content::Other("*/*")),
        Operation::new("listImages", "GET /api/images", images::list)
            .about("List the images that this account may name.")
            .gives(&[200], json::<ImageList>()),
        Operation::new("pullImage", "POST /api/images/pull", images::pull)
            .about("Pull an image. Each line of the answer is a PullEvent, or empty.")
            .takes(json::<Pull>())
            .gives(&[200], Content::Other("application/x-ndjson")),
        Operation::new("importImage", "PUT /api/images", images::import)
            .about("Import a root file system, a docker save archive or an OCI archive. For the owner.")
            .query(IMAGE_NAME)
            .takes(Content::Other("application/x-tar"))
            .gives(&[200], json::<ImageAnswer>())
            .refuses(&[Forbidden]),
        Operation::new("removeImage", "DELETE /api/images", images::remove)
            .about("Remove an image that no agent uses. For the owner.")
            .query(IMAGE_NAME)
            .refuses(&[Forbidden, NotFound]),
        Operation::new("checkPublicImage", "GET /api/images/public", images::check_public)
            .about("Succeed if an image can be pulled with no login. Nothing is pulled.")
            .query(IMAGE_NAME)
            .refuses(&[Forbidden, NotFound]),
        Operation::new("getDiskUsage", "GET /api/disk", disk::usage)
            .about("Measure what this account takes of the server's disk.")
            .gives(&[200], json::<DiskUsage>()),
        Operation::new("prune", "POST /api/disk/prune", disk::prune)
            .about("Free what is unused. The answer is the usage before that, without the agents'.")
            .gives(&[200], json::<DiskUsage>()),
        Operation::new("listOrphans", "GET /api/orphans", orphans::list)
            .about("List the workspaces whose agents the store does not have. For the owner.")
            .gives(&[200], json::<OrphanList>())
            .refuses(&[Forbidden]),
        Operation::new("adoptOrphan", "POST /api/orphans/{id}/adopt", orphans::adopt)
            .about("Make an idle agent, with no network, that has this workspace. For the owner.")
            .takes(json::<Adoption>())
            .gives(&[201], agent)
            .refuses(&[Forbidden]),
        Operation::new("removeOrphan", "DELETE /api/orphans/{id}", orphans::remove)
            .about("Delete such a workspace. For the owner.")
            .refuses(&[Forbidden]),
        Operation::new("createAccount", "POST /api/accounts", accounts::create)
            .about("Make an account. For the owner.")
            .takes(json::<NewAccount>())
            .gives(&[201], json::<CreatedAccount>())
            .refuses(&[Forbidden]),
        Operation::new("listAccounts", "GET /api/accounts", accounts::list)
            .about("List the accounts. For the owner.")
            .gives(&[200], json::<AccountList>())
            .refuses(&[Forbidden]),
        Operation::new("getGrants", "GET /api/accounts/{id}/grants", accounts::grants)
            .about("What an account may use. For the owner.")
            .gives(&[200], json::<AccountGrants>())
            .refuses(&[Forbidden]),
        Operation::new("setGrants", "PUT /api/accounts/{id}/grants", accounts::set_grants)
            .about("Replace an account's grants. Those that are left out get their defaults. For the owner.")
            .takes(json::<AccountGrants>())
            .refuses(&[Forbidden]),
        Operation::new("deleteAccount", "DELETE /api/accounts/{id}", accounts::delete)
            .about("Revoke an account, close its sockets and end its agents' work. For the owner.")
            .refuses(&[Forbidden]),
        Operation::new("setGithubToken", "PUT /api/account/github", accounts::set_github_token)
            .about("Set this account's GitHub token.")
            .takes(json::<GithubToken>()),
        Operation::new("endSessions", "DELETE /api/account/sessions", accounts::end_sessions)
            .about("Sign this account's browsers out of the console, and void its unused sign-in links."),
        Operation::new("getServer", "GET /api/server", accounts::server)
            .about("The server's version, and what it lends this account's sandboxes.")
            .gives(&[200], json::<ServerInfo>()),
        Operation::new("setVariables", "PUT /api/server/variables", accounts::set_variables)
            .about("Set the models' keys and addresses, or PATH, for new agents until the server exits. A key also serves the agents at its address. For the owner.")
            .takes(json::<Variables>())
            .refuses(&[Forbidden]),
        Operation::new("getChatgpt", "GET /api/server/chatgpt", chatgpt::status)
            .about("Whether the owner is signed in with ChatGPT, and the models of their plan. For the owner.")
            .gives(&[200], json::<ChatgptStatus>())
            .refuses(&[Forbidden]),
        Operation::new("beginChatgptSignIn", "POST /api/server/chatgpt/attempts", chatgpt::begin)
            .about("Make the link at which a browser signs in with ChatGPT. For the owner.")
            .takes(json::<NewChatgptAttempt>())
            .gives(&[200], json::<ChatgptAttempt>())
            .refuses(&[Forbidden]),
        Operation::new("finishChatgptSignIn", "PUT /api/server/chatgpt", chatgpt::finish)
            .about("Finish a sign-in, with what the browser came back with. For the owner.")
            .takes(json::<ChatgptCallback>())
            .gives(&[200], json::<ChatgptStatus>())
            .refuses(&[Forbidden]),
        Operation::new("signOutOfChatgpt", "DELETE /api/server/chatgpt", chatgpt::sign_out)
            .about("Forget the ChatGPT plan's tokens, and have OpenAI revoke them. For the owner.")
            .gives(&[200], json::<ChatgptSignOut>())
            .refuses(&[Forbidden]),
    ]
}
