//! Starting an agent, and giving it the current repository.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use towline_checkout::{Checkout, Packed};
use towline_client::wire::api::{Agent, AgentId, Author, Start, Status};
use towline_client::wire::endpoint::Image;
use towline_client::{Client, Error};

use super::upload;
use crate::lookup::short;
use crate::print::{self, Line, Progress, Tone, units};
use crate::signals::Signals;

/// How often a clone's progress is asked for.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
/// For a half-made agent to be erased.
const ERASE_WAIT_MAX: Duration = Duration::from_secs(10);
/// The server erases the agent if its upload has not begun by then, as when this process is killed.
const UPLOAD_WITHIN_SECONDS: u64 = 10;
/// How many of the paths that were left out are named.
const SKIPPED_SHOWN_MAX: usize = 5;

/// The working tree that the command is run in. `remedy` is for when there is none.
pub fn current_checkout(remedy: &str) -> Result<Checkout> {
    let here = std::env::current_dir().context("cannot find the current folder: change to one that exists")?;
    checkout_at(&here, remedy)
}

pub fn checkout_at(here: &Path, remedy: &str) -> Result<Checkout> {
    match Checkout::find(here) {
        Err(towline_checkout::Error::NotARepository(_)) => {
            bail!("{} is not in a git repository: {remedy}", here.display())
        }
        found => Ok(found?),
    }
}

/// Says on stderr what was started, and with what. Also returns the warnings that the transcript will begin with.
pub async fn launch(
    client: &Client,
    start: &Start,
    files: Option<Checkout>,
    signals: &mut Signals,
) -> Result<(Agent, Vec<String>)> {
    let mut start = start.clone();
    let Some(checkout) = files else {
        let author = start.repository.as_ref().and_then(|_| towline_checkout::Author::at(Path::new(".")));
        start.author = author.map(|it| Author { name: it.name, email: it.email }).filter(|it| !it.email.is_empty());
        let agent = signals.unless(Progress::new("starting", None).during(create(client, &start))).await?;
        announce(&agent, agent.repository.as_deref().unwrap_or("an empty workspace"));
        let warning = agent.cannot_push.as_ref().map(|cause| format!("The work cannot be pushed yet: {cause}"));
        return Ok((agent, Vec::from_iter(warning)));
    };
    start.uploaded_from = Some(crate::repository::uploaded_from(&checkout));
    start.upload_within = Some(UPLOAD_WITHIN_SECONDS);
    let agent = match &start.bring {
        // The copy may take long. After a signal the server erases the agent by itself.
        Some(_) => {
            signals.unless(Progress::new("copying the dependency folders", None).during(create(client, &start))).await?
        }
        // Not interruptible: the id is needed to erase the agent if a signal comes.
        None => create(client, &start).await?,
    };
    let name = checkout.root().file_name().unwrap_or_default().to_string_lossy().into_owned();
    let packed = match signals.unless(send_files(client, agent.id, checkout)).await {
        Ok(packed) => packed,
        Err(error) => {
            // If this fails, the server erases it a little later.
            let _ = tokio::time::timeout(ERASE_WAIT_MAX, client.erase(agent.id)).await;
            return Err(error);
        }
    };
    announce(
        &agent,
        &format!("a copy of {name} ({}, {})", units::count(packed.files, "file"), units::size(packed.bytes)),
    );
    say_what_is_skipped(&packed);
    Ok((agent, packed.notes))
}

pub fn say_what_is_skipped(packed: &Packed) {
    if !packed.skipped.is_empty() {
        let names: Vec<_> = packed.skipped.iter().take(SKIPPED_SHOWN_MAX).map(|path| path.to_string_lossy()).collect();
        let count = units::count(packed.skipped.len(), "path");
        let more = names.len() < packed.skipped.len();
        let text = format!("Left out {count}: {}{}", names.join(", "), if more { ", …" } else { "" });
        print::note(&Line::of(Tone::Warning, text));
    }
}

