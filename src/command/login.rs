//! `login` and `logout`: the owner's ChatGPT plan, in place of an API key.

mod callback;

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use towline_client::wire::api::{ChatgptCallback, ChatgptStatus, NewChatgptAttempt};

use self::callback::Listener;
use super::console::browser;
use crate::place::Place;
use crate::print::{self, Line};

/// As long as the server lets an attempt last.
const BROWSER_WAIT_MAX: Duration = Duration::from_secs(15 * 60);

const TERMS: &str = "Your agents will use your ChatGPT plan, also while they work in the background. OpenAI allows this \
                     only on a server that you alone control.";

#[derive(clap::Args)]
pub struct Provider {
    /// openai, for a ChatGPT Plus or Pro plan
    provider: String,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    provider: Provider,
    /// Only say who is signed in, and list the plan's models. It fails if no one is
    #[arg(long, conflicts_with_all = ["new_account", "no_open", "port"])]
    status: bool,
    /// Sign in to another account or workspace than last time
    #[arg(long)]
    new_account: bool,
    /// Only print the link
    #[arg(long)]
    no_open: bool,
    /// The port on 127.0.0.1 to which the browser comes back, for one that you forward with ssh [default: a free one]
    #[arg(long)]
    port: Option<u16>,
}

impl Provider {
    fn check(&self) -> Result<()> {
        match self.provider.trim().to_lowercase().as_str() {
            "openai" | "chatgpt" => Ok(()),
            "anthropic" | "claude" => bail!(
                "Anthropic's terms allow no other program to offer its sign-in or to pass a subscription's token on: \
                 set ANTHROPIC_API_KEY to a key from the Claude Console"
            ),
            other => bail!("there is no sign-in for {other:?}: the only one is openai"),
        }
    }
}

pub async fn login(args: Args, place: &Place) -> Result<()> {
    args.provider.check()?;
    let client = place.connect().await?;
    if args.status {
        return show(&client.chatgpt_status().await?);
    }
    let listener = Listener::bind(args.port).await?;
    let mut asked = NewChatgptAttempt::default();
    asked.port = listener.port()?;
    asked.new_account = args.new_account.then_some(true);
    let attempt = client.begin_chatgpt_sign_in(&asked).await?;
    print::hint(format!("{TERMS}\nContinue with ChatGPT:"));
    print::line(&Line::plain(&attempt.url))?;
    if !args.no_open && std::io::stdout().is_terminal() {
        let url = attempt.url.clone();
        tokio::spawn(async move {
            if let Err(error) = browser::open(&url).await {
                print::hint(format!("Open it yourself, as {error}."));
            }
        });
    }
    let query = tokio::time::timeout(BROWSER_WAIT_MAX, listener.query_with(&attempt.state)).await;
    let query = query.ok().context("the browser did not come back: run this again")??;
    // A server in the background may have exited meanwhile.
    let client = place.connect().await?;
    show(&client.finish_chatgpt_sign_in(&ChatgptCallback { ticket: attempt.ticket, query }).await?)
}

fn show(status: &ChatgptStatus) -> Result<()> {
    if !status.signed_in {
        bail!("no one is signed in with ChatGPT: run `towline login openai`");
    }
    let who = status.email.as_ref().map(|email| format!(", as {email}")).unwrap_or_default();
    print::hint(format!("You're using your ChatGPT plan{who}. Manage usage: {}", towline_model::PLAN_USAGE_URL));
    print::hint("It pays for these models. The first is the default when no API key is set.");
    status.models.iter().try_for_each(|model| print::line(&Line::plain(model)))
}

pub async fn logout(provider: Provider, place: &Place) -> Result<()> {
    provider.check()?;
    print::hint(match place.connect().await?.sign_out_of_chatgpt().await?.revoked {
        true => "Signed out of ChatGPT.",
        false => "Signed out here, but OpenAI did not confirm it. Disconnect Towline in ChatGPT's settings too.",
    });
    Ok(())
}
