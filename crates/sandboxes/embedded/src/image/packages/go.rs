//! Go's downloaded modules. The folder has the layout of a module proxy: `MODULE/@v/VERSION.zip`, `.mod` and `.info`.

use std::fs;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use super::CachedFile;

/// Go keeps here each answer of the public checksum database, which knows only what anyone can download.
const PUBLIC_LOOKUPS: &str = "sumdb/sum.golang.org/lookup";
/// The same folder in a sandbox's home.
const IN_HOME: &str = "go/pkg/mod/cache/download";

#[derive(Clone, Debug)]
pub(in crate::image) struct GoModules {
    pub folder: PathBuf,
}

impl GoModules {
    /// The file that answers a module proxy's request for `path`, if that is of a public module.
    pub fn public_file(&self, path: &str) -> Option<PathBuf> {
        let (module, file) = path.split_once("/@v/")?;
        let version = [".zip", ".mod", ".info"].iter().find_map(|extension| file.strip_suffix(extension))?;
        self.is_public(module, version).then(|| self.folder.join(path))
    }

    /// The answer to a request for `MODULE/@v/list`, with the public versions alone.
    pub fn public_versions(&self, path: &str) -> Option<String> {
        let module = path.strip_suffix("/@v/list").filter(|module| is_plain(module))?;
        let all = fs::read_to_string(self.folder.join(path)).ok()?;
        let public = all.lines().filter(|version| self.is_public(module, &escape(version)));
        Some(public.flat_map(|version| [version, "\n"]).collect::<String>()).filter(|list| !list.is_empty())
    }

    /// The files that a `go.sum` gives the checksums of, but for those that are served as public.
    pub(super) fn locked_files(&self, sums: &str) -> Vec<CachedFile> {
        let mut files = Vec::new();
        for line in sums.lines() {
            let [module, version, sum] = line.split_whitespace().collect::<Vec<_>>()[..] else { continue };
            let manifest_only = version.strip_suffix("/go.mod");
            let module = escape(module);
            let version = escape(manifest_only.unwrap_or(version));
            if !is_module(&module, &version) || self.is_public(&module, &version) {
                continue;
            }
            let place = |extension: &str| format!("{module}/@v/{version}.{extension}");
            let read = |extension| fs::read(self.folder.join(place(extension))).ok();
            let (cached_sum, extensions): (_, &[&str]) = match manifest_only {
                Some(_) => (read("mod").map(|manifest| manifest_sum(&manifest)), &["mod", "info"]),
                None => (read("ziphash").and_then(|sum| String::from_utf8(sum).ok()), &["zip", "ziphash"]),
            };
            // A name and a version can be guessed. The checksum is known only to a project that has had the module.
            if cached_sum.is_some_and(|cached| cached.trim() == sum) {
                let file =
                    |place| CachedFile { source: self.folder.join(&place), in_home: Path::new(IN_HOME).join(place) };
                files.extend(extensions.iter().map(|extension| file(place(extension))));
            }
        }
        files
    }

    fn is_public(&self, module: &str, version: &str) -> bool {
        is_module(module, version) && self.folder.join(PUBLIC_LOOKUPS).join(format!("{module}@{version}")).is_file()
    }
}

/// Whether the two lead to a module's own files, and nowhere else.
fn is_module(module: &str, version: &str) -> bool {
    is_plain(module) && is_plain(version) && !version.contains('/')
}

fn is_plain(path: &str) -> bool {
    path.split('/').all(|part| !matches!(part, "" | "." | "..") && !part.contains(['@', '\0']))
}

/// For file systems that ignore case, Go writes a capital as `!` and the small letter.
fn escape(name: &str) -> String {
    name.chars()
        .flat_map(|each| each.is_ascii_uppercase().then_some('!').into_iter().chain([each.to_ascii_lowercase()]))
        .collect()
}

/// Go's hash of a folder that holds only this `go.mod`.
fn manifest_sum(manifest: &[u8]) -> String {
    let digest = hex::encode(Sha256::digest(manifest));
    format!("h1:{}", BASE64_STANDARD.encode(Sha256::digest(format!("{digest}  go.mod\n"))))
}
