//! `pr`.

use anyhow::Result;
use towline_client::wire::api::{NewPullRequest, PullRequest, Pushed};

use crate::link::Link;
use crate::place::Place;
use crate::print::{self, Line, Progress, Tone, text, units};
use crate::target::Target;
use crate::typed::{self, given};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    id: Target,
    /// Its title [default: the agent's]
    #[arg(short, long)]
    title: Option<String>,
    /// Its description in Markdown, or - to read that from standard input
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    body: Option<String>,
    /// The branch to merge into [default: the one that the agent started from]
    #[arg(long, value_name = "BRANCH")]
    base: Option<String>,
    /// Open it as a draft
    #[arg(short, long)]
    draft: bool,
    /// Only show the agent's pull request, and push nothing
    #[arg(long, conflicts_with_all = ["title", "body", "base", "draft"])]
    show: bool,
    /// Print it as JSON, in place of its URL
    #[arg(long)]
    json: bool,
}

pub async fn pull_request(args: Args, place: &Place) -> Result<()> {
    let client = Link::for_reading(place).await?.client();
    let id = args.id.id(&client).await?;
    let (shown, verb) = if args.show {
        (client.pull_request(id).await?, "")
    } else {
        let mut new = NewPullRequest::default();
        new.title = given(args.title);
        new.base = given(args.base);
        new.draft = args.draft.then_some(true);
        if let Some(body) = args.body {
            new.body = Some(typed::words_or_stdin(&[body], "the description").await?);
        }
        let (opened, is_new) = Progress::new("pushing", None).during(client.publish(id, &new)).await?;
        report(opened.pushed.as_ref(), &opened.pull_request.branch);
        let is_updated = opened.pushed.is_some() || new != NewPullRequest::default();
        let verb = if is_new {
            "Opened "
        } else if is_updated {
            "Updated "
        } else {
            ""
        };
        (opened.pull_request, verb)
    };
    if args.json {
        return print::json(&shown);
    }
    let PullRequest { number, url, title, state, draft, branch, base, .. } = shown;
    let state = if draft && state == "open" { "draft" } else { &state };
    let heading = Line::of(Tone::Dim, verb).and(Tone::Accent, format!("#{number} "));
    print::note(
        &heading.and(Tone::Plain, text::one_line(&title)).and(Tone::Dim, format!(" · {state} · {branch} → {base}")),
    );
    print::line(&Line::plain(url))
}

fn report(pushed: Option<&Pushed>, branch: &str) {
    if let Some(Pushed { merged_commits: count @ 1.., .. }) = pushed {
        print::hint(format!("Took in {} that others had pushed.", units::count(*count, "commit")));
    }
    match pushed.filter(|pushed| pushed.commits > 0 || pushed.forced) {
        Some(Pushed { commit, commits, forced, .. }) => {
            let replaced = if *forced { ", in place of the agent's earlier ones" } else { "" };
            print::hint(format!(
                "Pushed {} to {branch}{replaced}. It is at {commit:.8}.",
                units::count(*commits, "commit")
            ));
        }
        None => print::hint(format!("Nothing to push: {branch} has all of the work.")),
    }
}
