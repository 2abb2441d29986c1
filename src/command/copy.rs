//! `cp`.

mod folder;
mod left_out;
mod pack;
mod unpack;

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::io::AsyncRead;
use tokio_util::io::ReaderStream;
use towline_client::wire::ContainerPath;
use towline_client::wire::endpoint::Attach;
use towline_client::{Container, Error, Streamed};

use self::unpack::Destination;
use super::download::{self, Replacement};
use crate::link::Link;
use crate::place::Place;
use crate::print::Progress;
use crate::target::Target;

/// How much of a local file is read at once.
const READ_PIECE_BYTES: usize = 512 << 10;

#[derive(clap::Args)]
pub struct Args {
    /// A local file or folder, - for standard input, or ID:PATH, where a relative PATH is from /workspace. With no ID, it is this repository's newest agent. FOLDER/. is what is in a folder
    from: End,
    /// A local file or folder, - for standard output, or ID:PATH
    to: End,
    /// Folders are copied without it too
    #[arg(short = 'r', short_alias = 'R', long = "recursive", hide = true)]
    _recursive: bool,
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
            let container = join(&id, place).await?;
            let from = sandbox_path(&from);
            let content = match read(&container, &from).await? {
                Some(content) => content,
                None if io::stdout().is_terminal() => bail!("{from} is a folder: pipe its tar, or name a destination"),
                None => folder::archive(&container, &from).await?,
            };
            download::to_stdout(content).await
        }
        (End::Sandbox(id, from), End::Local(to)) => fetch(&id, &from, to, place).await,
        (End::Local(from), End::Sandbox(id, to)) if from.is_dir() => put_folder(from, &id, &to, place).await,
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

/// Whether a folder's path stands for what is in it, as `src/.` does.
fn names_contents(path: &str) -> bool {
    matches!(path.trim_end_matches('/').rsplit('/').next(), Some("." | ".."))
}

/// The protocol has no stat: only a refusal tells that a path is a folder.
fn is_folder(error: &Error) -> bool {
    matches!(error, Error::Failed(failure) if failure.to_string().to_lowercase().contains("is a directory"))
}

/// None for a folder.
async fn read(container: &Container, path: &ContainerPath) -> Result<Option<Streamed<Bytes>>, Error> {
    if path.0.is_empty() {
        return Ok(None);
    }
    let mut content = container.read(path.clone());
    match content.try_next().await {
        Err(error) if is_folder(&error) => Ok(None),
        first => Ok(Some(stream::iter(first?.map(Ok)).chain(content).boxed())),
    }
}

async fn fetch(id: &Target, written: &str, mut to: PathBuf, place: &Place) -> Result<()> {
    let from = sandbox_path(written);
    let container = join(id, place).await?;
    let Some(content) = read(&container, &from).await? else {
        let name = from.0.last().filter(|_| !names_contents(written));
        return folder::fetch(&container, &from, destination(to, name)?).await;
    };
    if to.is_dir() || names_folder(&to.to_string_lossy()) {
        to.extend(from.0.last());
        // The user has not named this path, and an earlier copy may have put the link there.
        ensure!(!to.is_symlink(), "{} is a symlink: remove it, or name it as the destination", to.display());
    }
    let mut replacement = Replacement::begin(&to)?;
    let progress = Progress::new(format!("copying {from}"), None);
    progress.during(download::to_file(content.inspect_ok(progress.counter()), replacement.file())).await?;
    replacement.commit()
}

/// A folder goes under its `name` into one that exists, and otherwise becomes `to`.
fn destination(to: PathBuf, name: Option<&String>) -> Result<Destination> {
    if to.is_dir() {
        return Ok(Destination { folder: to, name: name.map(Into::into) });
    }
    ensure!(!to.exists(), "{} is a file, so a folder cannot be copied to it", to.display());
    let parent = to.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    ensure!(parent.is_dir(), "cannot write {}: make the folder {} first", to.display(), parent.display());
    Ok(Destination { folder: parent.into(), name: Some(to.file_name().context("the destination has no name")?.into()) })
}

async fn put_folder(from: PathBuf, id: &Target, to: &str, place: &Place) -> Result<()> {
    let container = join(id, place).await?;
    let mut parent = sandbox_path(to);
    let name = match read(&container, &parent).await {
        Ok(None) => from.file_name().filter(|_| !names_contents(&from.to_string_lossy())).map(Into::into),
        Ok(Some(_)) => bail!("{parent} is a file, so a folder cannot be copied to it"),
        // It is not there. If it cannot be made either, `tar` says why.
        Err(Error::Failed(_)) => parent.0.pop().map(Into::into),
        Err(error) => return Err(error.into()),
    };
    folder::put(container.into(), from, &parent, name).await
}

async fn put(from: &Path, id: &Target, to: &str, place: &Place) -> Result<()> {
    let unreadable = || format!("cannot read {}", from.display());
    let metadata = std::fs::metadata(from).with_context(unreadable)?;
    let size = metadata.is_file().then_some(metadata.len());
    let open = async || tokio::fs::File::open(from).await.with_context(unreadable);
    let container = join(id, place).await?;
    let mut path = sandbox_path(to);
    if !names_folder(to) {
        // A pipe cannot be read twice.
        match write(&container, path.clone(), open().await?, size).await {
            Err(error) if size.is_some() && is_folder(&error) => {}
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
