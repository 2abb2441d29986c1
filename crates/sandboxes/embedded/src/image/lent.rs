//! What a sandbox borrows from the server's user.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Component, Path, PathBuf};

use towline_link::Link;
use towline_runtime::{During, Error, HOME, HostView, PROXY_STATE, WORKSPACE};

use super::loan::Loan;
use super::packages::Caches;
use super::toolchains::{self, lies_in};
use super::view::View;
use super::{credentials, search_path, system};

/// The sandbox's own paths. Nothing may be lent at, above or inside them.
const RESERVED: [&str; 6] = [WORKSPACE, HOME, PROXY_STATE, "/proc", "/sys", "/dev"];
/// A loan may lie inside these, but not cover them.
const SHARED: [&str; 3] = ["/tmp", "/var/tmp", "/etc"];

/// Where Go looks by default.
const GO_PROXIES: &str = "https://proxy.golang.org,direct";
/// The packages that lock files name may take this fraction of a sandbox's disk limit.
const LOCKED_DISK_DIVISOR: u64 = 2;

/// Folders of the host that a sandbox sees read-only, and the variables that make them work. The default is none.
#[derive(Clone, Debug, Default)]
pub struct Lent {
    loans: Vec<Loan>,
    caches: Caches,
    withheld: Vec<PathBuf>,
    /// The user's `PATH`, less what the sandbox cannot see.
    path: Vec<String>,
}

impl Lent {
    /// The toolchains on the server's `PATH`, plus `add`, less `remove`. `var` reads the server's environment.
    ///
    /// A folder in `remove` that lies inside a lent or system folder is covered with an empty one.
    pub fn toolchains(
        var: impl Fn(&str) -> Option<OsString>,
        add: &[PathBuf],
        remove: &[PathBuf],
    ) -> Result<Lent, Error> {
        if let Some(path) = add.iter().chain(remove).find(|path| !is_plain(path)) {
            let path = path.display();
            return Err(Error::Invalid(format!(
                "cannot lend or withhold {path}: give a full path in UTF-8, without .."
            )));
        }
        let entries: Vec<_> = std::env::split_paths(&var("PATH").unwrap_or_default()).filter(|p| is_plain(p)).collect();
        let mut found = toolchains::find(&var, &entries);
        found.loans.retain(|loan| is_plain(&loan.source) && (loan.in_home.is_some() || fits(&loan.source)));
        for path in add {
            let canonical = fs::canonicalize(path).during_at("lend", path)?;
            if !fits(path) || !fits(&canonical) {
                let path = path.display();
                return Err(Error::Invalid(format!("cannot lend {path}: a sandbox has its own files there")));
            }
            found.loans.push(Loan::of(path));
        }

        let withheld = |path: &Path| remove.iter().any(|removed| lies_in(path, removed));
        found.caches.go.take_if(|modules| withheld(&modules.folder));
        let mut lent = Lent { withheld: remove.to_vec(), caches: found.caches, ..Lent::default() };
        for loan in found.loans {
            if loan.source.exists() && !withheld(&loan.source) && !lent.loans.contains(&loan) {
                lent.loans.push(loan);
            }
        }
        let sources = lent.loans.iter().filter(|loan| loan.in_home.is_none()).map(|loan| &loan.source);
        let shown: Vec<_> = sources.clone().cloned().chain(sources.flat_map(fs::canonicalize)).collect();
        let places = entries.iter().filter_map(|entry| lent.place_on_path(entry, &shown));
        lent.path =
            places.filter(|place| !withheld(place)).filter_map(|place| place.to_str().map(str::to_owned)).collect();
        lent.withheld.extend(found.secrets);
        Ok(lent)
    }

    /// Whether [`Self::toolchains`] takes this in `add`.
    pub fn can_lend(path: &Path) -> bool {
        is_plain(path) && fits(path) && fs::canonicalize(path).is_ok_and(|canonical| fits(&canonical))
    }

    /// What is lent, by its paths on the host. A toolchain that is one program is listed as that file.
    pub fn folders(&self) -> Vec<PathBuf> {
        let modules = self.caches.go.iter().map(|modules| modules.folder.clone());
        self.loans.iter().map(|loan| loan.source.clone()).chain(modules).collect()
    }

    /// Copies into a sandbox the cached packages that are not known to be public, but that the lock files in its
    /// workspace name. Call it before any agent has run there, since an agent could name others.
    pub async fn copy_locked_packages(&self, link: &Link, disk_bytes: u64) -> Result<(), Error> {
        let lent = self.clone();
        self.caches.copy_locked(link, disk_bytes / LOCKED_DISK_DIVISOR, move |path| lent.is_withheld(path)).await
    }

