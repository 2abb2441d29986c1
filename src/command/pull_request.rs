//! `pr`.

use anyhow::Result;
use towline_client::wire::api::{NewPullRequest, PullRequest};

use crate::link::Link;
use crate::lookup::Prefix;
use crate::place::Place;
use crate::print::{self, Line, Progress, Tone, text};
use crate::typed::{self, given};

#[derive(clap::Args)]
pub struct Args {
    /// The agent
    id: Prefix,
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
        let (opened, is_new) = Progress::new("pushing", None).during(client.open_pull_request(id, &new)).await?;
        (opened, if is_new { "Opened " } else { "Updated " })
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
