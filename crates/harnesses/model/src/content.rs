//! The blocks of a message, as a given model can take them.

use std::borrow::Cow;

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use serde::{Serialize, Serializer};

use crate::target::Target;
use crate::{Block, Picture};

pub(crate) enum Piece<'a> {
    Text(Cow<'a, str>),
    Picture(&'a Picture),
}

/// A picture that cannot be shown becomes a text that says so.
pub(crate) fn pieces<'a>(blocks: &'a [Block], target: &Target) -> Vec<Piece<'a>> {
    let piece = |block: &'a Block| match block {
        Block::Text { text } => Piece::Text(text.into()),
        Block::Picture(_) if target.entry.pictures == Some(false) => {
            Piece::Text("[A picture is left out here, because you cannot see pictures.]".into())
        }
        Block::Picture(picture) if picture.data.is_empty() => {
            Piece::Text("[A picture was here. It is not shown in this request.]".into())
        }
        Block::Picture(picture) => Piece::Picture(picture),
    };
    blocks.iter().map(piece).collect()
}

/// The texts with a blank line between them. `None` if there is a picture.
pub(crate) fn only_text<'a>(pieces: &[Piece<'a>]) -> Option<Cow<'a, str>> {
    if let [Piece::Text(text)] = pieces {
        return Some(text.clone());
    }
    let texts = pieces.iter().map(|piece| if let Piece::Text(text) = piece { Some(&**text) } else { None });
    Some(texts.collect::<Option<Vec<_>>>()?.join("\n\n").into())
}

/// Serializes as the picture's bytes in base64.
pub(crate) struct Base64<'a>(pub &'a Picture);

impl Serialize for Base64<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&Base64Display::new(&self.0.data, &BASE64_STANDARD))
    }
}

/// Serializes as a `data:` URL.
pub(crate) struct DataUrl<'a>(pub &'a Picture);

impl Serialize for DataUrl<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let data = Base64Display::new(&self.0.data, &BASE64_STANDARD);
        serializer.collect_str(&format_args!("data:{};base64,{data}", self.0.media_type))
    }
}
