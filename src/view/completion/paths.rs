//! A workspace's paths, and those that best match what has been typed.

use std::collections::HashSet;

/// Deeper folders are not offered by themselves, though their files are.
const FOLDER_DEPTH_MAX: usize = 16;

pub struct Paths {
    entries: Vec<Entry>,
    /// Whether the listing had more than its limit.
    pub is_cut: bool,
}

struct Entry {
    /// A folder's ends in a slash.
    path: String,
    lowercase: String,
    /// Where the last name begins in `lowercase`.
    name_start: usize,
}

/// The best first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Match {
    InFolder,
    NameStart,
    Anywhere,
    Scattered,
}

impl Paths {
    pub fn new<'a>(files: impl IntoIterator<Item = &'a str>, is_cut: bool) -> Self {
        let mut paths = HashSet::new();
        for file in files {
            paths.extend(file.match_indices('/').take(FOLDER_DEPTH_MAX).map(|(slash, _)| &file[..=slash]));
            paths.insert(file);
        }
        let entry = |path: &str| {
            let lowercase = path.to_lowercase();
            let name_start = lowercase.trim_end_matches('/').rfind('/').map_or(0, |slash| slash + 1);
            Entry { path: path.into(), lowercase, name_start }
        };
        Self { entries: paths.into_iter().map(entry).collect(), is_cut }
    }

    pub fn best(&self, query: &str, count: usize) -> Vec<String> {
        let query =
            query.trim_start_matches('"').trim_start_matches("/workspace/").trim_start_matches("./").to_lowercase();
        let matches =
            self.entries.iter().filter_map(|entry| Some((entry.matches(&query)?, entry.path.len(), &entry.path)));
        let mut matches: Vec<_> = matches.collect();
        if matches.len() > count {
            matches.select_nth_unstable(count);
            matches.truncate(count);
        }
        matches.sort();
        matches.into_iter().map(|(_, _, path)| path.clone()).collect()
    }
}

impl Entry {
    fn matches(&self, query: &str) -> Option<Match> {
        let path = &self.lowercase;
        if path == query && path.ends_with('/') {
            None
        } else if query.len() >= self.name_start && path.starts_with(query) {
            Some(Match::InFolder)
        } else if path[self.name_start..].starts_with(query) {
            Some(Match::NameStart)
        } else if path.contains(query) {
            Some(Match::Anywhere)
        } else {
            let mut left = path.chars();
            query.chars().all(|wanted| left.any(|character| character == wanted)).then_some(Match::Scattered)
        }
    }
}

#[test]
fn what_a_shell_would_complete_comes_first() {
    let paths = Paths::new(["src/main.rs", "src/view/Map.rs", "docs/human.md", "Makefile", "m/x/a"], false);
    assert_eq!(paths.best("", 3), ["m/", "src/", "docs/"]);
    assert_eq!(paths.best("MA", 9), ["Makefile", "src/main.rs", "src/view/Map.rs", "docs/human.md", "m/x/a"]);
    assert_eq!(paths.best("./src/", 9), ["src/view/", "src/main.rs", "src/view/Map.rs"]);
    assert_eq!(paths.best("zz", 9), [""; 0]);
}
