//! Reading a part of a file, without what comes before it.

use std::ops::Range;

use crate::file::Item;
use crate::{ContentId, Hash, Reader, Result};

/// A file's chunks and holes, each with the bytes that it covers.
pub struct Layout(Vec<(Range<u64>, Option<Hash>)>);

impl Reader {
    /// It reads the file's lists, and none of its data.
    pub async fn layout(&mut self, content: ContentId) -> Result<Layout> {
        let mut extents = Vec::new();
        let mut end = 0_u64;
        let mut items = Vec::from_iter(content.item());
        while let Some(item) = items.pop() {
            let (length, hash) = match item {
                Item::Data(hash) => (self.length(hash).await?, Some(hash)),
                Item::Hole(length) => (length, None),
                Item::List(hash) => {
                    items.extend(self.list(hash).await?.into_iter().rev());
                    continue;
                }
            };
            let start = end;
            end = end.saturating_add(length);
            extents.push((start..end, hash));
        }
        Ok(Layout(extents))
    }

    /// Gives less than `length` only at the end of the file. The caller bounds `length`.
    pub async fn read_part(&mut self, Layout(extents): &Layout, start: u64, length: usize) -> Result<Vec<u8>> {
        let end = start.saturating_add(length as u64);
        let first = extents.partition_point(|(extent, _)| extent.end <= start);
        let mut bytes = Vec::new();
        for (extent, hash) in extents[first..].iter().take_while(|(extent, _)| extent.start < end) {
            let part = start.max(extent.start) - extent.start..end.min(extent.end) - extent.start;
            match hash {
                Some(hash) => {
                    bytes.extend_from_slice(&self.object(*hash).await?[part.start as usize..part.end as usize])
                }
                None => bytes.resize(bytes.len() + (part.end - part.start) as usize, 0),
            }
        }
        Ok(bytes)
    }
}
