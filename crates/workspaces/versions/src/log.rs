//! Reading a workspace's log: what a version holds, and how two differ.

mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::Included;

use towline_content::{ContentId, Reader};
use towline_link::snapshot::Entry;
use towline_wire::api::AccountId;

pub(crate) use self::writer::Draft;
pub use self::writer::VersionWriter;
use crate::manifest::{self, Manifest};
use crate::{Error, Result, Stored, Version, Versions};

/// How often work is begun again because the log was thinned, or a pack repacked, under it.
pub(crate) const ATTEMPTS_MAX: usize = 10;

/// A path, with what it has in the version compared from and in the one compared to.
pub type Difference = (Vec<u8>, Option<Stored>, Option<Stored>);

pub(crate) type Listing = BTreeMap<Vec<u8>, Stored>;

/// The sum of some versions. `None` for a path that is gone.
pub(crate) type Changes = BTreeMap<Vec<u8>, Option<Stored>>;

/// Numbers and manifests, oldest first.
pub(crate) type Manifests = [(Version, Vec<u8>)];

impl Versions {
    /// The wanted paths of a version. It reads the whole log up to there.
    pub async fn listing(
        &self,
        account: AccountId,
        workspace: &str,
        version: Version,
        wanted: impl Fn(&[u8]) -> bool,
    ) -> Result<BTreeMap<Vec<u8>, Stored>> {
        let mut attempts = 0;
        loop {
            let log = self.store.version_log(account, workspace, version).await??;
            match sum(&mut self.reader(account), &log.manifests, |_, _| true, &wanted).await {
                Err(error) if may_retry(&error, &mut attempts) => {}
                changes => return changes.map(present),
            }
        }
    }

    /// The paths of a version that begin with `prefix`. It reads only the blocks of the log that can hold them.
    pub(crate) async fn beneath(
        &self,
        account: AccountId,
        workspace: &str,
        version: Version,
        prefix: &[u8],
    ) -> Result<Listing> {
        let may_hold = |first: &[u8], last: &[u8]| last >= prefix && (first <= prefix || first.starts_with(prefix));
        let mut attempts = 0;
        loop {
            let log = self.store.version_log(account, workspace, version).await??;
            match sum(&mut self.reader(account), &log.manifests, may_hold, |path| path.starts_with(prefix)).await {
                Err(error) if may_retry(&error, &mut attempts) => {}
                changes => return changes.map(present),
            }
        }
    }

    /// Those of `paths` that a version has. It reads only the blocks of the log that can hold them.
    pub async fn lookup(
        &self,
        account: AccountId,
        workspace: &str,
        version: Version,
        paths: BTreeSet<Vec<u8>>,
    ) -> Result<BTreeMap<Vec<u8>, Stored>> {
        let paths = BTreeMap::from_iter(paths.into_iter().map(|path| (path, ())));
        let mut attempts = 0;
        loop {
            let log = self.store.version_log(account, workspace, version).await??;
            match find(&mut self.reader(account), &log.manifests, &paths).await {
                Err(error) if may_retry(&error, &mut attempts) => {}
                found => return found,
            }
        }
    }

    /// The wanted paths that differ in more than their stamps, in order. `from` may be the later version.
    pub async fn compare(
        &self,
        account: AccountId,
        workspace: &str,
        from: Version,
        to: Version,
        wanted: impl Fn(&[u8]) -> bool,
    ) -> Result<Vec<Difference>> {
        let mut attempts = 0;
        let mut differences = loop {
            let log = self.store.version_log(account, workspace, from.max(to)).await??;
            match differences(&mut self.reader(account), &log.manifests, from.min(to), &wanted).await {
                Err(error) if may_retry(&error, &mut attempts) => {}
                differences => break differences?,
            }
        };
        if from > to {
            differences.iter_mut().for_each(|(_, earlier, later)| std::mem::swap(earlier, later));
        }
        Ok(differences)
    }
}

/// The paths that lie in `folder`, at any depth.
pub(crate) fn inside<'a, T>(
    paths: &'a BTreeMap<Vec<u8>, T>,
    folder: &[u8],
) -> impl Iterator<Item = &'a Vec<u8>> + use<'a, T> {
    // `0` is the byte after `/`.
    paths.range([folder, b"/"].concat()..[folder, b"0"].concat()).map(|(path, _)| path)
}

