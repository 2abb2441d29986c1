//! What a sandbox borrows from the server's user.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Component, Path, PathBuf};

use super::toolchains::{self, Loan};
use super::view::View;
use super::{HOME, PROXY_STATE, SYSTEM_PATH, WORKSPACE, credentials, system};
use crate::error::{During, Error};

/// Where `pip`, `cargo` and `go` install programs inside a sandbox, relative to its home.
const HOME_PATH: [&str; 3] = [".local/bin", ".cargo/bin", "go/bin"];
/// The sandbox's own. A loan may not cover them, nor lie inside them.
const RESERVED: [&str; 6] = [WORKSPACE, HOME, PROXY_STATE, "/proc", "/sys", "/dev"];
/// A loan may lie inside these, but not cover them.
const SHARED: [&str; 3] = ["/tmp", "/var/tmp", "/etc"];
/// Covered if a loan holds them.
const PRIVATE_KEYS: [&str; 2] = ["/etc/ssl/private", "/etc/pki/tls/private"];

/// Folders of the host that a sandbox sees read-only, and the variables that make them work. The default is none.
#[derive(Clone, Debug, Default)]
pub struct Lent {
    loans: Vec<Loan>,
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
        let mut lent = Lent { withheld: remove.to_vec(), ..Lent::default() };
        for loan in found.loans {
            if loan.source.exists() && !withheld(&loan.source) && !lent.loans.contains(&loan) {
                lent.loans.push(loan);
            }
        }
        lent.path = (entries.iter().filter(|entry| !withheld(entry) && lent.shows_programs_in(entry)))
            .filter_map(|entry| entry.to_str().map(str::to_owned))
            .collect();
        lent.withheld.extend(found.secrets);
        Ok(lent)
    }

    /// What is lent, by its paths on the host. A toolchain that is one program is listed as that file.
    pub fn folders(&self) -> Vec<PathBuf> {
        self.loans.iter().map(|loan| loan.source.clone()).collect()
    }

    fn shows_programs_in(&self, folder: &Path) -> bool {
        let shows = |source: &Path| folder.starts_with(source) || (source.parent() == Some(folder) && source.is_file());
        system::holds(folder) || self.loans.iter().any(|loan| loan.in_home.is_none() && shows(&loan.source))
    }

    pub(super) fn show(&self, view: &mut View, online: bool) {
        for Loan { source, in_home, .. } in &self.loans {
            if let Some(place) = in_home {
                let show = if online { View::show_cache } else { View::show };
                show(view, source, &Path::new(HOME).join(place));
                continue;
            }
            // Scripts may name a toolchain by the path on `PATH`, or by the one that it resolves to.
            let Some(canonical) = fs::canonicalize(source).ok().filter(|path| is_plain(path) && fits(path)) else {
                continue;
            };
            view.show(source, source);
            view.show(source, &canonical);
            credentials::hide(view, &canonical);
        }
        self.withheld.iter().map(PathBuf::as_path).chain(PRIVATE_KEYS.map(Path::new)).for_each(|path| view.hide(path));
    }

    pub(super) fn environment(&self, online: bool) -> BTreeMap<String, String> {
        let usual = SYSTEM_PATH.map(String::from).into_iter().chain(HOME_PATH.map(|place| format!("{HOME}/{place}")));
        let mut path = Vec::new();
        for entry in self.path.iter().cloned().chain(usual) {
            if !path.contains(&entry) {
                path.push(entry);
            }
        }
        let variables = self.loans.iter().flat_map(|loan| &loan.variables);
        let variables = variables.map(|(name, value)| (name.to_string(), value.clone()));
        let mut variables = variables.chain([("PATH".to_owned(), path.join(":"))]).collect();
        if online {
            toolchains::let_online(&mut variables);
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

fn lies_in(path: &Path, folder: &Path) -> bool {
    let resolved = || Some(fs::canonicalize(path).ok()?.starts_with(fs::canonicalize(folder).ok()?));
    path.starts_with(folder) || resolved().unwrap_or(false)
}
