//! Which paths the `.gitignore` and `.git/info/exclude` files of a version ignore, with or without a repository.

use std::collections::{BTreeSet, HashMap, HashSet};

use gix_glob::pattern::Case;
use gix_glob::{Pattern, wildmatch};
use tokio_util::sync::CancellationToken;
use towline_checkout::description::Description;
use towline_link::snapshot::Source;

use super::file::{Content, File};
use super::{WORKSPACE, Work, compute, names};
use crate::{Error, Reader, Result, Version};

/// In the order in which they are read. Later rules win.
const RULE_FILES: [&[u8]; 2] = [b".git/info/exclude", b".gitignore"];
/// All the rule files in the folders above the changed files, together.
const RULES_BYTES_MAX: u64 = 16 << 20;
/// Those that are in force for one path, which take some tens of times their size once parsed.
const IN_FORCE_BYTES_MAX: usize = 2 << 20;
/// The paths of all the folders above the changed files, together.
const FOLDERS_BYTES_MAX: usize = 128 << 20;
/// Each `**` in a rule can double the time that it takes.
const DOUBLE_STARS_MAX: usize = 8;

/// Those of `paths` that are ignored in `version`. They are in the order of a walk.
pub async fn among(
    work: &Work,
    start: &Description,
    reader: &mut Reader,
    version: Version,
    paths: Vec<Vec<u8>>,
) -> Result<HashSet<Vec<u8>>> {
    let (wanted, paths) = compute(|_| (rule_files_above(&paths), paths)).await;
    let files = work.versions.lookup(work.account, &work.workspace, version, wanted?).await?;

    let brought = work.versions.brought(&work.workspace).await?;
    let mut texts = HashMap::<Vec<u8>, Vec<u8>>::new();
    let mut bytes_left = RULES_BYTES_MAX;
    // The listing is sorted, which puts a folder's files in the order of `RULE_FILES`.
    for (path, stored) in files {
        // The store lacks this file's rules. The user's git ignores all of its folder, often by this very file.
        if stored.entry.source == Source::Image && brought.holds(&path) {
            texts.extend(
                path[WORKSPACE.len()..].strip_suffix(b".gitignore").map(|folder| (folder.into(), b"*\n".into())),
            );
        }
        // Git follows no symlink to a rule file.
        let Some(file) = File::of(stored).filter(|file| matches!(file.content, Content::Stored(_))) else { continue };
        let Some(folder) = RULE_FILES.iter().find_map(|name| path[WORKSPACE.len()..].strip_suffix(*name)) else {
            continue;
        };
        bytes_left = bytes_left.checked_sub(file.size).ok_or_else(|| too_many_rules(RULES_BYTES_MAX, folder))?;
        let text = file.open(reader).read(file.size).await?;
        let rules = texts.entry(folder.to_vec()).or_default();
        rules.extend_from_slice(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text));
        rules.push(b'\n');
    }
    let case = |ignores_case| if ignores_case { Case::Fold } else { Case::Sensitive };
    let roots = start.repositories.iter().map(|it| (it.prefix.clone(), case(it.ignores_case))).collect();
    compute(move |cancel| select(&texts, &roots, paths, cancel)).await
}

fn too_many_rules(bytes_max: u64, folder: &[u8]) -> Error {
    let folder = String::from_utf8_lossy(folder);
    Error::TooLarge(format!(
        "the ignore rules pass {} MiB with those in /workspace/{folder}: shorten them",
        bytes_max >> 20
    ))
}

/// Where the rules for `paths` can be.
fn rule_files_above(paths: &[Vec<u8>]) -> Result<BTreeSet<Vec<u8>>> {
    let mut files = BTreeSet::new();
    let mut bytes = 0;
    let mut previous: Option<&[u8]> = None;
    for path in paths {
        let shared = previous.map(|previous| previous.iter().zip(path).take_while(|(a, b)| a == b).count());
        for folder in folders_above(path).filter(|folder| shared.is_none_or(|shared| folder.len() > shared)) {
            bytes += folder.len();
            if bytes > FOLDERS_BYTES_MAX {
                let limit = FOLDERS_BYTES_MAX >> 20;
                return Err(Error::TooLarge(format!("the changed folders' paths pass {limit} MiB: name fewer paths")));
            }
            files.extend(RULE_FILES.map(|name| [WORKSPACE, folder, name].concat()));
        }
        previous = Some(path);
    }
    Ok(files)
}

/// Outermost first, each empty or ending in `/`.
fn folders_above(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    [0].into_iter().chain(memchr::memchr_iter(b'/', path).map(|slash| slash + 1)).map(|end| &path[..end])
}

