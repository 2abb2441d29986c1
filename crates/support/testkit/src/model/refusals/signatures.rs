//! Refuses signed or encrypted reasoning that only another model has made.

use std::collections::{HashMap, HashSet};

use crate::model::format::MESSAGES_PATH;
use crate::model::heard::items;
use crate::model::{Heard, Reply};

/// Who has given out each signature. Tests use one signature with several models.
#[derive(Default)]
pub(crate) struct Signatures(HashMap<String, HashSet<String>>);

impl Signatures {
    pub fn note(&mut self, heard: &Heard, reply: &Reply) {
        for signature in reply.signatures() {
            self.0.entry(signature.into()).or_default().insert(signer(heard));
        }
    }

    pub fn check(&self, heard: &Heard) -> Result<(), String> {
        let holders = heard.messages().flat_map(|message| {
            items(&message["content"]).iter().chain(items(&message["reasoning_details"])).chain([message])
        });
        let mut signatures =
            holders.filter_map(|holder| holder["signature"].as_str().or(holder["encrypted_content"].as_str()));
        let is_foreign = |signature: &&str| self.0.get(*signature).is_some_and(|by| !by.contains(&signer(heard)));
        signatures.find(is_foreign).map_or(Ok(()), |signature| Err(format!("another model's reasoning: {signature}")))
    }
}

/// Any Claude takes another's thinking.
fn signer(heard: &Heard) -> String {
    let is_claude = heard.path == MESSAGES_PATH && heard.model().starts_with("claude-");
    format!("{} {}", heard.path, if is_claude { "claude" } else { heard.model() })
}
