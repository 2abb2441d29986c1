//! Compares what a page shows with what was printed.
//!
//! Blank lines and the width of spaces do not count. `…` stands for any text in a line, and alone for any lines. A time
//! matches any time, and a hash any hash. An agent's short id stands for one real id throughout its page.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

const ID: &str = r"(?-u:\b)[0-9a-f]{8}(?-u:\b)";
const HASH: &str = "[0-9a-f]{7,64}(?:-[0-9a-f]{4,12})*";
const TIME: &str = r"[0-9][0-9.]* ?(?:ms|s|m)(?: [0-9]+ ?s)?";

static IDS: LazyLock<Regex> = LazyLock::new(|| Regex::new(ID).unwrap());
static VARYING: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!(r"(?m)(?<lines>^…\n)|(?<text>…)|\b(?<hash>{HASH})\b|\b(?<time>{TIME})\b")).unwrap()
});

/// The real id for each one that a page has shown.
#[derive(Default)]
pub struct Ids(HashMap<String, String>);

impl Ids {
    /// Puts the real ids into a command.
    pub fn resolve(&self, command: &str) -> String {
        IDS.replace_all(command, |id: &Captures| self.0.get(&id[0]).map_or(&id[0], String::as_str).to_owned()).into()
    }

    /// If the two match, the ids that are new are remembered.
    pub fn matches(&mut self, shown: &str, printed: &str) -> bool {
        let (shown, printed) = (tidy(shown), tidy(printed));
        let mut pattern = String::from("^");
        let mut ids = Vec::new();
        let mut done = 0;
        for part in VARYING.captures_iter(&shown) {
            let whole = part.get(0).unwrap();
            pattern += &regex::escape(&shown[done..whole.start()]);
            done = whole.end();
            pattern += &match ["lines", "text", "hash"].into_iter().find(|name| part.name(name).is_some()) {
                Some("lines") => "(?:.*\n)*?".into(),
                Some("text") => ".*".into(),
                Some(_) if whole.len() == 8 => {
                    ids.push(whole.as_str());
                    format!("({ID})")
                }
                Some(_) => HASH.into(),
                None => TIME.into(),
            };
        }
        pattern += &format!("{}$", regex::escape(&shown[done..]));
        let Some(found) = Regex::new(&pattern).unwrap().captures(&printed) else { return false };
        (1..).zip(ids).all(|(n, id)| *self.0.entry(id.into()).or_insert_with(|| found[n].into()) == found[n])
    }
}

fn tidy(text: &str) -> String {
    let lines = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    lines.filter(|line| !line.is_empty()).map(|line| line + "\n").collect()
}

#[test]
fn only_what_varies_may_differ() {
    let mut ids = Ids::default();
    assert!(ids.matches("Agent 3f9a1c2e, 63 ms\n…\nin …/shop", "Agent  00112233, 1.2 s\n\na\nb\nin /tmp/shop\n"));
    assert_eq!(ids.resolve("towline rm 3f9a1c2e"), "towline rm 00112233");
    assert!(!ids.matches("Agent 3f9a1c2e", "Agent 44556677"));
    assert!(!ids.matches("2 files", "3 files"));
    assert!(!ids.matches("one …", "one more\ntwo"));
}
