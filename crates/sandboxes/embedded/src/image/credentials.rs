//! The kinds of file in which tools keep secrets, to be covered wherever a sandbox would see one.
//!
//! A toolchain has too many files to walk at each start. So only the folders in which tools look for settings are
//! listed: the top of whatever is lent, each installation within it, and their `etc` and `conf`.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::view::View;

/// Names of files and folders, with or without a leading dot.
const NAMES: &[&str] = &[
    "auth.json",
    "auth.toml",
    "bunfig.toml",
    "condarc",
    "condarc.d",
    "credentials",
    "credentials.json",
    "credentials.toml",
    "gemrc",
    "git-credentials",
    "mambarc",
    "netrc",
    "npmrc",
    "pgpass",
    "pip.conf",
    "pip.ini",
    "pnpmrc",
    "pydistutils.cfg",
    "pypirc",
    "rbenv-vars",
    "yarnrc",
];
/// Names that count only with a leading dot.
const DOTTED_NAMES: &[&str] = &[
    "aws",
    "azure",
    "config",
    "docker",
    "env",
    "envrc",
    "gitconfig",
    "gnupg",
    "kube",
    "Renviron",
    "ssh",
    "terraformrc",
    "vault-token",
];
/// `.env.NAME` is covered, except for these names.
const ENV_TEMPLATES: [&str; 4] = ["example", "sample", "template", "dist"];
/// Pairs of a folder's name and the name of a secret in it.
const NESTED: &[(&str, &[&str])] = &[
    (".bundle", &["config"]),
    (".cargo", &["config", "config.toml", "credentials", "credentials.toml"]),
    (".composer", &["auth.json"]),
    (".gem", &["credentials"]),
    (".git", &["config", "FETCH_HEAD"]),
    (".gradle", &["gradle.properties"]),
    (".m2", &["settings.xml", "settings-security.xml"]),
    (
        "conda-meta",
        &["state", "../pkgs", "../etc/conda/env_vars.d", "../etc/conda/activate.d", "../etc/conda/deactivate.d"],
    ),
    ("management", &["jmxremote.password"]),
];
/// Likewise, for settings that a tool comes with and may need. They are covered only if a secret has been added.
const NESTED_SETTINGS: &[(&str, &str)] = &[("lib", "node_modules/npm/npmrc")];
const SETTINGS: [&str; 7] =
    ["go.env", "uv.toml", ".yarnrc.yml", "settings.xml", "gradle.properties", "Renviron.site", "Rprofile.site"];
/// What gives a secret away in those, in any letter case. So does a URL with a user in it.
const SECRET_WORDS: [&str; 6] = ["_auth", "authtoken", "authident", "password", "token=", "private key-----"];
/// How much of a file is searched for one.
const SEARCHED_BYTES_MAX: u64 = 64 << 10;

/// Entries that hold more settings.
const SETTINGS_FOLDERS: [&str; 2] = ["etc", "conf"];
/// Entries that hold installations: those of pyenv and rbenv, their plugins, and conda's environments.
const INSTALLATION_FOLDERS: [&str; 5] = ["versions", "node", "python", "plugins", "envs"];
/// Installations within installations, as with `versions/miniconda3/envs/NAME`. It also ends a loop of links.
const NESTING_MAX: u32 = 4;

/// Where the user's own tools look, in their home, besides the names above.
const IN_HOME: [&str; 6] = [
    ".config/pip/pip.conf",
    ".config/uv/uv.toml",
    ".config/go/env",
    ".config/gem/gemrc",
    ".config/git/credentials",
    ".config/gh/hosts.yml",
];
/// Each names a file of settings, which may lie anywhere.
const VARIABLES: [&str; 10] = [
    "NPM_CONFIG_USERCONFIG",
    "NPM_CONFIG_GLOBALCONFIG",
    "npm_config_userconfig",
    "npm_config_globalconfig",
    "PIP_CONFIG_FILE",
    "UV_CONFIG_FILE",
    "GOENV",
    "GEMRC",
    "CONDARC",
    "NETRC",
];

/// Covers the secrets in `folder`. Where one is a link, what it leads to is covered.
pub(super) fn hide(view: &mut View, folder: &Path) {
    hide_within(view, folder, NESTING_MAX);
}

