//! The paths that a diff is limited to. As in git, each is a file, a folder, or a glob whose `*` also matches `/`.

use super::glob::Glob;
use super::names;
use crate::{Error, Result};

const PATHS_MAX: usize = 1000;
const PATH_BYTES_MAX: usize = 4096;

/// Each from `/workspace`, with the glob that it also is.
pub struct Pathspec(Vec<(Vec<u8>, Option<Glob>)>);

impl Pathspec {
    pub fn parse(paths: &[Vec<u8>]) -> Result<Self> {
        if paths.len() > PATHS_MAX || paths.iter().any(|path| path.len() > PATH_BYTES_MAX) {
            return Err(Error::BadPaths(format!(
                "a diff takes {PATHS_MAX} paths at most, of {PATH_BYTES_MAX} bytes each"
            )));
        }
        let mut specs = Vec::new();
        for typed in paths {
            let clean = typed.strip_prefix("\u{feff}".as_bytes()).unwrap_or(typed).trim_ascii();
            // Spaces around a path may be stray, or part of a name.
            let exact = (clean != typed).then(|| normalize(typed)).flatten();
            let clean = normalize(clean).ok_or_else(|| {
                Error::BadPaths(format!("the path {:?} is outside /workspace", String::from_utf8_lossy(clean)))
            })?;
            for path in exact.into_iter().chain([clean]) {
                let glob = path.iter().any(|byte| b"*?[\\".contains(byte)).then(|| Glob::parse(&path)).flatten();
                specs.push((path, glob));
            }
        }
        Ok(Self(specs))
    }

    pub fn matches(&self, path: &[u8]) -> bool {
        let matches = |(spec, glob): &(Vec<u8>, Option<Glob>)| {
            spec.is_empty()
                || matches!(path.strip_prefix(&spec[..]), Some([] | [b'/', ..]))
                || glob.as_ref().is_some_and(|glob| glob.matches(path))
        };
        self.0.is_empty() || self.0.iter().any(matches)
    }
}

/// Resolves `.`, `..` and a leading `/workspace`. `None` if the path leads elsewhere.
fn normalize(path: &[u8]) -> Option<Vec<u8>> {
    let mut kept: Vec<&[u8]> = if path.starts_with(b"/") { Vec::new() } else { vec![b"workspace"] };
    for name in names(path) {
        match name {
            b"" | b"." => {}
            b".." => _ = kept.pop()?,
            name => kept.push(name),
        }
    }
    Some(kept.strip_prefix(&[&b"workspace"[..]])?.join(&b'/'))
}
