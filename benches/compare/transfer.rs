//! A large file into a sandbox and out again, against `podman cp`.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use tokio::process::Command;
use towline_client::Container;

use crate::lab::{self, Lab};
use crate::podman::{LIVE, Podman};
use crate::processes::{FLAT_BYTES_MAX, Growth};
use crate::sampling::{Rounds, timed};
use crate::table::{Line, Target};
use crate::towline::{Towline, shell, shell_run};

const ROUNDS: Rounds = Rounds { warm: 0, kept: 5 };
const PIECE_BYTES: usize = 1 << 20;
const PIECES: usize = 512;
const INSIDE: &str = "/workspace/payload";

/// 512 MiB that have no holes and do not compress.
pub fn write_payload(path: &Path) -> io::Result<()> {
    let (mut file, mut piece, mut random) = (File::create(path)?, vec![0; PIECE_BYTES], fastrand::Rng::new());
    random.fill(&mut piece);
    for number in 0..PIECES {
        // So that pieces out of order do not compare equal.
        piece[..size_of::<usize>()].copy_from_slice(&number.to_le_bytes());
        file.write_all(&piece)?;
    }
    file.sync_all()
}

pub async fn both_ways(lab: &Lab) -> Result<Vec<Line>> {
    let scratch = lab.scratch()?;
    let folder = scratch.path().to_str().context("TOWLINE_BENCH is not UTF-8")?;
    let (original, copy) = (format!("{folder}/original"), format!("{folder}/copy"));
    write_payload(original.as_ref())?;

    let podman = Podman::with_container(lab).await?;
    let in_podman = format!("{LIVE}:/payload");
    let towline = Towline::start(lab, None, &[]).await?;
    let container = towline.client.connect().await?.run(&shell_run()).await?;
    shell(&container, "true").await?;
    let growth = Growth::from_now(towline.processes())?;

    let check_copy = async || {
        lab::output(Command::new("cmp").args([&original, &copy])).await?;
        anyhow::Ok(fs::remove_file(&copy)?)
    };
    let round = async || {
        let ours_in = on_idle_disk(copy_in(&container, &original)).await?;
        let ours_out = on_idle_disk(copy_out(&container, &copy)).await?;
        check_copy().await?;
        shell(&container, &format!("rm {INSIDE}")).await?;

        let theirs_in = on_idle_disk(podman.call(&["cp", &original, &in_podman])).await?;
        let theirs_out = on_idle_disk(podman.call(&["cp", &in_podman, &copy])).await?;
        check_copy().await?;
        podman.call(&["exec", LIVE, "rm", "/payload"]).await?;
        Ok([ours_out, theirs_out, ours_in, theirs_in])
    };
    let [ours_out, theirs_out, ours_in, theirs_in] = ROUNDS.medians(round).await?;
    Ok(vec![
        Line::times("512 MiB out, to a file", ours_out, ("`podman cp`", theirs_out), Target::Below(1.0)),
        Line::times("512 MiB in, from a file", ours_in, ("`podman cp`", theirs_in), Target::Below(1.0)),
        Line::memory("growth of server and proxy in those copies", growth.bytes()?, FLAT_BYTES_MAX),
    ])
}

/// No copy pays for writing back the one before it.
async fn on_idle_disk<T>(copy: impl Future<Output = Result<T>>) -> Result<Duration> {
    rustix::fs::sync();
    Ok(timed(copy).await?.0)
}

// These two block the main thread only. The connection has a task of its own.

async fn copy_in(container: &Container, from: &str) -> Result<()> {
    let file = File::open(from)?;
    let pieces = std::iter::from_fn(|| {
        let mut piece = Vec::with_capacity(PIECE_BYTES);
        let read = (&file).take(PIECE_BYTES as u64).read_to_end(&mut piece);
        read.map(|bytes| (bytes > 0).then(|| Bytes::from(piece))).transpose()
    });
    Ok(container.write(INSIDE, stream::iter(pieces)).await?)
}

async fn copy_out(container: &Container, to: &str) -> Result<()> {
    let (mut file, mut pieces) = (File::create(to)?, container.read(INSIDE));
    while let Some(piece) = pieces.try_next().await? {
        file.write_all(&piece)?;
    }
    Ok(())
}
