//! The pictures of a turn's messages. Each goes to the agent with the prompt that names its file.

use std::sync::Arc;

use agent_client_protocol_schema::v1::{ContentBlock, ImageContent};
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use towline_model::Picture;

/// By their paths in the sandbox. Clones share them.
#[derive(Clone, Default)]
pub(super) struct Pictures(Arc<Mutex<Vec<(String, Picture)>>>);

impl Pictures {
    pub fn add(&self, path: String, picture: Picture) {
        let mut pictures = self.0.lock();
        pictures.retain(|(other, _)| *other != path);
        pictures.push((path, picture));
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    pub fn prompt(&self, text: &str) -> Vec<ContentBlock> {
        let pictures = self.0.lock();
        let named = pictures.iter().filter(|(path, _)| text.contains(path)).map(|(_, picture)| {
            ContentBlock::Image(ImageContent::new(BASE64_STANDARD.encode(&picture.data), &picture.media_type))
        });
        [text.into()].into_iter().chain(named).collect()
    }
}
