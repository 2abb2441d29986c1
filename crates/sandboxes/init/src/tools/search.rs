//! `grep` and `glob`. Both include dotfiles, and pass over `.git` and what `.gitignore` names.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use globset::{GlobBuilder, GlobMatcher};
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use rustix::fs::FileType;
use towline_link::Grep;
use towline_wire::Failure;

use super::encoding::{Charset, open_text};
use super::{ANSWER_BYTES_MAX, line_text, refusal, resolve, shown};
use crate::files::{Ignored, Step, Walk, cannot, is_git, open_regular, open_regular_in};

/// Matching lines in an answer of `grep`.
const MATCHES_MAX: usize = 300;
/// Lines that `grep` shows on each side of a match.
const CONTEXT_LINES_MAX: u64 = 100;
/// Paths in an answer that has only paths.
const PATHS_MAX: usize = 1000;
/// What is shown of a matching line.
const LINE_BYTES_MAX: usize = 400;
/// How much of that comes before a match which is far into the line.
const LEAD_BYTES: usize = 100;
/// What is shown of a path.
const PATH_BYTES_MAX: usize = 2048;
/// The search of a file ends at a line longer than this. It is also the limit on a compiled pattern.
const BUFFER_BYTES_MAX: usize = 16 << 20;
/// After this a search answers with what it has.
const SEARCH_TIME_MAX: Duration = Duration::from_secs(30);

pub fn grep(
    &Grep { ref pattern, ref path, ref glob, ignore_case, context, files_only }: &Grep,
) -> Result<String, Failure> {
    if context > CONTEXT_LINES_MAX {
        return Err(refusal(format!("`context` can be {CONTEXT_LINES_MAX} lines at most: use read_file for more")));
    }
    let context = if files_only { 0 } else { context as usize };
    let matcher = RegexMatcherBuilder::new()
        .case_insensitive(ignore_case)
        .multi_line(true)
        .crlf(true)
        .line_terminator(Some(b'\n'))
        .size_limit(BUFFER_BYTES_MAX)
        .dfa_size_limit(BUFFER_BYTES_MAX)
        .build(pattern)
        .map_err(|error| refusal(format!("the pattern is not a regular expression for one line: {error}")))?;
    let mut searcher = SearcherBuilder::new()
        .binary_detection(BinaryDetection::quit(0))
        .heap_limit(Some(BUFFER_BYTES_MAX))
        .before_context(context)
        .after_context(context)
        .build();
    let mut search = |file: File, path: &Path, found: &mut Found| {
        let sink = FileMatches { matcher: &matcher, path, found, files_only, needs_gap: context > 0 };
        match open_text(file)? {
            (Charset::Binary, _) => Err(io::Error::other("it is binary, so use grep -a in bash")),
            (_, text) => searcher.search_reader(&matcher, text, sink),
        }
    };

    let start = resolve(path.as_deref().unwrap_or_default());
    let filter = glob.as_deref().filter(|glob| !glob.is_empty()).map(Filter::new).transpose()?;
    let mut found = Found::new(if files_only { PATHS_MAX } else { MATCHES_MAX });
    match open_regular(&start) {
        Ok((file, _)) => search(file, &start, &mut found).map_err(cannot("search", &start))?,
        Err(error) if error.kind() == io::ErrorKind::IsADirectory => {
            each_file(&start, filter.as_ref(), &mut found, |walk, path, found| {
                if let Ok((file, _)) = walk.folder().and_then(|folder| open_regular_in(folder, walk.name())) {
                    // One unreadable file should not hide the matches in the rest.
                    let _ = search(file, path, found);
                }
            })?;
        }
        Err(error) => return Err(cannot("search", &start)(error)),
    }
    Ok(found.answer())
}

/// Writes down what is found in one file, in the form that grep does.
struct FileMatches<'a> {
    matcher: &'a RegexMatcher,
    path: &'a Path,
    found: &'a mut Found,
    files_only: bool,
    /// Whether the next line begins a group, which is set off from any before it.
    needs_gap: bool,
}

impl FileMatches<'_> {
    fn line(&mut self, separator: char, number: Option<u64>, text: &str) -> String {
        let gap = if std::mem::take(&mut self.needs_gap) && !self.found.text.is_empty() { "--\n" } else { "" };
        format!("{gap}{}{separator}{}{separator}{text}", path_text(self.path), number.unwrap_or_default())
    }
}

impl Sink for FileMatches<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, matched: &SinkMatch<'_>) -> io::Result<bool> {
        if self.files_only {
            self.found.push(path_text(self.path));
            return Ok(false);
        }
        let line = self.line(':', matched.line_number(), &matching_part(self.matcher, matched.bytes()));
        Ok(self.found.push(line))
    }

    fn context(&mut self, _: &Searcher, context: &SinkContext<'_>) -> io::Result<bool> {
        let line = self.line('-', context.line_number(), &line_text(context.bytes(), LINE_BYTES_MAX));
        Ok(self.found.push_uncounted(line))
    }

    fn context_break(&mut self, _: &Searcher) -> io::Result<bool> {
        self.needs_gap = true;
        Ok(true)
    }
}