/// Thinning frees the blocks of the manifests that it merges, so a log that was read before then has to be read again.
pub(crate) fn may_retry(error: &Error, attempts: &mut usize) -> bool {
    *attempts += 1;
    *attempts < ATTEMPTS_MAX
        && matches!(error, Error::Content(towline_content::Error::Missing) | Error::Stale | Error::Conflict)
}

/// Between the version `earlier` and the end of the log.
async fn differences(
    reader: &mut Reader,
    log: &Manifests,
    earlier: Version,
    wanted: impl Fn(&[u8]) -> bool,
) -> Result<Vec<Difference>> {
    let (before, after) = log.split_at(log.partition_point(|(number, _)| *number <= earlier));
    if before.last().map_or(0, |(number, _)| *number) != earlier {
        return Err(Error::NoVersion);
    }
    let changes = sum(reader, after, |_, _| true, wanted).await?;
    let mut old = find(reader, before, &changes).await?;
    let compared = changes.into_iter().map(|(path, mut new)| {
        let old = old.remove(&path);
        inherit(&mut new, old.as_ref());
        (path, old, new)
    });
    let unstamped = |stored: &Stored| (Entry { stamp: None, ..stored.entry.clone() }, stored.content);
    Ok(compared.filter(|(_, old, new)| old.as_ref().map(unstamped) != new.as_ref().map(unstamped)).collect())
}

/// What the keys of `paths` have at the end of a log that begins with the first version.
pub(crate) async fn find<T>(reader: &mut Reader, log: &Manifests, paths: &BTreeMap<Vec<u8>, T>) -> Result<Listing> {
    if paths.is_empty() {
        return Ok(Listing::new());
    }
    let may_hold = |first: &[u8], last: &[u8]| {
        first <= last && paths.range::<[u8], _>((Included(first), Included(last))).next().is_some()
    };
    sum(reader, log, may_hold, |path| paths.contains_key(path)).await.map(present)
}

/// Adds versions up, reading the blocks whose first and last paths `may_hold` a wanted one. `ContentId::AsBefore` remains
/// where the content is from before the first of them.
pub(crate) async fn sum(
    reader: &mut Reader,
    versions: &Manifests,
    may_hold: impl Fn(&[u8], &[u8]) -> bool,
    wanted: impl Fn(&[u8]) -> bool,
) -> Result<Changes> {
    let mut sum = Changes::new();
    for (_, manifest) in versions {
        tokio::task::coop::consume_budget().await;
        let mut changes = Changes::new();
        let mut read = |block: &[u8]| {
            manifest::each_change(block, |path, record| {
                if wanted(path) {
                    changes.insert(path.to_vec(), manifest::decode_record(record)?);
                }
                Ok(())
            })
        };
        match Manifest::decode(manifest)? {
            Manifest::Inline(block) => read(block)?,
            Manifest::Blocks(blocks) => {
                for block in blocks {
                    if may_hold(block.first, block.last) {
                        read(&reader.object(block.hash).await?)?;
                    }
                }
            }
        }
        if sum.is_empty() {
            sum = changes;
            continue;
        }
        for (path, mut new) in changes {
            if let Some(old) = sum.get(&path) {
                inherit(&mut new, old.as_ref());
            }
            sum.insert(path, new);
        }
    }
    Ok(sum)
}

/// Resolves `ContentId::AsBefore`. With nothing before, the file is empty: only a sandbox that lies causes that.
fn inherit(new: &mut Option<Stored>, old: Option<&Stored>) {
    if let Some(new) = new
        && new.content == ContentId::AsBefore
    {
        new.content = old.map_or(ContentId::None, |old| old.content);
    }
}

/// For the sum of a log from its first version on.
fn present(changes: Changes) -> Listing {
    let resolve = |(path, mut stored)| {
        inherit(&mut stored, None);
        Some((path, stored?))
    };
    changes.into_iter().filter_map(resolve).collect()
}
