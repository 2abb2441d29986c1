//! Recognises toolchains by the entries of a `PATH`, and knows what each needs in order to run.
//!
//! An entry that is not recognised is not lent: `~/bin` may hold scripts with secrets in them.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use towline_runtime::WORKSPACE;

use super::credentials;
use super::loan::Loan;
use super::packages::{Caches, CargoHome, GoModules};

pub(super) struct Found {
    pub loans: Vec<Loan>,
    pub caches: Caches,
    /// To be covered, should a loan or a system folder hold them.
    pub secrets: Vec<PathBuf>,
}

struct Host<'a> {
    var: &'a dyn Fn(&str) -> Option<OsString>,
    path: &'a [PathBuf],
    /// Those entries of `path` that exist, with their links resolved.
    resolved: Vec<PathBuf>,
}

pub(super) fn find(var: &dyn Fn(&str) -> Option<OsString>, path: &[PathBuf]) -> Found {
    let host = Host { var, path, resolved: path.iter().flat_map(fs::canonicalize).collect() };
    let finders = [rust, pyenv, rbenv, nvm, go, uv, mise];
    let mut loans: Vec<_> = finders.iter().filter_map(|finder| finder(&host)).flatten().collect();
    // A variable such as `PYENV_ROOT=$HOME` must not lend the user's files.
    loans.retain(|loan| host.given("HOME").is_none_or(|home| !home.starts_with(&loan.source)));
    let cargo = host.folder("CARGO_HOME", ".cargo");
    let in_cargo = |name| Some(cargo.as_ref()?.join(name));
    let secrets = ["config", "config.toml", "credentials", "credentials.toml"];
    let mut secrets: Vec<_> = secrets.into_iter().filter_map(in_cargo).collect();
    secrets.extend(credentials::of_user(|name| host.given(name)));

    let cargo = host.program("cargo").and_then(|_| CargoHome::open(&cargo?));
    loans.extend(cargo.iter().flat_map(CargoHome::loans));
    Found { loans, caches: Caches { cargo, go: go_modules(&host) }, secrets }
}

/// By its name, or once the links in both are resolved.
pub(super) fn lies_in(path: &Path, folder: &Path) -> bool {
    let resolved = || {
        let folder = fs::canonicalize(folder).ok()?;
        Some(fs::canonicalize(path).ok()?.starts_with(folder))
    };
    path.starts_with(folder) || resolved().unwrap_or(false)
}

impl Host<'_> {
    fn given(&self, variable: &str) -> Option<PathBuf> {
        (self.var)(variable).map(PathBuf::from).filter(|path| path.is_absolute())
    }

    fn folder(&self, variable: &str, in_home: &str) -> Option<PathBuf> {
        self.given(variable).or_else(|| Some(self.given("HOME")?.join(in_home)))
    }

    fn data_folder(&self, variable: &str, in_data: &str) -> Option<PathBuf> {
        self.given(variable).or_else(|| Some(self.folder("XDG_DATA_HOME", ".local/share")?.join(in_data)))
    }

    fn uses(&self, folder: &Path) -> bool {
        let resolves_into = |folder: PathBuf| self.resolved.iter().any(|entry| entry.starts_with(&folder));
        self.path.iter().any(|entry| entry.starts_with(folder)) || fs::canonicalize(folder).is_ok_and(resolves_into)
    }

    fn program(&self, name: &str) -> Option<PathBuf> {
        self.path.iter().map(|entry| entry.join(name)).find(|program| program.is_file())
    }
}

/// Cargo's own home stays the sandbox's, so that it can be written.
fn rust(host: &Host) -> Option<Vec<Loan>> {
    host.program("cargo")?;
    let programs = host.folder("CARGO_HOME", ".cargo")?.join("bin");
    let mut loans = Vec::from_iter(host.uses(&programs).then(|| Loan::of(programs)));
    let rustup = host.folder("RUSTUP_HOME", ".rustup")?;
    loans.push(Loan::of(rustup).named_by("RUSTUP_HOME").with("RUSTUP_AUTO_INSTALL", "0"));
    Some(loans)
}

fn pyenv(host: &Host) -> Option<Vec<Loan>> {
    let root = host.folder("PYENV_ROOT", ".pyenv").filter(|root| host.uses(root))?;
    Some(vec![Loan::of_version_manager(root).named_by("PYENV_ROOT")])
}

fn rbenv(host: &Host) -> Option<Vec<Loan>> {
    let root = host.folder("RBENV_ROOT", ".rbenv").filter(|root| host.uses(root))?;
    Some(vec![Loan::of_version_manager(root).named_by("RBENV_ROOT")])
}

/// Only the version in use: `PATH` names its `bin`.
fn nvm(host: &Host) -> Option<Vec<Loan>> {
    let root = host.folder("NVM_DIR", ".nvm").filter(|root| host.uses(root))?;
    let versions = host.path.iter().filter_map(|entry| entry.parent()).filter(|version| lies_in(version, &root));
    Some(versions.map(Loan::of).collect())
}

fn go(host: &Host) -> Option<Vec<Loan>> {
    let on_path = host.program("go")?;
    let program = fs::canonicalize(&on_path).ok()?;
    let root = program.ancestors().nth(2).filter(|root| root.join("pkg/tool").is_dir());
    let linked_from = on_path.parent().zip(program.parent()).map(|(entry, real)| (entry.into(), real.into()));
    let mut loans = Vec::from_iter(root.map(|root| Loan { linked_from, ..Loan::of(root) }));
    let programs = go_workspace(host).map(|workspace| workspace.join("bin"));
    loans.extend(programs.filter(|programs| host.uses(programs)).map(Loan::of));
    Some(loans)
}

fn go_workspace(host: &Host) -> Option<PathBuf> {
    std::env::split_paths(&host.folder("GOPATH", "go")?).next()
}

fn go_modules(host: &Host) -> Option<GoModules> {
    host.program("go")?;
    let cache = host.given("GOMODCACHE").or_else(|| Some(go_workspace(host)?.join("pkg/mod")))?;
    Some(GoModules { folder: cache.join("cache/download") }).filter(|modules| modules.folder.is_dir())
}

/// The programs alone, since they share `~/.local/bin` with others. Its credentials lie beside its Pythons.
fn uv(host: &Host) -> Option<Vec<Loan>> {
    let program = host.program("uv")?;
    let pythons = host.data_folder("UV_PYTHON_INSTALL_DIR", "uv/python");
    let mut loans = vec![Loan::of(&program), Loan::of(program.with_file_name("uvx"))];
    loans.extend(pythons.map(|pythons| Loan { levels: 1, ..Loan::of(pythons) }.named_by("UV_PYTHON_INSTALL_DIR")));
    Some(loans)
}

/// Never the user's configuration, whose `[env]` holds secrets. So shims follow the project's own `mise.toml`.
fn mise(host: &Host) -> Option<Vec<Loan>> {
    let data = host.data_folder("MISE_DATA_DIR", "mise").filter(|data| host.uses(data))?;
    let mut loans = vec![Loan { levels: 2, ..Loan::of(data.join("installs")) }];
    if host.uses(&data.join("shims")) {
        let shims = Loan::of(data.join("shims")).with("MISE_DATA_DIR", &data);
        loans.push(shims.with("MISE_TRUSTED_CONFIG_PATHS", WORKSPACE));
        loans.extend(host.program("mise").map(Loan::of));
    }
    Some(loans)
}
