//! Cargo's downloads. Each registry has a folder `HOST-HASH` in `registry/index`, and another in `registry/cache`.

use std::collections::BTreeSet;
use std::fs;
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};

use rustc_stable_hash::StableSipHasher128;
use serde::Deserialize;

use super::CachedFile;
use crate::image::credentials::holds_secret;
use crate::image::loan::Loan;

const CRATES_IO: [&str; 2] = ["sparse+https://index.crates.io/", "https://github.com/rust-lang/crates.io-index"];
/// Cargo reads the first of these that exists.
const CONFIG_FILES: [&str; 2] = ["config", "config.toml"];
/// In a sparse index: what is known of each crate. Beside it is `config.json`, whose addresses may hold a token.
const ENTRIES: &str = ".cache";
/// A longer chain of `replace-with` is taken for a loop.
const REPLACEMENTS_MAX: usize = 16;
const SHA256_HEX_DIGITS: usize = 64;

#[derive(Clone, Debug)]
pub(in crate::image) struct CargoHome {
    registry: PathBuf,
    /// The names of the folders of crates.io, of the mirror that stands in for it, and of every other registry.
    public: Vec<String>,
    mirror: Vec<String>,
    private: Vec<String>,
}

#[derive(Deserialize)]
struct LockFile {
    package: Vec<LockedCrate>,
}

#[derive(Deserialize)]
struct LockedCrate {
    name: String,
    version: String,
    #[serde(default)]
    checksum: String,
    source: Option<String>,
}

impl CargoHome {
    /// `None` if cargo has downloaded nothing.
    pub fn open(home: &Path) -> Option<CargoHome> {
        let registry = home.join("registry");
        let entries = fs::read_dir(registry.join("index")).ok()?.flatten();
        let mut present: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        let mut take = |urls: &[&str]| -> Vec<String> {
            let names: Vec<_> = urls.iter().flat_map(|url| folder_names(url)).collect();
            present.extract_if(.., |name| names.contains(name)).collect()
        };
        let public = take(&CRATES_IO);
        let config = CONFIG_FILES.iter().find_map(|name| fs::read_to_string(home.join(name)).ok());
        let mirror = take(config.and_then(|config| mirror_url(&config)).as_deref().as_slice());
        Some(CargoHome { registry, public, mirror, private: present })
    }

    pub fn loans(&self) -> Vec<Loan> {
        let index = |name: &String| Path::new("index").join(name);
        let indexes = self.public.iter().map(index).chain(self.mirror.iter().map(|name| index(name).join(ENTRIES)));
        let archives = self.public.iter().chain(&self.mirror).map(|name| Path::new("cache").join(name));
        indexes.chain(archives).map(|place| Loan::of(self.registry.join(&place)).in_home(in_home(&place))).collect()
    }

    pub(super) fn has_other_registries(&self) -> bool {
        !self.private.is_empty() || !self.mirror.is_empty()
    }

    /// The `config.json` of each registry that a project's `.cargo/config.toml` names. Cargo cannot do without it.
    pub(super) fn configured_files(&self, config: &str) -> Vec<CachedFile> {
        let config: toml::Table = config.parse().unwrap_or_default();
        let urls = |table: &str, key: &'static str| {
            let entries = config.get(table).and_then(toml::Value::as_table).into_iter().flat_map(toml::Table::values);
            entries.filter_map(move |entry| entry.get(key)?.as_str())
        };
        self.registry_configs(urls("source", "registry").chain(urls("registries", "index")))
    }

    /// The index entries and archives of the private crates that a `Cargo.lock` names.
    pub(super) fn locked_files(&self, lock_file: &str) -> Vec<CachedFile> {
        // Cargo itself will say what is wrong with a file that does not parse.
        let packages = toml::from_str::<LockFile>(lock_file).map(|file| file.package).unwrap_or_default();
        let mut places = Vec::new();
        for package in packages.iter().filter(|package| package.is_well_formed()) {
            for folder in &self.private {
                let entry = Path::new("index").join(folder).join(ENTRIES).join(index_path(&package.name));
                let versions = fs::read(self.registry.join(&entry)).unwrap_or_default();
                // A name and a version can be guessed. The checksum is known only to a project that has had the crate.
                if lists(&versions, package) {
                    let archive = format!("{}-{}.crate", package.name, package.version);
                    places.extend([entry, Path::new("cache").join(folder).join(archive)]);
                }
            }
        }
        let sources: BTreeSet<_> = packages.iter().filter_map(|package| package.source.as_deref()).collect();
        places.iter().map(|place| self.file(place)).chain(self.registry_configs(sources.into_iter())).collect()
    }

    fn registry_configs<'a>(&self, urls: impl Iterator<Item = &'a str>) -> Vec<CachedFile> {
        let named =
            urls.flat_map(folder_names).filter(|name| self.private.contains(name) || self.mirror.contains(name));
        let files = named.map(|name| self.file(&Path::new("index").join(name).join("config.json")));
        files.filter(|file| !holds_secret(&file.source)).collect()
    }

    fn file(&self, place: &Path) -> CachedFile {
        CachedFile { source: self.registry.join(place), in_home: in_home(place) }
    }
}

