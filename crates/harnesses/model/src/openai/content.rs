//! The content of a system, user or tool message: a string, which every server takes, unless it needs to be a list.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Value, json};

use crate::content::{DataUrl, Piece, only_text};

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Content<'a> {
    Text(Cow<'a, str>),
    Parts(Vec<Part<'a>>),
}

#[derive(Serialize)]
pub(super) struct Part<'a> {
    #[serde(flatten)]
    kind: Kind<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_control: Option<Value>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Kind<'a> {
    Text { text: Cow<'a, str> },
    ImageUrl { image_url: Image<'a> },
}

#[derive(Serialize)]
struct Image<'a> {
    url: DataUrl<'a>,
}

impl<'a> Content<'a> {
    /// Content that may get a cache mark is always a list, so that it keeps its shape when the mark moves on.
    pub fn new(pieces: Vec<Piece<'a>>, takes_marks: bool) -> Self {
        match only_text(&pieces) {
            Some(text) if !takes_marks => Self::Text(text),
            _ => Self::Parts(pieces.into_iter().map(part).collect()),
        }
    }

    pub fn extend(&mut self, pieces: Vec<Piece<'a>>) {
        match self {
            Self::Parts(parts) => parts.extend(pieces.into_iter().map(part)),
            Self::Text(text) => match only_text(&pieces) {
                Some(more) => text.to_mut().extend(["\n\n", &more]),
                None => {
                    let all = [Piece::Text(std::mem::take(text))].into_iter().chain(pieces);
                    *self = Self::Parts(all.map(part).collect());
                }
            },
        }
    }

    /// Asks for everything up to here to be cached.
    pub fn mark(&mut self) {
        if let Self::Parts(parts) = self
            && let Some(last) = parts.last_mut()
        {
            last.cache_control = Some(json!({"type": "ephemeral"}));
        }
    }
}

fn part(piece: Piece<'_>) -> Part<'_> {
    let kind = match piece {
        // Claude refuses a part that holds only white space.
        Piece::Text(text) if text.trim().is_empty() => Kind::Text { text: "(empty)".into() },
        Piece::Text(text) => Kind::Text { text },
        Piece::Picture(picture) => Kind::ImageUrl { image_url: Image { url: DataUrl(picture) } },
    };
    Part { kind, cache_control: None }
}
