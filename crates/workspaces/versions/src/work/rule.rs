//! One line of a `.gitignore` file.

use super::glob::{Glob, matches_with_stars};

pub struct Rule {
    pub is_negated: bool,
    is_for_folders: bool,
    /// Whether it is matched against the path from its folder, and not against the last name at any depth.
    is_anchored: bool,
    /// A glob for each name. `None` is `**`.
    parts: Box<[Option<Glob>]>,
}

impl Rule {
    /// `None` for a comment, a blank line, or a pattern that git passes over.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let mut line = line.strip_suffix(b"\r").unwrap_or(line);
        let is_escaped = |before: &[u8]| before.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1;
        while let Some(before) = line.strip_suffix(b" ").filter(|before| !is_escaped(before)) {
            line = before;
        }
        if matches!(line, [] | [b'#', ..]) {
            return None;
        }
        let is_negated = line.starts_with(b"!");
        let line = &line[usize::from(is_negated)..];
        let is_for_folders = line.ends_with(b"/");
        let line = line.strip_suffix(b"/").unwrap_or(line);
        let is_anchored = line.contains(&b'/');
        let mut parts = Glob::parse_names(line.strip_prefix(b"/").unwrap_or(line))?;
        if matches!(parts.last(), Some(None)) {
            // `folder/**` matches what is inside the folder, and not the folder itself.
            parts.push(Glob::parse(b"*"));
        }
        Some(Self { is_negated, is_for_folders, is_anchored, parts: parts.into() })
    }

    /// `names` lead from the rule's folder to the path.
    pub fn matches(&self, names: &[&[u8]], is_folder: bool) -> bool {
        let names = if self.is_anchored { names } else { &names[names.len() - 1..] };
        (is_folder || !self.is_for_folders)
            && matches_with_stars(&self.parts, names, |part| {
                part.as_ref().map(|glob| |name: &&[u8]| glob.matches(name))
            })
    }
}
