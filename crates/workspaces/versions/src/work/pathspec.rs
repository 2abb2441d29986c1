//! The paths that a diff is limited to. As in git, each is a file, a folder, or a glob whose `*` also matches `/`.

use gix_glob::wildmatch;

use super::names;
use crate::{Error, Result};

const PATHS_MAX: usize = 1000;
const PATH_BYTES_MAX: usize = 4096;

/// Each from `/workspace`.
pub struct Pathspec(Vec<Vec<u8>>);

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
            specs.extend(exact.into_iter().chain([clean]));
        }
        Ok(Self(specs))
    }

    pub fn matches(&self, path: &[u8]) -> bool {
        let matches = |spec: &Vec<u8>| {
            spec.is_empty()
                || matches!(path.strip_prefix(&spec[..]), Some([] | [b'/', ..]))
                || wildmatch(spec[..].into(), path.into(), wildmatch::Mode::empty())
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
