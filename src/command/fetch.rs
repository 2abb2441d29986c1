//! `fetch`.

use anyhow::Result;
use towline_checkout::fetch::{Delivery, Error, Fetched};
use towline_workspaces::name_some;

use super::apply::{collect, shown};
use super::launch::current_checkout;
use super::turn::One;
use crate::link::Link;
use crate::place::Place;
use crate::print::{self, Line, Tone, units};

pub async fn fetch(args: One, place: &Place) -> Result<()> {
    let checkout = current_checkout("run this in the one that is to get the branch")?;
    let client = Link::for_reading(place).await?.client();
    let agent = args.id.agent(&client).await?;
    let branch = towline_workspaces::branch(agent.id);
    let mut is_whole = false;
    let (fetched, digest) = loop {
        let mut delivery = collect(client.commits(agent.id, is_whole), Delivery::read).await?;
        delivery.is_of_clone = agent.repository.is_some();
        // With no await in it, a signal cannot stop this half-way.
        match checkout.fetch(&branch, &agent.title, &delivery) {
            // The agent may have started from newer commits than this repository has.
            Err(Error::Incomplete(_)) if !is_whole => is_whole = true,
            fetched => break (fetched?, delivery.digest),
        }
    };
    if fetched.left_out.is_empty() {
        // A failure here is harmless: `rm` then asks about work that is already fetched.
        let _ = client.mark_applied(agent.id, &digest).await;
    }
    report(&fetched, &branch);
    if agent.status.is_active() {
        print::hint("The agent is still at work: fetch again for what it changes later.");
    }
    print::line(&Line::plain(branch))
}

fn report(Fetched { has_moved, commits, has_uncommitted, submodules, left_out, unresolved }: &Fetched, branch: &str) {
    let last = match (has_uncommitted, commits) {
        (false, _) => "",
        (true, 1) => ", with what was uncommitted",
        (true, _) => ", the last with what was uncommitted",
    };
    match commits {
        0 => print::hint("The agent has changed nothing, so the branch is where it started."),
        _ if !has_moved => print::hint("The branch has all of the work already."),
        _ => print::note(
            &Line::of(Tone::Good, "Fetched").and(Tone::Plain, format!(" {}{last}", units::count(*commits, "commit"))),
        ),
    }
    if !unresolved.is_empty() {
        let text = format!(
            "The branch has conflict markers in {}, which the agent has not resolved since a sync. Have it do that, and \
             fetch again.",
            name_some(unresolved)
        );
        print::note(&Line::of(Tone::Warning, text));
    }
    for submodule in submodules {
        print::hint(format!("The submodule {} has its part on its own {branch}.", shown(submodule)));
    }
    for submodule in left_out.iter().map(|path| shown(path)) {
        let text = format!(
            "Of the submodule {submodule} the branch has only a commit's id. `towline apply` brings its files."
        );
        print::note(&Line::of(Tone::Warning, text));
    }
}
