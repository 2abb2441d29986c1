//! Recognises toolchains by the entries of a `PATH`, and knows what each needs in order to run.
//!
//! An entry that is not recognised is not lent: `~/bin` may hold scripts with secrets in them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::WORKSPACE;

/// Where Go looks by default.
const GO_PROXIES: &str = "https://proxy.golang.org,direct";

/// Undoes what keeps the lent toolchains from trying the network.
pub(super) fn let_online(variables: &mut BTreeMap<String, String>) {
    variables.retain(|name, _| !matches!(name.as_str(), "CARGO_NET_OFFLINE" | "GOSUMDB"));
    variables.entry("GOPROXY".into()).and_modify(|lent| *lent = format!("{lent},{GO_PROXIES}"));
}

/// One file or folder to lend. It need not exist.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Loan {
    pub source: PathBuf,
    /// Its place in the sandbox's home, if it is a cache that does not keep its own path.
    pub in_home: Option<&'static str>,
    pub variables: Vec<(&'static str, String)>,
}

impl Loan {
    pub fn of(source: impl Into<PathBuf>) -> Loan {
        Loan { source: source.into(), in_home: None, variables: Vec::new() }
    }

    fn with(mut self, name: &'static str, value: impl AsRef<Path>) -> Loan {
        self.variables.push((name, value.as_ref().display().to_string()));
        self
    }

    fn named_by(self, variable: &'static str) -> Loan {
        let source = self.source.clone();
        self.with(variable, source)
    }
}

pub(super) struct Found {
    pub loans: Vec<Loan>,
    /// To be covered, should a loan or a system folder hold them.
    pub secrets: Vec<PathBuf>,
}

struct Host<'a> {
    var: &'a dyn Fn(&str) -> Option<OsString>,
    path: &'a [PathBuf],
}

pub(super) fn find(var: &dyn Fn(&str) -> Option<OsString>, path: &[PathBuf]) -> Found {
    let host = Host { var, path };
    let finders = [rust, pyenv, rbenv, nvm, go, uv, mise];
    let mut loans: Vec<_> = finders.iter().filter_map(|finder| finder(&host)).flatten().collect();
    // A variable such as `PYENV_ROOT=$HOME` must not lend the user's files.
    loans.retain(|loan| host.given("HOME").is_none_or(|home| !home.starts_with(&loan.source)));
    let cargo = host.folder("CARGO_HOME", ".cargo");
    let in_cargo = |name| Some(cargo.as_ref()?.join(name));
    let secrets = ["config", "config.toml", "credentials", "credentials.toml"];
    Found { loans, secrets: secrets.into_iter().filter_map(in_cargo).collect() }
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
        self.path.iter().any(|entry| entry.starts_with(folder))
    }

    fn program(&self, name: &str) -> Option<PathBuf> {
        self.path.iter().map(|entry| entry.join(name)).find(|program| program.is_file())
    }
}

/// Cargo's own home stays the sandbox's, so that it can be written. The crates that the user has downloaded appear in
/// it, and cargo unpacks the ones it needs beside them.
fn rust(host: &Host) -> Option<Vec<Loan>> {
    host.program("cargo")?;
    let (cargo, rustup) = (host.folder("CARGO_HOME", ".cargo")?, host.folder("RUSTUP_HOME", ".rustup")?);
    let registry = |part, place| Loan { in_home: Some(place), ..Loan::of(cargo.join("registry").join(part)) };
    let mut loans = Vec::from_iter(host.uses(&cargo.join("bin")).then(|| Loan::of(cargo.join("bin"))));
    loans.extend([
        Loan::of(rustup).named_by("RUSTUP_HOME").with("RUSTUP_AUTO_INSTALL", "0"),
        registry("index", ".cargo/registry/index").with("CARGO_NET_OFFLINE", "true"),
        registry("cache", ".cargo/registry/cache"),
    ]);
    Some(loans)
}

fn pyenv(host: &Host) -> Option<Vec<Loan>> {
    let root = host.folder("PYENV_ROOT", ".pyenv").filter(|root| host.uses(root))?;
    Some(vec![Loan::of(root).named_by("PYENV_ROOT")])
}

fn rbenv(host: &Host) -> Option<Vec<Loan>> {
    let root = host.folder("RBENV_ROOT", ".rbenv").filter(|root| host.uses(root))?;
    Some(vec![Loan::of(root).named_by("RBENV_ROOT")])
}

/// Only the version in use: `PATH` names its `bin`.
fn nvm(host: &Host) -> Option<Vec<Loan>> {
    let root = host.folder("NVM_DIR", ".nvm")?;
    let versions = host.path.iter().filter_map(|entry| entry.parent()).filter(|version| version.starts_with(&root));
    Some(versions.map(Loan::of).collect())
}

/// A module cache has the layout of a module proxy, so Go fills the sandbox's own cache from it.
fn go(host: &Host) -> Option<Vec<Loan>> {
    let program = host.program("go")?;
    let root = program.ancestors().nth(2).filter(|root| root.join("pkg/tool").is_dir());
    let mut loans = Vec::from_iter(root.map(Loan::of));
    let workspace = host.folder("GOPATH", "go")?;
    let workspace = std::env::split_paths(&workspace).next()?;
    loans.extend(host.uses(&workspace.join("bin")).then(|| Loan::of(workspace.join("bin"))));
    let modules = host.given("GOMODCACHE").unwrap_or(workspace.join("pkg/mod")).join("cache/download");
    let proxy = format!("file://{}", modules.display());
    loans.push(Loan::of(modules).with("GOPROXY", proxy).with("GOSUMDB", "off"));
    Some(loans)
}

/// The programs alone, since they share `~/.local/bin` with others. Its credentials lie beside its Pythons.
fn uv(host: &Host) -> Option<Vec<Loan>> {
    let program = host.program("uv")?;
    let pythons = host.data_folder("UV_PYTHON_INSTALL_DIR", "uv/python");
    let mut loans = vec![Loan::of(&program), Loan::of(program.with_file_name("uvx"))];
    loans.extend(pythons.map(|pythons| Loan::of(pythons).named_by("UV_PYTHON_INSTALL_DIR")));
    Some(loans)
}

/// Never the user's configuration, whose `[env]` holds secrets. So shims follow the project's own `mise.toml`.
fn mise(host: &Host) -> Option<Vec<Loan>> {
    let data = host.data_folder("MISE_DATA_DIR", "mise").filter(|data| host.uses(data))?;
    let mut loans = vec![Loan::of(data.join("installs"))];
    if host.uses(&data.join("shims")) {
        let shims = Loan::of(data.join("shims")).with("MISE_DATA_DIR", &data);
        loans.push(shims.with("MISE_TRUSTED_CONFIG_PATHS", WORKSPACE));
        loans.extend(host.program("mise").map(Loan::of));
    }
    Some(loans)
}
