//! A folder's way into or out of a sandbox: as a stream, to or from the image's own `tar`.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;
use tokio_util::io::{StreamReader, SyncIoBridge};
use towline_client::wire::channel::{Exec, ExecOutput};
use towline_client::wire::{ContainerPath, Failure};
use towline_client::{Container, Error, Process, Streamed};

use super::pack::pack;
use super::unpack::{Destination, unpack};
use crate::print::Progress;

/// How much of what `tar` says on stderr goes into an error.
const COMPLAINT_BYTES_MAX: usize = 4 << 10;
const WRITE_BUFFER_BYTES: usize = 256 << 10;

/// What is in the folder, as a tar.
pub async fn archive(container: &Container, folder: &ContainerPath) -> Result<Streamed<Bytes>> {
    Ok(stdout(tar(container, &["-c", "-f", "-", "-C", &folder.to_string(), "."]).await?.output))
}

pub async fn fetch(container: &Container, from: &ContainerPath, to: Destination) -> Result<()> {
    let progress = Progress::new(format!("copying {from}"), None);
    let archive = archive(container, from).await?.inspect_ok(progress.counter()).map_err(io::Error::other);
    let archive = SyncIoBridge::new(StreamReader::new(archive));
    progress.during(spawn_blocking(move || unpack(archive, &to))).await??.report();
    Ok(())
}

/// Makes `from` the folder `name` in `parent`. With no name, what is in it goes into `parent` itself.
pub async fn put(
    container: Arc<Container>,
    from: PathBuf,
    parent: &ContainerPath,
    name: Option<PathBuf>,
) -> Result<()> {
    // The files become the sandbox's user's, keep their modes, and are new to build tools.
    let Process { input, output, .. } = tar(&container, &["-x", "-opm", "-f", "-", "-C", &parent.to_string()]).await?;
    let progress = Progress::new(format!("copying {}", from.display()), None);
    let mut input = BufWriter::with_capacity(WRITE_BUFFER_BYTES, SyncIoBridge::new(input));
    let is_there = {
        let (container, parent) = (container.clone(), parent.to_string());
        move |name: &Path| {
            let path = ContainerPath::from(format!("{parent}/{}", name.display()).as_str());
            match Handle::current().block_on(super::read(&container, &path)) {
                Ok(_) => Ok(true),
                Err(Error::Failed(_)) => Ok(false),
                Err(error) => Err(anyhow::Error::from(error)),
            }
        }
    };
    let packing = spawn_blocking(move || {
        let left_out = pack(&from, name.as_deref(), is_there, &mut input)?;
        input.flush()?;
        anyhow::Ok(left_out)
    });
    let unpacking = stdout(output).try_for_each(async |_| Ok(()));
    let (packed, unpacked) = progress.during(async { tokio::join!(packing, unpacking) }).await;
    // Either side's failure makes the other fail, so both may have something to say.
    match (packed?, unpacked) {
        (Ok(left_out), Ok(())) => left_out.report(),
        (Err(here), Ok(())) => return Err(here),
        (Ok(_), Err(there)) => return Err(there.into()),
        (Err(here), Err(there)) => return Err(anyhow!("{here:#}\n{there}")),
    }
    Ok(())
}

async fn tar(container: &Container, arguments: &[&str]) -> Result<Process> {
    container.exec(&Exec::new(["tar"].iter().chain(arguments).copied())).await.map_err(|error| match error {
        Error::Failed(failure) if failure.kind().as_deref() == Some("command") => {
            anyhow!(
                "a folder can be copied only with `tar` in the sandbox ({failure}): install it, or copy single files"
            )
        }
        error => error.into(),
    })
}

/// It ends in an error, with the program's own words, unless the program succeeds.
fn stdout(output: Streamed<ExecOutput>) -> Streamed<Bytes> {
    let pieces = stream::try_unfold((output, Vec::new()), async |(mut output, mut complaint)| {
        loop {
            match output.try_next().await?.ok_or(Error::Ended)? {
                ExecOutput::Stdout(bytes) => return Ok(Some((bytes, (output, complaint)))),
                ExecOutput::Stderr(bytes) => {
                    complaint.extend(bytes.into_iter().take(COMPLAINT_BYTES_MAX - complaint.len()))
                }
                ExecOutput::Exited(0) => return Ok(None),
                ExecOutput::Exited(code) => {
                    let said = String::from_utf8_lossy(&complaint);
                    let message =
                        format!("the copy is not complete: in the sandbox, tar exited with {code}\n{}", said.trim());
                    return Err(Error::Failed(Failure::new("file", message)));
                }
                ExecOutput::Failed(failure) => return Err(Error::Failed(failure)),
            }
        }
    });
    pieces.fuse().boxed()
}
