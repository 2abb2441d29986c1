//! A large file into a sandbox and out again, against `podman cp`, and what it does to other requests.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::process::Command;
use tokio::task::JoinHandle;
use towline_client::Container;

use crate::lab::{self, Lab};
use crate::podman::{LIVE, Podman};
use crate::processes::{FLAT_BYTES_MAX, Growth};
use crate::sampling::{Rounds, p99, timed};
use crate::table::{Line, Target};
use crate::towline::{Towline, shell, shell_run};

const ROUNDS: Rounds = Rounds { warm: 0, kept: 3 };
const PIECE_BYTES: usize = 1 << 20;
const PIECES: usize = 512;
const INSIDE: &str = "/workspace/payload";

/// 512 MiB that have no holes and do not compress.
pub fn write_payload(path: &Path) -> io::Result<()> {
    let mut file = File::create(path)?;
    let mut piece = vec![0; PIECE_BYTES];
    let mut random = fastrand::Rng::new();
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
    let original = format!("{folder}/original");
    let copy = format!("{folder}/copy");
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
        let ours_in = on_idle_disk(scratch.path(), copy_in(&container, &original)).await?;
        let ours_out = on_idle_disk(scratch.path(), copy_out(&container, &copy)).await?;
        check_copy().await?;
        shell(&container, &format!("rm {INSIDE}")).await?;

        let theirs_in = on_idle_disk(scratch.path(), podman.call(&["cp", &original, &in_podman])).await?;
        let theirs_out = on_idle_disk(scratch.path(), podman.call(&["cp", &in_podman, &copy])).await?;
        check_copy().await?;
        podman.call(&["exec", LIVE, "rm", "/payload"]).await?;
        Ok([ours_out, theirs_out, ours_in, theirs_in])
    };
    let [ours_out, theirs_out, ours_in, theirs_in] = ROUNDS.medians(round).await?;
    Ok(vec![
        Line::times("512 MiB out, to a file", ours_out, ("`podman cp`", theirs_out), Target::AtMost(0.5)),
        Line::times("512 MiB in, from a file", ours_in, ("`podman cp`", theirs_in), Target::AtMost(0.75)),
        Line::memory("growth of server and proxy in those copies", growth.bytes()?, FLAT_BYTES_MAX),
    ])
}

/// Reads a small file again and again: on an idle socket, then while 1 GiB goes in, then while it comes out.
pub async fn fairness(lab: &Lab) -> Result<Vec<Line>> {
    let towline = Towline::start(lab, None, &[]).await?;
    let container = Arc::new(towline.client.connect().await?.run(&shell_run()).await?);
    shell(&container, "printf small > small").await?;
    let during = async |bulk: JoinHandle<Result<()>>| {
        let mut times = Vec::new();
        while !bulk.is_finished() {
            let (time, pieces) =
                timed(async { container.read("/workspace/small").try_collect::<Vec<_>>().await }).await?;
            ensure!(pieces.concat() == b"small", "the small file came back changed");
            times.push(time);
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        bulk.await?.map(|()| p99(times))
    };
    let writer = container.clone();
    let reader = container.clone();
    let piece = Bytes::from(vec![b'x'; PIECE_BYTES]);
    let idle = during(tokio::spawn(tokio::time::sleep(Duration::from_secs(1)).map(Ok))).await?;
    let inward = async move { Ok(writer.write(INSIDE, stream::repeat(piece).take(2 * PIECES).map(Ok)).await?) };
    let inward = during(tokio::spawn(inward)).await?;
    rustix::fs::sync();
    let outward = async move {
        let bytes = reader.read(INSIDE).try_fold(0, async |bytes, piece| Ok(bytes + piece.len())).await?;
        ensure!(bytes == 2 * PIECES * PIECE_BYTES, "only {bytes} bytes came out");
        Ok(())
    };
    let outward = during(tokio::spawn(outward)).await?;
    let line = |measure, ours| Line::added(measure, ours, ("idle", idle), Duration::from_millis(10));
    Ok(vec![line("a small read while 1 GiB goes in (p99)", inward), line("the same, while it comes out", outward)])
}

/// No copy pays for writing back the one before it. Nor does one pay for pages that a virtual machine has given back to
/// its host, as the first side would and the second not: a file of the same size is written and dropped just before.
async fn on_idle_disk<T>(folder: &Path, copy: impl Future<Output = Result<T>>) -> Result<Duration> {
    rustix::fs::sync();
    let mut dropped = tempfile::tempfile_in(folder)?;
    let piece = vec![1; PIECE_BYTES / 4];
    (0..4 * PIECES).try_for_each(|_| dropped.write_all(&piece))?;
    drop(dropped);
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
    let mut file = File::create(to)?;
    let mut pieces = container.read(INSIDE);
    while let Some(piece) = pieces.try_next().await? {
        file.write_all(&piece)?;
    }
    Ok(())
}
