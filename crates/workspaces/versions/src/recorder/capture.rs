//! Stores what the tracker reports as the next version.

use std::collections::HashMap;

use towline_link::Reported;
use towline_link::snapshot::{CaptureOptions, Change, Content, listed_bytes};

use super::{Index, Reading, State};
use crate::{ContentId, Error, Stored, Tally, Version};

/// A capture may send this many times the disk limit, which is only sampled and so can be overshot.
const DISK_LIMITS_MAX: u64 = 2;

impl State {
    pub(super) async fn capture(&mut self, reading: Reading) -> Result<Version, Error> {
        let latest = self.latest(&self.workspace).await?;
        let mut index = match self.take_index(latest) {
            Some(index) => index,
            None => self.load_index(&self.workspace, latest).await?.0,
        };
        let options = CaptureOptions {
            token: index.token,
            read_everything: reading == Reading::Everything,
            watches_max: self.watches.offer(),
            leave_out_over_bytes: (latest > 0).then_some(self.leave_out_over_bytes),
        };
        let bytes_max = self.disk_bytes.saturating_mul(DISK_LIMITS_MAX);
        let mut changes = self.link.capture(options, bytes_max)?;
        let mut writer = self.writer();
        let mut by_link = HashMap::new();
        let totals = loop {
            match changes.next().await? {
                Reported::Data(bytes) => writer.write(&bytes).await?,
                Reported::Chunk { slot, bytes } => {
                    let hash = writer.write_chunk(&bytes).await?;
                    if slot.is_some_and(|slot| !self.slots.put(slot, hash, bytes.len() as u32)) {
                        return Err(changes.broken("it skipped a slot for chunks").into());
                    }
                }
                Reported::Repeat { slot, length } => {
                    let hash = self.slots.get(slot, length);
                    writer
                        .repeat_chunk(hash.ok_or_else(|| changes.broken("it repeats a chunk that it never sent"))?)
                        .await?;
                }
                Reported::Hole(length) => writer.hole(length).await?,
                Reported::Change(Change { path, entry }, content) => {
                    let link = entry.as_ref().and_then(|entry| entry.link);
                    let content = match content {
                        Content::None => ContentId::None,
                        Content::Known => ContentId::AsBefore,
                        Content::Sent => {
                            let content = writer.finish_file().await?;
                            by_link.extend(link.map(|link| (link, content)));
                            content
                        }
                        Content::Linked => *link
                            .and_then(|link| by_link.get(&link))
                            .ok_or_else(|| changes.broken("a hard link names a file that it never sent"))?,
                    };
                    index.listed_bytes += listed_bytes(&path, entry.as_ref());
                    writer.push(path, entry.map(|entry| Stored { entry, content })).await?;
                }
                Reported::Done(totals) => break totals,
            }
        };
        self.watches.settle(options.watches_max, &totals);
        let left_out_bytes = totals.left_out_bytes.min(bytes_max);
        writer.set_tally(Tally { changed_files: totals.changed_files, left_out_bytes });
        let version = writer.commit(latest).await?;
        self.index = Some(Index { version, ..index });
        Ok(version)
    }
}
