//! Copies into a sandbox the cached packages that its project's lock files name.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use tokio::io::AsyncReadExt;
use towline_link::{Link, LinkError};
use towline_runtime::{During, Error, HOME, WORKSPACE};

use super::{CachedFile, Caches};
use crate::blocking;

const CARGO_LOCK: &str = "Cargo.lock";
/// Looked for in the folder of each lock file.
const CARGO_CONFIGS: [&str; 2] = [".cargo/config", ".cargo/config.toml"];
const GO_LOCKS: [&str; 2] = ["go.sum", "go.work.sum"];
/// The largest real ones have under a tenth of this.
const LOCK_FILE_BYTES_MAX: usize = 16 << 20;
const PIECE_BYTES: usize = 256 << 10;

impl Caches {
    /// Copies at most `bytes_max`, and nothing that `is_withheld`.
    pub(in crate::image) async fn copy_locked(
        &self,
        link: &Link,
        bytes_max: u64,
        is_withheld: impl Fn(&Path) -> bool + Send + 'static,
    ) -> Result<(), Error> {
        let mut files = BTreeMap::new();
        for path in self.lock_files(link).await.map_err(failed)? {
            let Some(text) = read(link, &path).await.map_err(failed)? else { continue };
            let caches = self.clone();
            let named = blocking(move || caches.named_by(&path, &text)).await?;
            files.extend(named.into_iter().map(|file| (file.in_home, file.source)));
        }
        let mut folders = HashSet::new();
        for (in_home, source) in blocking(move || choose(files, bytes_max, is_withheld)).await? {
            let target = Path::new(HOME).join(in_home);
            let path = target.to_string_lossy();
            // Unlike a plain write, this makes the folders on the way.
            if folders.insert(target.parent().map(Path::to_owned)) {
                link.write_file(&path, "").await.map_err(failed)?;
            }
            copy(link, &source, &path).await?;
        }
        Ok(())
    }

    /// Those for which a cache has anything to copy.
    pub(in crate::image) fn lock_file_names(&self) -> Vec<&'static str> {
        let mut names = Vec::new();
        names.extend(self.cargo.iter().filter(|cargo| cargo.has_other_registries()).map(|_| CARGO_LOCK));
        names.extend(self.go.iter().flat_map(|_| GO_LOCKS));
        names
    }

    async fn lock_files(&self, link: &Link) -> Result<BTreeSet<String>, LinkError> {
        let names = self.lock_file_names();
        if names.is_empty() {
            return Ok(BTreeSet::new());
        }
        let found = link.glob(&format!("{{{}}}", names.join(",")), None).await?;
        let is_lock_file = |line: &&str| line.rsplit('/').next().is_some_and(|name| names.contains(&name));
        // The search passes over what git ignores, and a library's own lock file often is.
        let paths = found.lines().filter(is_lock_file).chain(names.iter().copied());
        let mut paths: BTreeSet<_> = paths.map(|path| format!("{WORKSPACE}/{path}")).collect();
        let projects = paths.iter().filter_map(|path| path.strip_suffix(CARGO_LOCK));
        let configs: Vec<_> = projects.flat_map(|folder| CARGO_CONFIGS.map(|name| format!("{folder}{name}"))).collect();
        paths.extend(configs);
        Ok(paths)
    }

    fn named_by(&self, path: &str, text: &str) -> Vec<CachedFile> {
        let text = text.trim_start_matches('\u{feff}');
        let named = if GO_LOCKS.iter().any(|name| path.ends_with(name)) {
            self.go.as_ref().map(|go| go.locked_files(text))
        } else if path.ends_with(CARGO_LOCK) {
            self.cargo.as_ref().map(|cargo| cargo.locked_files(text))
        } else {
            self.cargo.as_ref().map(|cargo| cargo.configured_files(text))
        };
        named.unwrap_or_default()
    }
}

/// Those of `files` that exist and fit, the smallest first.
fn choose(
    files: BTreeMap<PathBuf, PathBuf>,
    bytes_max: u64,
    is_withheld: impl Fn(&Path) -> bool,
) -> Vec<(PathBuf, PathBuf)> {
    let allowed = files.into_iter().filter(|(_, source)| !is_withheld(source));
    let mut sized: Vec<_> = allowed.filter_map(|file| Some((file.1.metadata().ok()?.len(), file))).collect();
    sized.sort();
    let mut total = 0;
    let fits = |(bytes, _): &&(u64, _)| {
        total += bytes;
        total <= bytes_max
    };
    let fitting = sized.iter().take_while(fits).count();
    if fitting < sized.len() {
        let left_out = sized.len() - fitting;
        tracing::warn!(left_out, "a project's cached packages take over half of its disk limit, so some are not lent");
    }
    sized.into_iter().take(fitting).map(|(_, file)| file).collect()
}

/// `None` if there is no such file.
async fn read(link: &Link, path: &str) -> Result<Option<String>, LinkError> {
    let mut pieces = match link.read(&path.into()).await {
        Err(LinkError::Refused(_)) => return Ok(None),
        opened => opened?,
    };
    let mut bytes = Vec::new();
    while let Some(piece) = pieces.next().await {
        bytes.extend_from_slice(&piece?);
        if bytes.len() > LOCK_FILE_BYTES_MAX {
            tracing::warn!(
                path,
                "a lock file has over {} MiB, so its packages are not lent",
                LOCK_FILE_BYTES_MAX >> 20
            );
            return Ok(None);
        }
    }
    Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
}

async fn copy(link: &Link, source: &Path, target: &str) -> Result<(), Error> {
    let mut file = tokio::fs::File::open(source).await.during_at("lend", source)?;
    let mut upload = link.write(&target.into()).await.map_err(failed)?;
    loop {
        let mut piece = Vec::with_capacity(PIECE_BYTES);
        if file.read_buf(&mut piece).await.during_at("lend", source)? == 0 {
            return upload.finish().await.map_err(failed);
        }
        upload.send(piece.into()).await.map_err(failed)?;
    }
}

fn failed(cause: LinkError) -> Error {
    Error::Failed { step: "lend the packages that the lock files name".into(), cause: std::io::Error::other(cause) }
}