impl LockedCrate {
    fn is_well_formed(&self) -> bool {
        let is_of = |text: &str, marks: &str| {
            !text.is_empty() && text.chars().all(|each| each.is_ascii_alphanumeric() || marks.contains(each))
        };
        is_of(&self.name, "-_") && is_of(&self.version, ".+-") && self.checksum.len() == SHA256_HEX_DIGITS
    }
}

fn in_home(place: &Path) -> PathBuf {
    Path::new(".cargo/registry").join(place)
}

/// A cached index entry has a line of JSON for each version, between NULs.
fn lists(entry: &[u8], package: &LockedCrate) -> bool {
    #[derive(Deserialize)]
    struct Release {
        vers: String,
        cksum: String,
    }
    let mut releases = entry.split(|&byte| byte == 0).flat_map(serde_json::from_slice::<Release>);
    releases.any(|release| release.vers == package.version && release.cksum == package.checksum)
}

fn index_path(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    match name.len() {
        length @ ..3 => format!("{length}/{name}"),
        3 => format!("3/{}/{name}", &name[..1]),
        _ => format!("{}/{}/{name}", &name[..2], &name[2..4]),
    }
}

/// The registry that replaces crates.io in a `config.toml`.
fn mirror_url(config: &str) -> Option<String> {
    let config: toml::Table = config.trim_start_matches('\u{feff}').parse().ok()?;
    let setting = |table: &str, name: &str, key: &str| config.get(table)?.get(name)?.get(key)?.as_str();
    let chain = std::iter::successors(Some("crates-io"), |name| setting("source", name, "replace-with"));
    let last = chain.skip(1).take(REPLACEMENTS_MAX).last()?;
    setting("source", last, "registry").or_else(|| setting("registries", last, "index")).map(str::to_owned)
}

/// What cargo calls a registry's folders, since version 1.85 and before it. The host alone would not do: one server
/// often has both a mirror and a private registry.
fn folder_names(url: &str) -> Vec<String> {
    /// Their places in cargo's `SourceKind`.
    const GIT_INDEX: isize = 2;
    const SPARSE_INDEX: isize = 3;
    let Ok(url) = url::Url::parse(url) else { return Vec::new() };
    let kind = if url.scheme().starts_with("sparse+") { SPARSE_INDEX } else { GIT_INDEX };
    let name = |mut hasher: &mut dyn Hasher, spelling: &str| {
        (kind, spelling).hash(&mut hasher);
        format!("{}-{:016x}", url.host_str().unwrap_or_default(), hasher.finish().swap_bytes())
    };
    #[expect(deprecated, reason = "it is the hash that older cargos use")]
    let mut older = std::hash::SipHasher::new();
    let stable = |spelling| name(&mut StableSipHasher128::new(), spelling);
    // Recent cargos drop a last slash, for all but crates.io.
    vec![stable(url.as_str()), name(&mut older, url.as_str()), stable(url.as_str().trim_end_matches('/'))]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folders_are_named_as_cargo_names_them() {
        let [sparse, git] = CRATES_IO.map(folder_names);
        assert_eq!(sparse[..2], ["index.crates.io-1949cf8c6b5b557f", "index.crates.io-6f17d22bba15001f"]);
        assert_eq!(folder_names("sparse+http://localhost:41999/corp/")[2], "localhost-2dfe08ceb323ade5");
        assert_eq!(git[1], "github.com-1ecc6299db9ec823");
    }

    #[test]
    fn a_mirror_is_found_at_the_end_of_its_replacements() {
        let chain = "source.crates-io.replace-with = 'a'\r\nsource.a.replace-with = 'b'\r\n";
        assert_eq!(mirror_url(&format!("\u{feff}{chain}source.b.registry = 'url'")).unwrap(), "url");
        assert_eq!(mirror_url(&format!("{chain}registries.b.index = 'url'")).unwrap(), "url");
        assert_eq!(mirror_url(&format!("{chain}source.b.replace-with = 'a'")), None);
        assert_eq!(mirror_url("registries.private.index = 'url'"), None);
    }
}
