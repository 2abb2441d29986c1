//! Shows the model what came with the user's messages, and keeps a request's pictures within the providers' limits.

use bytes::Bytes;
use towline_model::{Block, ModelError, Picture};

use super::Turn;
use crate::attachments::{self, deliver, excuse, path_of, topic};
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

fn blames_pictures(error: &ModelError, model: &str) -> bool {
    let message = error.to_string().replace(model, "").to_lowercase();
    let has_any =
        |words: &[&str]| message.split(|it: char| !it.is_ascii_alphabetic()).any(|word| words.contains(&word));
    // llama.cpp answers 500, which is otherwise worth another try.
    let is_lasting = matches!(error, ModelError::Fatal(_)) || has_any(&["support", "supported", "unsupported"]);
    is_lasting && has_any(&["image", "images", "multimodal", "modal", "vision"])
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
            let entry = match delivering.await.ok_or(Halted)? {
                Ok(delivered) => delivered.into_entry(room),
                Err(failure) => {
                    let message = excuse(&tool_context, failure)?;
                    let content = vec![Block::text(Entry::note_text(&message))];
                    self.record(Record::Notice { kind: "model", message }).await?;
                    attachments::entry(attachment, content)
                }
            };
            self.record(Record::Appended(entry)).await?;
        }
        if self.coder.facts.sees_pictures == Some(false) && due.iter().any(|attachment| attachment.scaled.is_some()) {
            self.say_model_has_no_sight().await?;
        }
        Ok(())
    }

    /// The last resort for a request that no summary can make fit. Says whether there was any attachment to leave out.
    pub(super) async fn leave_attachments_out(&mut self) -> Result<bool, Halted> {
        let mut kept = self.coder.history.clone();
        for attachment in self.coder.history.iter().flat_map(Entry::attachments) {
            let note = format!("The attachment {} does not fit into your context. Open it there.", path_of(attachment));
            for entry in kept.iter_mut().filter(|entry| entry.told(&topic(attachment)).is_some()) {
                *entry = attachments::entry(attachment, vec![Block::text(Entry::note_text(&note))]);
            }
        }
        if kept == self.coder.history {
            return Ok(false);
        }
        self.record(Record::Summary { entry: Entry::Summary { text: None, kept }, usage: None }).await?;
        let message = "The attachments do not fit into the model's context, so it is only told where they are.".into();
        self.record(Record::Notice { kind: "model", message }).await.map(|()| true)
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

    /// Of the request that was last made.
    pub(super) fn hidden_pictures(&mut self) -> usize {
        pictures(&mut self.coder.history).filter(|picture| picture.data.is_empty()).count()
    }

    /// Whether `error` says that a model which is not in the table takes no pictures. It then gets none from now on, or
    /// every later request would fail alike.
    pub(super) async fn has_refused_pictures(&mut self, error: &ModelError) -> Result<bool, Halted> {
        let has_refused = self.coder.facts.sees_pictures.is_none()
            && blames_pictures(error, self.coder.model.name().unwrap_or_default())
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

#[test]
fn only_a_lasting_error_about_pictures_takes_a_models_sight() {
    let transient = |message: &str| ModelError::Transient { message: message.into(), retry_after: None };
    let blames = |error| blames_pictures(&error, "llama-vision");
    assert!(
        blames(transient("image input is not supported")) && blames(ModelError::Fatal("bad type image_url".into()))
    );
    assert!(!blames(ModelError::Fatal("llama-vision is not provisioned".into())));
    assert!(!blames(transient("the image encoder is busy")));
}
