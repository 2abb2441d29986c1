//! Gives a workspace that Towline 0.1.0 made the starting version that its diff is against.
//!
//! That release kept the start inside the sandbox, in one file: every working file's content, then an index in
//! postcard's encoding, then the index's offset as `u64be`. The agent can write there, so none of it is trusted.

use std::collections::BTreeMap;

use futures_util::stream::{self, StreamExt};
use serde::Deserialize;
use towline_link::Link;
use towline_link::snapshot::{Entry, Kind, Source};
use towline_wire::ContainerPath;
use towline_wire::api::AccountId;

use super::file::{File, Mode};
use super::input::Input;
use super::{WORKSPACE, compute, names, working_path};
use crate::{ContentId, Error, Mark, Piece, Result, Stored, Version, VersionWriter, Versions};

const START_PATH: &str = "/.towline/start";
/// No larger one was written.
const INDEX_BYTES_MAX: u64 = 256 << 20;
/// The most that is stored of the starting contents.
const START_BYTES_MAX: u64 = 64 << 30;
const PATH_BYTES_MAX: usize = 64 << 10;

#[derive(Deserialize)]
struct Recorded {
    path: Vec<u8>,
    mode: Mode,
    offset: u64,
    size: u64,
    /// The inode, size, modification time and change time.
    _stamp: Option<(u64, u64, Time, Time)>,
}

type Time = (i64, u32);

/// The file at [`START_PATH`].
pub(super) trait StartRecord: Sync {
    /// `None` if the agent had no checkout.
    fn open(&self) -> impl Future<Output = Result<Option<Input<'static>>>> + Send;
}

impl StartRecord for Link {
    async fn open(&self) -> Result<Option<Input<'static>>> {
        if self.read_text(START_PATH, 1).await?.is_none() {
            return Ok(None);
        }
        let pieces = self.read(&ContainerPath(START_PATH.split('/').skip(1).map(Into::into).collect())).await?;
        let pieces = stream::unfold(pieces, async |mut pieces| Some((pieces.next().await?, pieces)));
        Ok(Some(Input::new(pieces.map(|piece| Ok(Piece::Data(piece?))))))
    }
}

impl Versions {
    /// Appends a version in which the working files are as the agent found them, and then `latest` again. The first
    /// becomes the unpacked version and the base. Returns the second.
    ///
    /// `latest` must have just been captured. The base is marked last: until it is, capture and call this again.
    pub async fn adopt_first_release(
        &self,
        account: AccountId,
        workspace: &str,
        fence: u64,
        link: &Link,
        latest: Version,
    ) -> Result<Version> {
        adopt(self, account, workspace, fence, link, latest).await
    }
}

pub(super) async fn adopt(
    versions: &Versions,
    account: AccountId,
    workspace: &str,
    fence: u64,
    record: &impl StartRecord,
    latest: Version,
) -> Result<Version> {
    if let Some(unpacked) = versions.record(workspace).await?.and_then(|record| record.unpacked) {
        versions.mark(account, workspace, Mark::Base(unpacked)).await?;
        return Ok(latest);
    }
    let present = versions.listing(account, workspace, latest, |path| working_path(path).is_some()).await?;
    let mut writer = versions.writer(account, workspace, fence);
    let start = store_start(&mut writer, record).await?;
    let changes = compute(move |_| differences(start, present)).await;
    for (path, (then, _)) in &changes {
        writer.push(path.clone(), then.clone()).await?;
    }
    let base = writer.commit(latest).await?;

    let mut writer = versions.writer(account, workspace, fence);
    for (path, (_, now)) in changes {
        writer.push(path, now).await?;
    }
    let latest = writer.commit(base).await?;
    versions.mark(account, workspace, Mark::Unpacked(base)).await?;
    versions.mark(account, workspace, Mark::Base(base)).await?;
    Ok(latest)
}

type Files = BTreeMap<Vec<u8>, Stored>;
type ThenAndNow = (Option<Stored>, Option<Stored>);

/// New files that are ignored are among these too, since every file of the unpacked version counts as tracked.
fn differences(start: Files, mut present: Files) -> BTreeMap<Vec<u8>, ThenAndNow> {
    let in_git = |stored: &Stored| File::of(stored.clone()).map(|file| (file.mode, file.content));
    let mut changes = BTreeMap::new();
    for (path, then) in start {
        let now = present.remove(&path);
        if now.as_ref().is_none_or(|now| now.entry.kind != then.entry.kind || in_git(now) != in_git(&then)) {
            changes.insert(path, (Some(then), now));
        }
    }
    changes.extend(present.into_iter().map(|(path, now)| (path, (None, Some(now)))));
    changes
}

