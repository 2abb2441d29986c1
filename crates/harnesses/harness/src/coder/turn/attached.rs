//! Shows the model what came with the user's messages, and keeps a request's pictures within the providers' limits.

use bytes::Bytes;
use towline_model::{Block, ModelError, Picture};

use super::Turn;
use crate::attachments::{deliver, topic};
use crate::history::BYTES_PER_TOKEN;
use crate::{Entry, Halted, Record, TurnError};

/// The texts that enter at one step share this much of the context. The model reads the rest from their files.
const TEXTS_PERCENT: u64 = 25;
const TEXTS_BYTES_MAX: u64 = 256 << 10;

/// In one request. With more, providers take only smaller pictures, and the request passes their limit on its size.
const PICTURES_MAX: usize = 20;

/// The oldest make room so many at a time, since each time costs the provider's cache.
const PICTURES_DROPPED_AT_ONCE: usize = 10;

fn pictures(history: &mut [Entry]) -> impl Iterator<Item = &mut Picture> {
    let blocks = history.iter_mut().flat_map(|entry| match entry {
        Entry::Briefing { content, .. } | Entry::Result { content, .. } => &mut content[..],
        _ => &mut [],
    });
    blocks.filter_map(|block| if let Block::Picture(picture) = block { Some(picture) } else { None })
}

impl Turn<'_> {
    /// For the messages that the model has not seen. It is safe to repeat after a crash.
    pub(super) async fn deliver_attachments(&mut self) -> Result<(), TurnError> {
        let history = &self.coder.history;
        let unseen = &history[history.iter().rposition(|it| matches!(it, Entry::Reply { .. })).unwrap_or(0)..];
        let mut due: Vec<_> = unseen.iter().flat_map(Entry::attachments).cloned().collect();
        due.retain(|attachment| unseen.iter().all(|entry| entry.told(&topic(attachment)).is_none()));
        if due.is_empty() {
            return Ok(());
        }
        // The files are no part of the checkpoint before their message.
        self.journal.await_checkpoints().await?;
        let tool_context = self.journal.tool_context().await?;
        let texts = due.iter().filter(|attachment| attachment.media_type == "text/plain").count().max(1);
        let room = (self.share(TEXTS_PERCENT) * BYTES_PER_TOKEN as u64).min(TEXTS_BYTES_MAX) as usize / texts;
        for attachment in &due {
            let delivering = self.journal.halt().run_until_cancelled(deliver(&tool_context, attachment));
            let entry = delivering.await.ok_or(Halted)??.into_entry(room);
            self.record(Record::Appended(entry)).await?;
        }
        if self.coder.facts.sees_pictures == Some(false) && due.iter().any(|attachment| attachment.scaled.is_some()) {
            self.say_model_has_no_sight().await?;
        }
        Ok(())
    }

    /// Gives the pictures that are to be shown their bytes, and takes them from the rest.
    pub(super) async fn load_pictures(&mut self) -> Result<(), TurnError> {
        let all: Vec<_> = pictures(&mut self.coder.history).collect();
        let hidden = match self.coder.facts.sees_pictures {
            Some(false) => all.len(),
            _ => all.len().saturating_sub(PICTURES_MAX).next_multiple_of(PICTURES_DROPPED_AT_ONCE),
        };
        for (index, picture) in all.into_iter().enumerate() {
            if index < hidden {
                picture.data = Bytes::new();
            } else if picture.data.is_empty() {
                let stored = self.journal.tool_context().await?.sandbox_info.attachments.clone();
                // The model is told of one that stays empty.
                picture.data = stored.read_scaled(&picture.id).await.unwrap_or_default();
            }
        }
        Ok(())
    }

    /// Whether `error` says that a model which is not in the table takes no pictures. It then gets none from now on, or
    /// every later request would fail alike.
    pub(super) async fn has_refused_pictures(&mut self, error: &ModelError) -> Result<bool, Halted> {
        let message = error.to_string().to_lowercase();
        let has_refused = self.coder.facts.sees_pictures.is_none()
            && ["image", "multimodal", "multi-modal", "vision"].iter().any(|word| message.contains(word))
            && pictures(&mut self.coder.history).any(|picture| !picture.data.is_empty());
        if has_refused {
            self.coder.facts.sees_pictures = Some(false);
            self.record(Record::Retry { cause: None, discard: true }).await?;
            self.say_model_has_no_sight().await?;
        }
        Ok(has_refused)
    }

    async fn say_model_has_no_sight(&mut self) -> Result<(), Halted> {
        let message = format!("{} cannot see pictures, so it is only told that there are some.", self.coder.model);
        self.record(Record::Notice { kind: "model", message }).await
    }
}
