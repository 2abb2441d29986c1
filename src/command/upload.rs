//! Sending a working tree: all of it, or what differs from an upload that the server has already.
//!
//! What each upload held is kept in the user's cache folder, under the agent's id. Losing that only costs a whole upload.

use std::fs::{self, DirBuilder};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::oneshot;
use tokio_util::io::{ReaderStream, SyncIoBridge};
use towline_checkout::Packed;
use towline_checkout::manifest::Manifest;
use towline_client::wire::api::AgentId;
use towline_client::{Client, Error};

use crate::print::Progress;

/// The buffers between the archiver and the socket.
const PIECE_BYTES: usize = 256 << 10;
/// How many uploads of one working tree are remembered, since their agents may be erased.
const REMEMBERED_MAX: usize = 4;
/// A working tree that has not been uploaded for this long is forgotten.
const REMEMBERED_TIME_MAX: Duration = Duration::from_secs(30 * 24 * 3600);

pub type Tar = BoxStream<'static, io::Result<Bytes>>;

/// Has `pack` write an archive of the tree at `root` while `send` sends it. Both are given the earlier upload that it
/// builds on, if there is one. Should the server refuse that, they are called again with none.
pub async fn upload<T>(
    client: &Client,
    root: &Path,
    pack: impl Fn(Option<&Manifest>, &mut dyn Write) -> io::Result<Packed> + Send + Sync + 'static,
    send: impl AsyncFn(Option<AgentId>, Tar) -> Result<T, Error>,
) -> Result<(T, Packed)> {
    let pack = Arc::new(pack);
    let mut earlier = find_earlier(client, root).await;
    loop {
        let (base, manifest) = earlier.take().unzip();
        let (writer, reader) = tokio::io::duplex(PIECE_BYTES);
        let mut writer = BufWriter::with_capacity(PIECE_BYTES, SyncIoBridge::new(writer));
        let pack = pack.clone();
        let packing = tokio::task::spawn_blocking(move || {
            let packed = pack(manifest.as_ref(), &mut writer)?;
            writer.flush().map(|()| packed)
        });
        // An archive that broke off must fail the request, and not end as if it were whole.
        let (report, packed) = oneshot::channel();
        let verdict = stream::once(async {
            let _ = report.send(packing.await??);
            Ok(Bytes::new())
        });
        let progress = Progress::new("copying the repository", None);
        let tar = ReaderStream::with_capacity(reader, PIECE_BYTES).chain(verdict).inspect_ok(progress.counter());
        match progress.during(send(base, tar.boxed())).await {
            Ok(answer) => {
                return Ok((answer, packed.await.context("the server answered before it had the whole repository")?));
            }
            Err(Error::Refused(refusal)) if base.is_some() && refusal.message.contains("that it builds on") => {}
            Err(Error::Content(error)) => return Err(error.into()),
            Err(error) => return Err(error.into()),
        }
    }
}

/// Notes what the agent was started with, and forgets what is old.
pub fn remember(root: &Path, agent: AgentId, manifest: &Manifest) -> io::Result<()> {
    let folder = folder_of(root).ok_or(io::ErrorKind::NotFound)?;
    // It has the names of the user's files.
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    let mut file = tempfile::NamedTempFile::new_in(&folder)?;
    file.write_all(&manifest.encode())?;
    file.persist(folder.join(agent.to_string()))?;
    newest_first(&folder).iter().skip(REMEMBERED_MAX).try_for_each(|(_, path)| fs::remove_file(path))?;
    let is_old = |time: &SystemTime| time.elapsed().is_ok_and(|age| age > REMEMBERED_TIME_MAX);
    let trees = folder.parent().map(newest_first).unwrap_or_default();
    trees.iter().filter(|(time, _)| is_old(time)).try_for_each(|(_, path)| fs::remove_dir_all(path))
}

/// The newest upload of this tree whose agent's first files the server has stored.
async fn find_earlier(client: &Client, root: &Path) -> Option<(AgentId, Manifest)> {
    for (_, path) in newest_first(&folder_of(root)?) {
        if let Some(id) = path.file_name().and_then(|name| name.to_str()?.parse().ok())
            && client.agent(id).await.is_ok_and(|agent| agent.checkpoint.is_some())
            && let Some(manifest) = fs::read(&path).ok().and_then(|bytes| Manifest::decode(&bytes))
        {
            return Some((id, manifest));
        }
    }
    None
}

fn folder_of(root: &Path) -> Option<PathBuf> {
    let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let cache = cache.or_else(|| Some(Path::new(&std::env::var_os("HOME")?).join(".cache")))?;
    Some(
        cache.join(format!("towline/uploads/{:016x}", xxhash_rust::xxh3::xxh3_64(root.as_os_str().as_encoded_bytes()))),
    )
}

fn newest_first(folder: &Path) -> Vec<(SystemTime, PathBuf)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut entries: Vec<_> =
        entries.filter_map(|it| Some((it.metadata().ok()?.modified().ok()?, it.path()))).collect();
    entries.sort_by(|a, b| b.cmp(a));
    entries
}