/// Stores the recorded contents, and lists them with their folders. An agent that had no checkout has none.
async fn store_start(writer: &mut VersionWriter, record: &impl StartRecord) -> Result<Files> {
    let mut files = Files::new();
    let Some(index) = read_index(record).await? else { return Ok(files) };
    let mut input = record.open().await?.ok_or_else(damaged)?;
    for Recorded { path, mode, size, .. } in index {
        let file = match mode {
            Mode::Symlink => stored(Kind::Symlink { target: input.read(size).await? }, 0o777, 0, ContentId::None),
            Mode::Plain => stored(Kind::File, 0o644, size, store(writer, &mut input, size).await?),
            Mode::Executable => stored(Kind::File, 0o755, size, store(writer, &mut input, size).await?),
        };
        let path = [WORKSPACE, &path].concat();
        for slash in memchr::memrchr_iter(b'/', &path).take_while(|&slash| slash >= WORKSPACE.len()) {
            if files.insert(path[..slash].into(), stored(Kind::Folder, 0o755, 0, ContentId::None)).is_some() {
                break;
            }
        }
        files.insert(path, file);
    }
    Ok(files)
}

async fn store(writer: &mut VersionWriter, input: &mut Input<'_>, size: u64) -> Result<ContentId> {
    let mut left = size;
    while left > 0 {
        let piece = input.more(left).await?;
        left -= piece.len() as u64;
        writer.write(&piece).await?;
    }
    writer.finish_file().await
}

fn stored(kind: Kind, mode: u32, size: u64, content: ContentId) -> Stored {
    let source = Source::Written;
    let entry =
        Entry { kind, source, mode, uid: 0, gid: 0, modified: (0, 0), size, checksum: 0, link: None, stamp: None };
    Stored { entry, content }
}

/// The link reads a file only from its start, so it takes one pass to find the index and another to get it.
async fn read_index(record: &impl StartRecord) -> Result<Option<Vec<Recorded>>> {
    const TRAILER_BYTES: usize = size_of::<u64>();
    let Some(mut input) = record.open().await? else { return Ok(None) };
    let mut size = 0u64;
    let mut tail = Vec::new();
    while size <= START_BYTES_MAX
        && let Some(piece) = input.next(u64::MAX).await?
    {
        size += piece.len() as u64;
        tail.extend_from_slice(&piece[piece.len().saturating_sub(TRAILER_BYTES)..]);
        tail.drain(..tail.len().saturating_sub(TRAILER_BYTES));
    }
    let index_start = u64::from_be_bytes(tail.try_into().map_err(|_| damaged())?);
    let length = (size - TRAILER_BYTES as u64).checked_sub(index_start);
    let length = length.filter(|&length| length <= INDEX_BYTES_MAX && size <= START_BYTES_MAX).ok_or_else(damaged)?;

    let mut input = record.open().await?.ok_or_else(damaged)?;
    input.skip(index_start).await?;
    let index = input.read(length).await?;
    compute(move |_| parse_index(&index, index_start)).await.map(Some).ok_or_else(damaged)
}

/// `None` unless the entries have plain paths, and their contents follow each other up to `contents_end`.
fn parse_index(mut index: &[u8], contents_end: u64) -> Option<Vec<Recorded>> {
    let mut entries = Vec::new();
    let mut offset = 0u64;
    // Each file's folders are listed too, and a deep path has many.
    let mut listed_bytes = 0;
    let mut previous = Vec::new();
    while !index.is_empty() {
        let entry: Recorded;
        (entry, index) = postcard::take_from_bytes(index).ok()?;
        let is_plain = names(&entry.path).all(|name| !matches!(name, b"" | b"." | b"..") && !name.contains(&0));
        let target_bytes = if entry.mode == Mode::Symlink { entry.size } else { 0 };
        if !is_plain || entry.offset != offset || target_bytes.max(entry.path.len() as u64) > PATH_BYTES_MAX as u64 {
            return None;
        }
        let shared = entry.path.iter().zip(&previous).take_while(|(a, b)| a == b).count();
        let new_folders = memchr::memchr_iter(b'/', &entry.path[shared..]).count();
        listed_bytes += (new_folders as u64 + 1) * (entry.path.len() + size_of::<Stored>()) as u64 + target_bytes;
        offset = offset.checked_add(entry.size).filter(|_| listed_bytes <= 4 * INDEX_BYTES_MAX)?;
        previous.clone_from(&entry.path);
        entries.push(entry);
    }
    (offset == contents_end).then_some(entries)
}

fn damaged() -> Error {
    Error::Damaged(format!("{START_PATH}, the record of the agent's starting state, has been damaged"))
}