    /// The names of the files that [`Self::copy_locked_packages`] looks for.
    pub fn lock_file_names(&self) -> Vec<&'static str> {
        self.caches.lock_file_names()
    }

    /// The variables that lead Go to a module proxy at `url`, which [`Self::go_module_file`] answers for.
    pub fn go_variables(&self, url: &str, online: bool) -> Vec<(String, String)> {
        let variables = match (&self.caches.go, online) {
            (None, _) => Vec::new(),
            (Some(_), true) => vec![("GOPROXY", format!("{url},{GO_PROXIES}"))],
            (Some(_), false) => vec![("GOPROXY", url.into()), ("GOSUMDB", "off".into())],
        };
        variables.into_iter().map(|(name, value)| (name.into(), value)).collect()
    }

    /// The file that answers a module proxy's request for `path`, if that is of a module known to be public.
    pub fn go_module_file(&self, path: &str) -> Option<PathBuf> {
        self.caches.go.as_ref()?.public_file(path).filter(|file| !self.is_withheld(file))
    }

    /// Likewise, the answer to its request for a module's versions.
    pub fn go_module_versions(&self, path: &str) -> Option<String> {
        self.caches.go.as_ref()?.public_versions(path)
    }

    fn is_withheld(&self, path: &Path) -> bool {
        self.withheld.iter().any(|withheld| lies_in(path, withheld))
    }

    /// What a sandbox's `PATH` has for an entry of the user's. On NixOS each is a link into the store.
    fn place_on_path(&self, entry: &Path, shown: &[PathBuf]) -> Option<PathBuf> {
        let is_shown = |folder: &Path| {
            let shows =
                |source: &PathBuf| folder.starts_with(source) || (source.parent() == Some(folder) && source.is_file());
            system::holds(folder) || shown.iter().any(shows)
        };
        let resolved = || fs::canonicalize(entry).ok().filter(|path| is_plain(path) && is_shown(path));
        let mut links = self.loans.iter().filter_map(|loan| loan.linked_from.as_ref());
        let linked = || links.find(|(from, _)| from == entry).map(|(_, folder)| folder.clone());
        is_shown(entry).then(|| entry.to_owned()).or_else(resolved).or_else(linked)
    }

    /// What a sandbox is to see now. One that is not `online` gets read-only caches, and its tools are told not to
    /// download. It blocks, to look for credentials among the lent files.
    pub fn view(&self, online: bool) -> HostView {
        let mut view = HostView { variables: self.environment(online), ..HostView::default() };
        let mut secrets = View::default();
        for Loan { source, in_home, parts, levels, .. } in &self.loans {
            if let Some(place) = in_home {
                let list = if online { &mut view.caches } else { &mut view.shown };
                list.push((source.clone(), Path::new(HOME).join(place)));
                continue;
            }
            // Scripts may name a toolchain by the path on `PATH`, or by the one that it resolves to.
            let Some(canonical) = fs::canonicalize(source).ok().filter(|path| is_plain(path) && fits(path)) else {
                continue;
            };
            for place in BTreeSet::from([source, &canonical]) {
                match parts {
                    None => view.shown.push((source.clone(), place.clone())),
                    Some(parts) => view.shown.extend(parts.iter().map(|part| (source.join(part), place.join(part)))),
                }
            }
            credentials::hide_below(&mut secrets, &canonical, *levels);
        }
        view.hidden = [secrets.into_hidden(), self.withheld.clone()].concat();
        view
    }

    fn environment(&self, online: bool) -> Vec<(String, String)> {
        let variables = self.loans.iter().flat_map(|loan| &loan.variables);
        let variables = variables.map(|(name, value)| (name.to_string(), value.clone()));
        let mut variables: Vec<_> = variables.chain([("PATH".to_owned(), search_path(&self.path))]).collect();
        if !online && self.caches.cargo.is_some() {
            variables.push(("CARGO_NET_OFFLINE".into(), "true".into()));
        }
        variables
    }
}

fn is_plain(path: &Path) -> bool {
    path.is_absolute() && path.to_str().is_some() && path.components().all(|part| part != Component::ParentDir)
}

fn fits(path: &Path) -> bool {
    let covers = |own: &&str| Path::new(own).starts_with(path);
    !RESERVED.iter().chain(&SHARED).any(covers) && !RESERVED.iter().any(|own| path.starts_with(own))
}
