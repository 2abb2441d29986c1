//! Sends the tracker how a version differs from its index, and then the contents that it asks for.
//!
//! The tracker also undoes whatever has changed since its index, so only it can tell which files are needed.

use std::collections::{BTreeSet, HashMap};

use towline_link::snapshot::{Change, Content, RestoreOptions, listed_bytes};
use towline_link::{Changes, Reported, Restore};

use super::{Index, Listing, Restored, Root, State};
use crate::{ContentId, Difference, Error, Piece, Reader, Stored, Version};

/// By path, for the paths that the version has and that differ from the index.
type Contents<'a> = HashMap<&'a [u8], ContentId>;

impl State {
    pub(super) async fn restore(&mut self, from: &str, version: Version, root: Root) -> Result<Restored, Error> {
        let latest = self.latest(from).await?;
        let is_own = from == self.workspace;
        // The version that the index is at. Another's log is not appended to, so its latest plays no part.
        let base = if is_own { latest } else { version };
        let differences = match base == version {
            true => Vec::new(),
            false => self.versions.compare(self.account, from, base, version, |_| true).await?,
        };
        let (index, listing) = match self.take_index(base).filter(|_| is_own) {
            Some(index) => (index, None),
            None => self.load_index(from, base).await.map(|(index, listing)| (index, Some(listing)))?,
        };
        let options = RestoreOptions { token: index.token, is_fresh: root == Root::Fresh };
        let Some((needed, mut restore)) = self.link.restore(options, differences.iter().map(to_change)).await? else {
            self.index = is_own.then_some(index);
            return Ok(Restored::NeedsFreshRoot);
        };

        let contents = differences.iter().filter_map(|(path, _, new)| Some((path.as_slice(), new.as_ref()?.content)));
        let contents = Contents::from_iter(contents);
        let mut listing = match listing {
            Some(listing) => listing,
            None => self.look_up(from, base, needed.iter().filter(|path| !contents.contains_key(&path[..]))).await?,
        };
        for (gone, _, _) in differences.iter().filter(|(_, _, new)| new.is_none()) {
            listing.remove(gone);
        }
        let mut reader = self.versions.reader(self.account);
        for (file, path) in needed.iter().enumerate() {
            let content = contents.get(&path[..]).copied().or_else(|| Some(listing.get(path)?.content));
            let content = content.ok_or_else(|| restore.broken("it needs a file that the version does not have"))?;
            send(&mut reader, &mut restore, file, content).await?;
        }
        drop(listing);

        let mut changes = restore.finish().await?;
        if is_own {
            return self.append(changes, &contents, index).await.map(Restored::Done);
        }
        while !matches!(changes.next().await?, Reported::Done(_)) {}
        Ok(Restored::Done(latest))
    }

    async fn look_up(
        &self,
        from: &str,
        base: Version,
        paths: impl Iterator<Item = &Vec<u8>>,
    ) -> Result<Listing, Error> {
        let paths = BTreeSet::from_iter(paths.cloned());
        if paths.is_empty() { Ok(Listing::new()) } else { self.versions.lookup(self.account, from, base, paths).await }
    }

    /// Records the restored entries with their new stamps, so that no later capture has to read them. They count as no
    /// change, since the next checkpoint is compared with the restored one.
    async fn append(
        &mut self,
        mut changes: Changes,
        contents: &Contents<'_>,
        mut index: Index,
    ) -> Result<Version, Error> {
        let mut writer = self.writer();
        loop {
            match changes.next().await? {
                Reported::Change(Change { path, entry }, content @ (Content::None | Content::Known)) => {
                    let content = match content {
                        Content::Known => contents.get(&path[..]).copied().unwrap_or(ContentId::AsBefore),
                        _ => ContentId::None,
                    };
                    index.listed_bytes += listed_bytes(&path, entry.as_ref());
                    writer.push(path, entry.map(|entry| Stored { entry, content })).await?;
                }
                Reported::Done(_) => break,
                _ => return Err(changes.broken("it sent content in a restore").into()),
            }
        }
        let version = writer.commit(index.version).await?;
        self.index = Some(Index { version, ..index });
        Ok(version)
    }
}

fn to_change((path, _, new): &Difference) -> Change {
    Change { path: path.clone(), entry: new.as_ref().map(|stored| stored.entry.clone()) }
}

async fn send(reader: &mut Reader, restore: &mut Restore, file: usize, content: ContentId) -> Result<(), Error> {
    let mut pieces = reader.pieces(content);
    let mut offset = 0;
    while let Some(piece) = pieces.next().await? {
        offset += match piece {
            Piece::Data(bytes) => restore.write(file, offset, &bytes).await.map(|()| bytes.len() as u64)?,
            Piece::Hole(length) => length,
        };
    }
    Ok(())
}
