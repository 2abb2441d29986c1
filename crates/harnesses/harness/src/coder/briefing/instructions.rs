//! Reads instruction files: `AGENTS.md`, or else `CLAUDE.md`, with their imports. Every path is the sandbox's.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};

use futures_util::future::join_all;
use pulldown_cmark::{Event, Parser, Tag};

use crate::{PERSONAL_FOLDER, ToolContext};

const WORKSPACE: &str = "/workspace";
const HOME: &str = "/towline/home";

/// Of these, a folder's first that is not blank counts.
const FILE_NAMES: [&str; 3] = ["AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md"];

/// The rest of a longer file is left for the model to read itself.
const FILE_BYTES_MAX: usize = 32 << 10;

/// Likewise for all the files that are told at once.
const TOTAL_BYTES_MAX: usize = 96 << 10;

/// Folders that lie deeper in the project are not looked into. Linux takes no longer path.
const FOLDER_DEPTH_MAX: usize = 32;
const PATH_BYTES_MAX: usize = 4096;

/// How many imports may follow one another, and how many one file may have.
const IMPORT_DEPTH_MAX: usize = 5;
const IMPORTS_MAX: usize = 100;

/// The user's own, then the project's from its root down to `folder`.
pub(super) async fn at_start(tool_context: &ToolContext, folder: &str) -> String {
    let folders: Vec<_> = [PERSONAL_FOLDER.into()].into_iter().chain(folders_down_to(folder)).collect();
    let text = read_folders(tool_context, &folders).await;
    if text.is_empty() { text } else { format!("Follow these. Where they differ, the later one wins.\n\n{text}") }
}

pub(super) async fn of_folder(tool_context: &ToolContext, folder: &str) -> String {
    read_folders(tool_context, &[folder.into()]).await
}

/// `/workspace`, and each folder from there to `folder`, which is relative to it.
pub(super) fn folders_down_to(folder: &str) -> impl Iterator<Item = String> + use<> {
    within_workspace(&resolve(Path::new(WORKSPACE), folder))
}

/// Likewise for the folder of a tool's `path`. None for a path outside the workspace.
pub(super) fn folders_above(path: &str) -> impl Iterator<Item = String> + use<> {
    within_workspace(resolve(Path::new(WORKSPACE), path).parent().unwrap_or(Path::new("/")))
}

/// Whether [`folders_above`] leaves some out for their depth.
pub(super) fn is_too_deep(path: &str) -> bool {
    let path = resolve(Path::new(WORKSPACE), path);
    path.strip_prefix(WORKSPACE).is_ok_and(|inside| inside.iter().count() > FOLDER_DEPTH_MAX + 1)
}

fn within_workspace(folder: &Path) -> impl Iterator<Item = String> + use<> {
    let folder: PathBuf = folder.components().take(Path::new(WORKSPACE).iter().count() + FOLDER_DEPTH_MAX).collect();
    let fits = |folder: &&Path| folder.as_os_str().len() <= PATH_BYTES_MAX;
    let inside = folder.ancestors().filter(fits).take_while(|folder| folder.starts_with(WORKSPACE));
    let folders: Vec<_> = inside.map(|folder| folder.to_string_lossy().into_owned()).collect();
    // Packages that were installed have instructions for their own makers.
    let is_installed = |folder: &String| folder.ends_with("/node_modules") || folder.ends_with("/site-packages");
    folders.into_iter().rev().take_while(move |folder| !is_installed(folder))
}

fn resolve(folder: &Path, path: &str) -> PathBuf {
    let joined = path.strip_prefix("~/").map_or_else(|| folder.join(path), |rest| Path::new(HOME).join(rest));
    joined.components().fold(PathBuf::new(), |mut resolved, component| {
        match component {
            Component::ParentDir => drop(resolved.pop()),
            other => resolved.push(other),
        }
        resolved
    })
}

async fn read(tool_context: &ToolContext, path: &Path) -> Option<String> {
    let bytes_max = FILE_BYTES_MAX + char::MAX.len_utf8();
    let text = match path.strip_prefix(WORKSPACE) {
        Ok(inside) => tool_context.sandbox_info.project.read_text(inside.to_str()?, bytes_max).await,
        Err(_) => tool_context.link().read_text(path.to_str()?, bytes_max).await.ok()?,
    };
    text.filter(|text| !text.trim().is_empty())
}

