//! `cp`.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use futures_util::TryStreamExt;
use tokio::io::AsyncRead;
use tokio_util::io::ReaderStream;
use towline_client::wire::ContainerPath;
use towline_client::wire::endpoint::Attach;
use towline_client::{Container, Error};

use super::download::{self, Replacement};
use crate::link::Link;
use crate::place::Place;
use crate::print::Progress;
use crate::target::Target;

/// How much of a local file is read at once.
const READ_PIECE_BYTES: usize = 512 << 10;

#[derive(clap::Args)]
pub struct Args {
    /// A local file, - for standard input, or ID:PATH, where a relative PATH is from /workspace
    from: End,
    /// A local file or folder, - for standard output, or ID:PATH
    to: End,
}

#[derive(Debug, Clone, PartialEq)]
enum End {
    Standard,
    Local(PathBuf),
    Sandbox(Target, String),
}

impl FromStr for End {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let remote = text.split_once(':').and_then(|(id, path)| Some(Self::Sandbox(id.parse().ok()?, path.into())));
        Ok(remote.unwrap_or_else(|| if text == "-" { Self::Standard } else { Self::Local(text.into()) }))
    }
}

pub async fn copy(args: Args, place: &Place) -> Result<()> {
    match (args.from, args.to) {
        (End::Sandbox(id, from), End::Standard) => {
            download::to_stdout(join(&id, place).await?.read(sandbox_path(&from))).await
        }
        (End::Sandbox(id, from), End::Local(to)) => fetch(&id, sandbox_path(&from), to, place).await,
        (End::Local(from), End::Sandbox(id, to)) => put(&from, &id, &to, place).await,
        (End::Standard, End::Sandbox(id, to)) => {
            ensure!(!names_folder(&to), "standard input has no name: give the file's whole path after the colon");
            Ok(write(&join(&id, place).await?, sandbox_path(&to), tokio::io::stdin(), None).await?)
        }
        _ => {
            bail!("exactly one side must be in a sandbox: write it as ID:PATH, and a local name with a colon as ./NAME")
        }
    }
}

/// Attaches to an agent's sandbox.
pub async fn join(id: &Target, place: &Place) -> Result<Container> {
    join_at(id, None, place).await
}

/// With a checkpoint, attaches to a throw-away copy of its files instead.
pub async fn join_at(id: &Target, checkpoint: Option<u64>, place: &Place) -> Result<Container> {
    let link = Link::for_reading(place).await?;
    let id = id.id(&link.client()).await?;
    let attach = checkpoint.map_or_else(|| Attach::new(id), |number| Attach::at(id, number));
    Progress::new("waiting for the sandbox", None).during(link.attach(&attach)).await
}

/// Resolves a path as a shell in `/workspace` would, if there were no symlinks.
pub fn sandbox_path(text: &str) -> ContainerPath {
    let mut names = if text.starts_with('/') { Vec::new() } else { vec!["workspace".to_owned()] };
    for name in ContainerPath::from(text).0 {
        if name == ".." { drop(names.pop()) } else { names.push(name) }
    }
    ContainerPath(names)
}

fn names_folder(path: &str) -> bool {
    matches!(path.rsplit('/').next(), Some("" | "." | ".."))
}

async fn fetch(id: &Target, from: ContainerPath, mut to: PathBuf, place: &Place) -> Result<()> {
    if to.is_dir() || names_folder(&to.to_string_lossy()) {
        to.push(from.0.last().context("only a file can be copied: give its path after the colon")?);
    }
    let mut replacement = Replacement::begin(&to)?;
    let container = join(id, place).await?;
    let progress = Progress::new(format!("copying {from}"), None);
    let content = container.read(from).inspect_ok(progress.counter());
    progress.during(download::to_file(content, replacement.file())).await?;
    replacement.commit()
}

async fn put(from: &Path, id: &Target, to: &str, place: &Place) -> Result<()> {
    let unreadable = || format!("cannot read {}", from.display());
    let metadata = std::fs::metadata(from).with_context(unreadable)?;
    ensure!(!metadata.is_dir(), "{} is a folder: copy its files one by one, or a tar of it", from.display());
    let size = metadata.is_file().then_some(metadata.len());
    let open = async || tokio::fs::File::open(from).await.with_context(unreadable);
    let container = join(id, place).await?;
    let mut path = sandbox_path(to);
    if !names_folder(to) {
        // The protocol has no stat: only the refusal tells that the path is a folder. A pipe cannot be read twice.
        match write(&container, path.clone(), open().await?, size).await {
            Err(Error::Failed(failure)) if size.is_some() && failure.to_string().contains("is a directory") => {}
            written => return Ok(written?),
        }
    }
    path.0.push(from.file_name().unwrap_or_default().to_string_lossy().into());
    Ok(write(&container, path, open().await?, size).await?)
}

async fn write(container: &Container, to: ContainerPath, from: impl AsyncRead, size: Option<u64>) -> Result<(), Error> {
    let progress = Progress::new(format!("copying to {to}"), size);
    let content = ReaderStream::with_capacity(from, READ_PIECE_BYTES).inspect_ok(progress.counter());
    progress.during(container.write(to, content)).await
}

#[test]
fn paths_read_as_they_do_in_a_shell() {
    let paths = ["a//b/", "./a/../b", "../tmp/x", "/../etc", ""].map(|path| sandbox_path(path).to_string());
    assert_eq!(paths, ["/workspace/a/b", "/workspace/b", "/tmp/x", "/etc", "/workspace"]);
    assert_eq!("./abc:d".parse(), Ok(End::Local("./abc:d".into())));
    assert_eq!("ABC:d:e".parse(), Ok(End::Sandbox("abc".parse().unwrap(), "d:e".into())));
}
