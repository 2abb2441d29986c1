//! The web console's files, and the HTML of Markdown, code and diffs for it. Knows no HTTP, accounts or agents.
//!
//! All that is rendered is hostile. The page puts this crate's output, and nothing else, into its document as HTML.

mod assets;
mod code;
mod diff;
mod markdown;
mod review;
mod words;

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

pub use self::assets::{ASSETS, Asset, HEADERS};
use self::code::Painter;

/// For all the edits of one call. Past it their diffs are still right, but not the shortest, and mark no words.
const COMPARING_TIME_MAX: Duration = Duration::from_secs(1);

/// A `language` is a name, an extension or a file's path.
#[derive(Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Piece {
    Markdown {
        text: String,
    },
    /// Markdown that is still growing.
    Streaming {
        text: String,
    },
    Code {
        text: String,
        language: String,
    },
    /// One text that replaces another, somewhere in a file.
    Edit {
        old: String,
        text: String,
        language: String,
    },
    /// One file's part of a patch, from its first `@@`.
    Hunks {
        text: String,
        language: String,
    },
    /// The lines of one hunk, each with its sign, for the page to lay out.
    Review {
        text: String,
        language: String,
    },
}

#[derive(Debug, Default, Serialize)]
pub struct Rendered {
    pub html: String,
    /// Of a streaming piece: its first blocks, which need not be sent again. `html` is then the rest.
    pub settled: String,
    /// How much of the text those are, in UTF-16 units.
    pub taken: usize,
}

pub fn render(pieces: &[Piece]) -> Vec<Rendered> {
    let painter = &mut Painter::default();
    let deadline = Instant::now() + COMPARING_TIME_MAX;
    let whole = |html| Rendered { html, ..Rendered::default() };
    let render = |piece: &Piece| match piece {
        Piece::Markdown { text } => whole(markdown::html(text, painter)),
        Piece::Streaming { text } => {
            let (settled, open) = text.split_at(markdown::last_block(text));
            let taken = settled.encode_utf16().count();
            let settled = markdown::html(settled, painter);
            Rendered { html: markdown::html(open, painter), settled, taken }
        }
        Piece::Code { text, language } => whole(painter.numbered(text, language)),
        Piece::Edit { old, text, language } => whole(diff::edit(old, text, language, painter, deadline)),
        Piece::Hunks { text, language } => whole(diff::hunks(text, language, painter)),
        Piece::Review { text, language } => whole(review::hunk(text, language, painter, deadline)),
    };
    pieces.iter().map(render).collect()
}
