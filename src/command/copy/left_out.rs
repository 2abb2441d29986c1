//! What a folder's copy has passed over.

use std::path::Path;

use crate::print::{self, Line, Tone};

/// How many of the paths that were left out are named.
const LEFT_OUT_SHOWN_MAX: usize = 10;

#[derive(Default)]
pub struct LeftOut {
    shown: Vec<String>,
    count: usize,
}

impl LeftOut {
    pub fn add(&mut self, path: &Path, reason: &str) {
        self.count += 1;
        if self.count <= LEFT_OUT_SHOWN_MAX {
            self.shown.push(format!("Left out {}: {reason}.", path.display()));
        }
    }

    pub fn report(&self) {
        self.shown.iter().for_each(|text| print::note(&Line::of(Tone::Warning, text)));
        if self.count > self.shown.len() {
            print::note(&Line::of(Tone::Warning, format!("… and {} more", self.count - self.shown.len())));
        }
    }
}