/// Likewise for a folder that holds installations `levels` deep.
pub(super) fn hide_below(view: &mut View, folder: &Path, levels: u32) {
    match levels {
        0 => hide(view, folder),
        _ => entries(folder).for_each(|(_, path)| hide_below(view, &path, levels - 1)),
    }
}

/// Covers the files in a folder of certificates that hold a private key too. The system's own are links, or bundles.
pub(super) fn hide_private_keys(view: &mut View, folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_file()) && head(&entry.path()).contains("PRIVATE KEY-----") {
            view.hide(&entry.path());
        }
    }
}

/// The user's own files of settings. Their home is not lent, but these may be links into something that is.
pub(super) fn of_user(given: impl Fn(&str) -> Option<PathBuf>) -> Vec<PathBuf> {
    let mut files: Vec<_> = VARIABLES.iter().filter_map(|name| given(name)).collect();
    if let Some(home) = given("HOME") {
        files.extend(entries(&home).filter(|(name, _)| is_secret(name)).map(|(_, path)| path));
        files.extend(IN_HOME.map(|place| home.join(place)));
    }
    // Not folders: `~/.config` may hold a toolchain.
    files.retain(|path| path.is_file());
    files
}

fn hide_within(view: &mut View, folder: &Path, nesting: u32) {
    for (name, path) in entries(folder) {
        let name = name.as_str();
        // Deep in a mounted project, a folder of this name is code.
        let is_code = name == "credentials" && nesting < NESTING_MAX && path.is_dir();
        if (is_secret(name) && !is_code) || (SETTINGS.contains(&name) && holds_secret(&path)) {
            view.hide(&path);
        }
        for (_, places) in NESTED.iter().filter(|(entry, _)| *entry == name) {
            places.iter().for_each(|place| view.hide(&path.join(place)));
        }
        let settings = NESTED_SETTINGS.iter().filter(|(entry, _)| *entry == name).map(|(_, place)| path.join(place));
        settings.filter(|file| holds_secret(file)).for_each(|file| view.hide(&file));

        let Some(nesting) = nesting.checked_sub(1) else { continue };
        if SETTINGS_FOLDERS.contains(&name) {
            hide_within(view, &path, nesting);
        }
        if INSTALLATION_FOLDERS.contains(&name) {
            entries(&path).for_each(|(_, installation)| hide_within(view, &installation, nesting));
            // nvm's are in `versions/node`.
            entries(&path.join("node")).for_each(|(_, installation)| hide_within(view, &installation, nesting));
        }
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())))
}

fn is_secret(name: &str) -> bool {
    let undotted = name.strip_prefix('.');
    NAMES.contains(&undotted.unwrap_or(name))
        || undotted.is_some_and(|name| DOTTED_NAMES.contains(&name))
        || name.strip_prefix(".env.").is_some_and(|rest| !ENV_TEMPLATES.contains(&rest))
}

/// For a path in a dependency folder. Below its top, a name such as `credentials` is a package's own.
pub(crate) fn is_in_dependency(path: &Path, is_at_top: bool, is_folder: bool) -> bool {
    const ANYWHERE: [&str; 7] = [".envrc", ".git-credentials", ".netrc", ".npmrc", ".pypirc", ".yarnrc", ".yarnrc.yml"];
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    match (is_folder, is_at_top) {
        (true, _) => is_at_top && name.starts_with('.') && is_secret(name),
        (false, _) => {
            ANYWHERE.contains(&name)
                || name.ends_with(".env")
                || (is_at_top && is_secret(name))
                || (name.starts_with(".env.") && is_secret(name))
                || (name == "config" && path.ends_with(".git/config"))
        }
    }
}

/// By its content, for a file of settings.
pub(super) fn holds_secret(file: &Path) -> bool {
    let text = head(file).to_lowercase();
    // Maven's own `settings.xml` has a password as an example, in a comment.
    let text: String = text.split("<!--").map(|part| part.split_once("-->").map_or(part, |(_, after)| after)).collect();
    let has_user = |after: &str| after.split(['/', '\n', ' ']).next().is_some_and(|authority| authority.contains('@'));
    SECRET_WORDS.iter().any(|word| text.contains(word)) || text.split("://").skip(1).any(has_user)
}

/// Empty for all but a regular file, since opening a FIFO would block.
fn head(file: &Path) -> String {
    let mut bytes = Vec::new();
    if file.is_file() {
        let _ = File::open(file).and_then(|file| file.take(SEARCHED_BYTES_MAX).read_to_end(&mut bytes));
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
