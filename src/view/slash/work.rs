//! `/diff` and `/apply`.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result};
use towline_checkout::Checkout;
use towline_client::Client;
use towline_client::wire::api::{AgentId, DiffQuery};

use crate::link::Link;
use crate::lookup::short;
use crate::print::{self, Line, Tone};
use crate::view::PatchStart;

/// How much of a patch goes into the scrollback. The diffstat after it counts all.
const PATCH_LINES_MAX: usize = 500;
const PATCH_BYTES_MAX: usize = 128 << 10;
const FILES_SHOWN_MAX: usize = 30;

/// `paths` are from the workspace's root.
pub async fn diff(client: &Client, id: AgentId, paths: &[String]) -> Result<Vec<Line>> {
    let mut query = DiffQuery::default();
    query.renames = Some(true);
    let paths = paths.iter().map(|path| path.trim_start_matches("/workspace/").trim_start_matches("./"));
    query.paths = paths.map(|path| path.trim_end_matches('/').to_owned()).collect();
    if query.paths.iter().any(|path| matches!(path.as_str(), "" | "." | "/workspace")) {
        query.paths.clear();
    }
    let stat = client.diffstat(id, &query).await?;
    if stat.files.is_empty() {
        let place = if query.paths.is_empty() { String::new() } else { format!(" at {}", query.paths.join(", ")) };
        return Ok(vec![Line::of(Tone::Dim, format!("Nothing has changed{place}."))]);
    }
    let start = PatchStart::read(client, id, &query, PATCH_BYTES_MAX).await?;
    let mut tone = print::patch_tones();
    let mut lines: Vec<_> = start.text.lines().take(PATCH_LINES_MAX).map(|line| Line::of(tone(line), line)).collect();
    if start.is_cut || start.text.lines().count() > PATCH_LINES_MAX {
        let rest = format!("… That is only its start. /diff PATH shows a part, and `towline diff {}` all.", short(id));
        lines.push(Line::of(Tone::Warning, rest));
    }
    lines.push(Line::default());
    Ok([lines, print::diffstat(&stat, FILES_SHOWN_MAX)].concat())
}

/// Runs `towline apply` as a process of its own, so that leaving the view cannot stop it half-way.
pub async fn apply(link: &Link, id: AgentId, paths: &[String], conflicts: bool) -> Result<Vec<Line>> {
    let mut command = link.place().command()?;
    // From the root, paths read as they do after `@`. Outside a repository, the command says what is wrong.
    if let Ok(checkout) = Checkout::find(Path::new(".")) {
        command.current_dir(checkout.root());
    }
    command.args(["apply", &id.to_string()]).args(conflicts.then_some("--conflicts"));
    command.args(paths.iter().map(|path| Path::new(".").join(path.trim_start_matches("/workspace/"))));
    let output = command.stdin(Stdio::null()).process_group(0).output().await;
    let said = output.context("cannot run `towline apply`")?.stderr;
    let line = |text: &str| Line::of(if text.starts_with("error: ") { Tone::Bad } else { Tone::Plain }, text);
    Ok(String::from_utf8_lossy(&said).lines().map(line).collect())
}