/// The line from its start, or from shortly before its first match if that would otherwise be cut.
fn matching_part(matcher: &RegexMatcher, line: &[u8]) -> String {
    let beyond = |found: &grep_matcher::Match| found.end() > LINE_BYTES_MAX && found.start() > LEAD_BYTES;
    let Some(found) = matcher.find(line).ok().flatten().filter(beyond) else { return line_text(line, LINE_BYTES_MAX) };
    let is_character_start = |at: &usize| line[*at] & 0xc0 != 0x80;
    let start = (found.start() - LEAD_BYTES..found.start()).find(is_character_start).unwrap_or(found.start());
    format!("[{start} bytes cut] …{}", line_text(&line[start..], LINE_BYTES_MAX))
}

pub fn glob(pattern: &str, path: Option<&str>) -> Result<String, Failure> {
    // The folders that the pattern spells out are where to start, so they are searched even if they are ignored.
    let literal = &pattern[..pattern.find(['*', '?', '[', '{', '\\']).unwrap_or(pattern.len())];
    let (folder, rest) = pattern.split_at(literal.rfind('/').map_or(0, |slash| slash + 1));
    let base = resolve(path.unwrap_or_default());
    let start: PathBuf = base.join(folder).components().collect();
    let filter = Filter { by_name: !pattern.contains('/'), ..Filter::new(rest)? };
    let mut found = Found::new(PATHS_MAX);
    if start.is_dir() || !base.is_dir() {
        each_file(&start, Some(&filter), &mut found, |_, path, found| {
            found.push(path_text(path));
        })?;
    }
    Ok(found.answer())
}

/// Visits all but folders, in name order.
fn each_file(
    start: &Path,
    filter: Option<&Filter>,
    found: &mut Found,
    mut visit: impl FnMut(&Walk, &Path, &mut Found),
) -> Result<(), Failure> {
    let mut walk = Walk::open(start).map_err(cannot("search", start))?;
    let mut ignored = Ignored::starting_at(start);
    let deadline = Instant::now() + SEARCH_TIME_MAX;
    while found.stopped.is_none()
        && let Some(step) = walk.step()
    {
        let Step::Entry(status) = step else { continue };
        let is_folder = status.kind == FileType::Directory;
        if Instant::now() > deadline {
            found.stopped = Some("The search ran out of time");
        } else if !is_git(walk.name()) && !ignored.matches(walk.path(), is_folder) {
            let path = start.join(walk.path());
            if !is_folder && filter.is_none_or(|filter| filter.matches(walk.path(), &path)) {
                visit(&walk, &path, found);
            } else if is_folder
                && !matches!(path.to_str(), Some("/proc" | "/sys" | "/dev"))
                && let Ok(folder) = walk.descend().and_then(|()| walk.folder())
            {
                ignored.enter(folder, walk.path());
            }
        }
    }
    Ok(())
}

struct Filter {
    glob: GlobMatcher,
    by_name: bool,
    negated: bool,
}

impl Filter {
    fn new(pattern: &str) -> Result<Self, Failure> {
        let (negated, pattern) = pattern.strip_prefix('!').map_or((false, pattern), |rest| (true, rest));
        let glob = GlobBuilder::new(pattern.trim_start_matches("./")).literal_separator(true).build();
        let glob = glob.map_err(|error| refusal(format!("the glob is not valid: {}", error.kind())))?;
        Ok(Self { glob: glob.compile_matcher(), by_name: !pattern.contains('/'), negated })
    }

    fn matches(&self, relative: &Path, absolute: &Path) -> bool {
        let subject = match relative.file_name() {
            Some(name) if self.by_name => Path::new(name),
            _ if self.glob.glob().glob().starts_with('/') => absolute,
            _ => relative,
        };
        self.glob.is_match(subject) != self.negated
    }
}

struct Found {
    text: String,
    lines_left: usize,
    stopped: Option<&'static str>,
}

impl Found {
    fn new(lines_max: usize) -> Self {
        Self { text: String::new(), lines_left: lines_max, stopped: None }
    }

    /// Whether there was room.
    fn push(&mut self, line: String) -> bool {
        if self.lines_left == 0 {
            self.stopped = Some("There are more matches");
            return false;
        }
        self.lines_left -= 1;
        self.push_uncounted(line)
    }

    fn push_uncounted(&mut self, line: String) -> bool {
        if self.text.len() >= ANSWER_BYTES_MAX {
            self.stopped = Some("There is no room for more matches");
            return false;
        }
        self.text.extend([&line, "\n"]);
        true
    }

    fn answer(self) -> String {
        match self.stopped {
            Some(reason) => format!("{}[{reason}. Narrow the pattern or the path.]\n", self.text),
            None if self.text.is_empty() => "No matches.\n".into(),
            None => self.text,
        }
    }
}

fn path_text(path: &Path) -> String {
    line_text(shown(path).as_bytes(), PATH_BYTES_MAX)
}