async fn first_file(tool_context: &ToolContext, folder: &str) -> Option<(PathBuf, String)> {
    for path in FILE_NAMES.map(|name| Path::new(folder).join(name)) {
        if let Some(text) = read(tool_context, &path).await {
            return Some((path, text));
        }
    }
    None
}

async fn read_folders(tool_context: &ToolContext, folders: &[String]) -> String {
    let found = join_all(folders.iter().map(|folder| first_file(tool_context, folder))).await;
    let mut seen: HashSet<_> = found.iter().flatten().map(|(path, _)| path.clone()).collect();
    // The next is last. Each has the number of imports that led to it.
    let mut files: Vec<_> = found.into_iter().flatten().rev().map(|(path, text)| (path, text, 0)).collect();
    let mut all = String::new();
    while let Some((path, text, depth)) = files.pop() {
        let room = FILE_BYTES_MAX.min(TOTAL_BYTES_MAX.saturating_sub(all.len()));
        let kept = &text[..text.floor_char_boundary(room)];
        all += &format!("## From {}\n\n{}\n", path.display(), kept.trim().replace("\r\n", "\n"));
        if kept.len() < text.len() {
            all += "[The file is cut here. Read the rest before you begin.]\n";
        }
        let names = imports(kept);
        let followed = if depth < IMPORT_DEPTH_MAX { IMPORTS_MAX.min(names.len()) } else { 0 };
        if followed < names.len() {
            all += "[Not all of the files that it names with @ are given here. Read them yourself.]\n";
        }
        all.push('\n');
        for name in names[..followed].iter().rev() {
            let imported = resolve(path.parent().unwrap_or(&path), name);
            // A name that leads to no file is a mention, such as @someone.
            if seen.insert(imported.clone())
                && let Some(text) = read(tool_context, &imported).await
            {
                files.push((imported, text, depth + 1));
            }
        }
    }
    all
}

/// The words that begin with `@` outside code, without that sign or the punctuation that follows them.
fn imports(markdown: &str) -> Vec<String> {
    let events = Parser::new(markdown).into_offset_iter();
    let code = events.filter(|(event, _)| matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_))));
    let code: Vec<_> = code.map(|(_, range)| range).collect();
    let begins_word =
        |at: &usize| markdown[..*at].chars().next_back().is_none_or(|it| it.is_whitespace() || "(*".contains(it));
    let signs = markdown.match_indices('@').map(|(at, _)| at).filter(begins_word);
    let word = |at: usize| {
        let rest = &markdown[at + 1..];
        let ends =
            rest.match_indices(char::is_whitespace).map(|(end, _)| end).find(|end| !rest[..*end].ends_with('\\'));
        rest[..ends.unwrap_or(rest.len())].trim_end_matches(['.', ',', ';', ':', ')', '*']).replace("\\ ", " ")
    };
    signs.filter(|at| !code.iter().any(|range| range.contains(at))).map(word).filter(|word| !word.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_import_is_a_word_outside_code() {
        let text =
            "@AGENTS.md\r\nSee @docs/a_b.md, and (@~/mine.md).\nme@example.com @ `x @no`\n\n```\n@neither\n```\n";
        assert_eq!(imports(text), ["AGENTS.md", "docs/a_b.md", "~/mine.md"]);
        assert_eq!(imports(r"**@bold.md** and @my\ notes.md"), ["bold.md", "my notes.md"]);
    }

    #[test]
    fn only_the_projects_own_folders_are_looked_into() {
        let above = |path: &str| folders_above(path).collect::<Vec<_>>().join(" ");
        assert_eq!(above("./a/x/../b/c.rs"), "/workspace /workspace/a /workspace/a/b");
        assert_eq!(above("/workspace/web/node_modules/left/index.js"), "/workspace /workspace/web");
        assert_eq!([above("/tmp/a/b"), above("../workspaces/a"), above("/")], ["", "", ""]);
        assert_eq!(folders_above(&"a/".repeat(50_000)).count(), 1 + FOLDER_DEPTH_MAX);
        assert_eq!(above(&format!("{}/b", "a".repeat(50_000))), "/workspace");
        assert_eq!(folders_down_to("").collect::<Vec<_>>(), ["/workspace"]);
    }
}
