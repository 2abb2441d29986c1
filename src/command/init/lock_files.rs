//! Finds the commands that install what a repository's lock files name.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use towline_checkout::Checkout;

use super::Draft;

struct Tool {
    /// Of the tools for one language, the first whose lock file is in a folder is used there.
    language: &'static str,
    lock_file: &'static str,
    install: &'static str,
    /// Those of them that exist, in the folder or below it, are inputs too.
    manifests: &'static [&'static str],
    tests: &'static str,
}

const fn tool(
    language: &'static str,
    lock_file: &'static str,
    install: &'static str,
    manifests: &'static [&'static str],
    tests: &'static str,
) -> Tool {
    Tool { language, lock_file, install, manifests, tests }
}

const PYTHON: &[&str] = &["pyproject.toml"];
const NODE: &[&str] = &["package.json", "pnpm-workspace.yaml"];

#[rustfmt::skip]
const TOOLS: [Tool; 15] = [
    tool("Python", "uv.lock", "uv sync --frozen", PYTHON, "pytest -q"),
    tool("Python", "poetry.lock", "POETRY_VIRTUALENVS_IN_PROJECT=true poetry install", PYTHON, "pytest -q"),
    tool("Python", "Pipfile.lock", "PIPENV_VENV_IN_PROJECT=1 pipenv sync --dev", &["Pipfile"], "pytest -q"),
    tool("Python", "requirements-dev.txt", "{ test -d .venv || python3 -m venv .venv; } && .venv/bin/python -m pip install -r requirements-dev.txt", &["requirements.txt"], "pytest -q"),
    tool("Python", "requirements.txt", "{ test -d .venv || python3 -m venv .venv; } && .venv/bin/python -m pip install -r requirements.txt", &[], "pytest -q"),
    // Without `CI`, pnpm waits for a yes before it replaces `node_modules`.
    tool("Node", "pnpm-lock.yaml", "CI=true pnpm install --frozen-lockfile", NODE, "pnpm test"),
    tool("Node", "yarn.lock", "yarn install --frozen-lockfile", NODE, "yarn test"),
    tool("Node", "bun.lock", "bun install --frozen-lockfile", NODE, "bun test"),
    tool("Node", "bun.lockb", "bun install --frozen-lockfile", NODE, "bun test"),
    tool("Node", "npm-shrinkwrap.json", "npm ci", NODE, "npm test"),
    tool("Node", "package-lock.json", "npm ci", NODE, "npm test"),
    tool("Rust", "Cargo.lock", "cargo fetch --locked", &["Cargo.toml"], "cargo test"),
    tool("Go", "go.sum", "go mod download", &["go.mod"], "go test ./..."),
    tool("Ruby", "Gemfile.lock", "bundle config set path vendor/bundle && bundle install", &["Gemfile"], "bundle exec rake test"),
    tool("PHP", "composer.lock", "composer install --no-interaction", &["composer.json"], "composer test"),
];

/// Lock files further down are mostly those of examples and of tests.
const DEPTH_MAX: usize = 2;

pub fn read(checkout: &Checkout, draft: &mut Draft) -> Result<()> {
    let names = TOOLS.iter().flat_map(|tool| tool.manifests.iter().chain([&tool.lock_file]));
    let files = checkout.files(&names.map(|name| format!(":(glob)**/{name}")).collect::<Vec<_>>())?;
    let mut found: Vec<_> = TOOLS
        .iter()
        .flat_map(|tool| files.iter().filter(|file| file.ends_with(tool.lock_file)).map(move |file| (file, tool)))
        .collect();
    found.sort_by_key(|(file, _)| file.components().count());
    let mut served = BTreeSet::<(&str, &Path)>::new();
    let mut unused = Vec::new();
    for (file, tool) in found {
        let folder = file.parent().unwrap_or(Path::new(""));
        let is_served = served.iter().any(|(language, outer)| *language == tool.language && folder.starts_with(outer));
        let place = folder.to_str().and_then(|folder| shlex::try_quote(folder).ok());
        let Some(place) = place.filter(|_| !is_served && file.components().count() <= DEPTH_MAX) else {
            unused.extend((!draft.inputs.iter().any(|input| Path::new(input) == file)).then_some(file));
            continue;
        };
        served.insert((tool.language, folder));
        let in_folder = |command: &str| {
            if file.components().count() == 1 { command.to_owned() } else { format!("(cd ./{place} && {command})") }
        };
        draft.prepare.push(in_folder(tool.install));
        draft.tests.get_or_insert_with(|| in_folder(tool.tests));
        draft.sources.push(file.display().to_string());
        draft.inputs.push(file.display().to_string());
        for name in tool.manifests {
            draft.inputs.extend(files.get(&folder.join(name)).map(|path| path.display().to_string()));
            if files.iter().any(|path| path.starts_with(folder) && path.ends_with(name) && *path != folder.join(name)) {
                draft.inputs.push(folder.join("*").join(name).display().to_string());
            }
        }
    }
    if !unused.is_empty() {
        let names = towline_workspaces::name_some(&unused);
        draft.unused.push(format!(
            "{names}: another lock file comes first, or it lies deep. Add its command to `prepare` if you need it."
        ));
    }
    Ok(())
}