/// A folder above the path that is being judged.
struct Level {
    folder: Vec<u8>,
    is_ignored: bool,
    rules: Vec<Pattern>,
    /// The size of the rules here and above.
    rules_bytes: usize,
    /// The level at which its repository begins. Rules above that do not count.
    root: usize,
    case: Case,
}

/// `roots` are the folders of the repositories that the agent started with. One that it has made is plain files.
fn select(
    texts: &HashMap<Vec<u8>, Vec<u8>>,
    roots: &HashMap<Vec<u8>, Case>,
    paths: Vec<Vec<u8>>,
    cancel: &CancellationToken,
) -> Result<HashSet<Vec<u8>>> {
    let mut levels = Vec::<Level>::new();
    let mut ignored = HashSet::new();
    for path in paths.into_iter().take_while(|_| !cancel.is_cancelled()) {
        while levels.pop_if(|level| !path.starts_with(&level.folder)).is_some() {}
        for (depth, folder) in folders_above(&path).enumerate().skip(levels.len()) {
            let (is_ignored, root, case) = match (roots.get(folder), levels.last()) {
                (None, Some(above)) => {
                    (is_ignored(&levels, &folder[..folder.len() - 1], true, cancel), above.root, above.case)
                }
                (case, _) => (false, depth, case.copied().unwrap_or_default()),
            };
            // Nothing beneath an ignored folder can be brought back, so its rules are not needed.
            let text = texts.get(folder).filter(|_| !is_ignored).map_or(&[][..], Vec::as_slice);
            let rules_bytes = levels.last().map_or(0, |level| level.rules_bytes) + text.len();
            if rules_bytes > IN_FORCE_BYTES_MAX {
                return Err(too_many_rules(IN_FORCE_BYTES_MAX as u64, folder));
            }
            levels.push(Level {
                folder: folder.into(),
                is_ignored,
                rules: parse(text, folder)?,
                rules_bytes,
                root,
                case,
            });
        }
        if is_ignored(&levels, &path, false, cancel) || names(&path).next_back().is_some_and(is_staged_name) {
            ignored.insert(path);
        }
    }
    Ok(ignored)
}

fn parse(text: &[u8], folder: &[u8]) -> Result<Vec<Pattern>> {
    let rules: Vec<_> = gix_ignore::parse(text, false).map(|(rule, _, _)| rule).collect();
    if rules.iter().any(|rule| memchr::memmem::find_iter(&rule.text, b"**/").count() > DOUBLE_STARS_MAX) {
        let folder = String::from_utf8_lossy(folder);
        let complaint =
            format!("an ignore rule in /workspace/{folder} has more than {DOUBLE_STARS_MAX} `**/`: simplify it");
        return Err(Error::TooLarge(complaint));
    }
    Ok(rules)
}

/// The innermost folder's last rule that matches decides. `levels` are all the folders above `path`.
fn is_ignored(levels: &[Level], path: &[u8], is_folder: bool, cancel: &CancellationToken) -> bool {
    /// A check for cancellation takes a lock, which costs more than most rules do.
    const RULES_BETWEEN_CHECKS: usize = 64;
    let Some(last) = levels.last().filter(|level| !level.is_ignored) else { return true };
    let rules =
        levels[last.root..].iter().rev().flat_map(|level| level.rules.iter().rev().map(move |rule| (rule, level)));
    let rules = rules.enumerate().take_while(|(count, _)| count % RULES_BETWEEN_CHECKS > 0 || !cancel.is_cancelled());
    let matches = |(rule, level): &(&Pattern, &Level)| {
        let name_start = Some(last.folder.len() - level.folder.len()).filter(|start| *start > 0);
        let mode = wildmatch::Mode::NO_MATCH_SLASH_LITERAL;
        rule.matches_repo_relative_path(path[level.folder.len()..].into(), name_start, Some(is_folder), last.case, mode)
    };
    rules.map(|(_, rule)| rule).find(matches).is_some_and(|(rule, _)| !rule.is_negative())
}

/// The name under which a sandbox writes a file before it moves it into place: `.towline-HEX-NUMBER`.
fn is_staged_name(name: &[u8]) -> bool {
    let parts = name.strip_prefix(b".towline-").and_then(|rest| rest.split_at_checked(16));
    matches!(parts, Some((random, [b'-', count @ ..]))
        if random.iter().all(u8::is_ascii_hexdigit) && count.iter().all(u8::is_ascii_digit))
}