/// On a terminal, shows how much of the agent's repository has arrived, until the server has all of it.
pub async fn follow_clone(client: &Client, agent: &Agent) -> Result<()> {
    let Some(repository) = agent.repository.as_ref().filter(|_| print::is_screen(io::stderr())) else { return Ok(()) };
    let progress = Progress::new(format!("cloning {repository}"), None);
    let cloned = async {
        let mut has_begun = false;
        // The view reports whatever goes wrong.
        while client.agent(agent.id).await.is_ok_and(|agent| agent.status == Status::Starting) {
            match client.progress(agent.id).await.map(|progress| progress.cloned_bytes) {
                Ok(Some(bytes)) => {
                    has_begun = true;
                    progress.set(bytes, 0);
                }
                Ok(None) if !has_begun && progress.elapsed() < 5 * PROGRESS_INTERVAL => {}
                _ => break,
            }
            tokio::time::sleep(PROGRESS_INTERVAL).await;
        }
    };
    progress.during(cloned).await;
    Ok(())
}

async fn create(client: &Client, start: &Start) -> Result<Agent> {
    match client.start(start).await {
        // Often a new user's first error. The server does not know the command line's flags, so add the hint here.
        Err(Error::Refused(refusal)) if start.model.is_none() && refusal.message.contains("TOWLINE_MODEL") => {
            bail!("{refusal}\nTo try it with no key: towline run --model shell 'git log -3; ls'")
        }
        started => Ok(started?),
    }
}

fn announce(agent: &Agent, workspace: &str) {
    let model = agent.model.as_deref().map(|model| format!(" · {model}")).unwrap_or_default();
    print::note(
        &Line::of(Tone::Dim, "Agent ")
            .and(Tone::Accent, short(agent.id))
            .and(Tone::Dim, format!("{model} · {workspace}")),
    );
}

/// One line on what the sandbox can see of the server's machine.
pub async fn say_what_is_lent(client: &Client, start: &Start) -> Result<()> {
    let mut lent: Vec<_> = start.mounts.iter().flatten().map(|mount| mount.source.clone()).collect();
    if start.image.as_ref().is_none_or(|image| *image == Image::host()) {
        let server = client.server().await?;
        if server.engine.is_none() {
            lent.insert(0, lent_in_short(&server.lent, std::env::home_dir().as_deref()));
        }
    }
    if !lent.is_empty() {
        print::hint(format!("Lent, read-only: {}", lent.join(", ")));
    }
    Ok(())
}

/// Several folders under one entry of the home folder are named by that entry.
fn lent_in_short(folders: &[String], home: Option<&Path>) -> String {
    let mut groups = BTreeMap::<PathBuf, Vec<PathBuf>>::new();
    for folder in folders.iter().map(Path::new) {
        let at_home = home.and_then(|home| folder.strip_prefix(home).ok()).map(|rest| Path::new("~").join(rest));
        let group = at_home.as_ref().map_or(folder.into(), |path| path.iter().take(2).collect());
        groups.entry(group).or_default().push(at_home.unwrap_or(folder.into()));
    }
    let names = groups.iter().map(|(group, folders)| match &folders[..] {
        [only] => format!(", {}", only.display()),
        _ => format!(", parts of {}", group.display()),
    });
    format!("the system folders{}", names.collect::<String>())
}

async fn send_files(client: &Client, id: AgentId, checkout: Checkout) -> Result<Packed> {
    let root = checkout.root().to_owned();
    let branch = towline_workspaces::branch(id);
    let uploaded = upload::upload(
        client,
        &root,
        move |earlier, out| checkout.pack(&branch, earlier, out).map_err(io::Error::other),
        async |base, tar| match base {
            Some(base) => client.upload_changes(id, base, tar).await,
            None => client.upload(id, tar).await,
        },
    );
    let ((), packed) = uploaded.await.context("cannot copy the repository")?;
    // Without it the next upload is a whole one.
    let _ = upload::remember(&root, id, &packed.manifest);
    Ok(packed)
}

#[test]
fn what_is_lent_is_named_in_short() {
    let folders = ["/h/.cargo/bin", "/opt/go", "/h/.cargo/registry/cache", "/h/.local/bin"].map(String::from);
    assert_eq!(
        lent_in_short(&folders, Some(Path::new("/h"))),
        "the system folders, /opt/go, parts of ~/.cargo, ~/.local/bin"
    );
}
