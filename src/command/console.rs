//! `towline console`: a fresh sign-in link, printed and opened; or the end of every browser's session.

pub(super) mod browser;

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::place::Place;
use crate::print::{self, Line, Tone};

const ANSWER_WAIT_MAX: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// Only print the link
    #[arg(long)]
    no_open: bool,
    /// Sign all of this account's browsers out
    #[arg(long, conflicts_with = "no_open")]
    sign_out: bool,
}

#[derive(Deserialize)]
struct Link {
    path: String,
}

pub async fn open(args: Args, place: &Place) -> Result<()> {
    if args.sign_out {
        place.connect().await?.end_sessions().await?;
        print::hint("Every browser of this account is signed out.");
        return Ok(());
    }
    let client = place.connect_to_work().await?;
    // Tells of a bad address or token in the words that every command uses.
    client.server().await?;
    let token = place.folder()?.owner_token()?.context("set TOWLINE_TOKEN to your token for that server")?;
    let path = fresh_path(client.url(), &token).await.context("the server gave no sign-in link")?;
    let link = format!("{}/{}", client.url(), path.trim_start_matches('/'));
    print::line(&Line::of(Tone::Plain, &link))?;
    print::hint("The link signs one browser in, within 15 minutes.");
    if !args.no_open
        && std::io::stdout().is_terminal()
        && let Err(error) = browser::open(&link).await
    {
        print::hint(format!("Open it yourself, as {error}."));
    }
    Ok(())
}

async fn fresh_path(server: &str, token: &str) -> reqwest::Result<String> {
    let mut http = reqwest::Client::builder().timeout(ANSWER_WAIT_MAX).redirect(reqwest::redirect::Policy::none());
    if server.starts_with("http:") {
        // A proxy would see the token, and small images have no CA store to read.
        http = http.no_proxy().tls_certs_only([]);
    }
    let answer = http.build()?.post(format!("{server}/console/links")).bearer_auth(token).send().await?;
    Ok(answer.error_for_status()?.json::<Link>().await?.path)
}
