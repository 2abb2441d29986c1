//! Every link in a Markdown file, and every page that another file names, leads somewhere.

use std::fs;
use std::path::Path;

use ignore::WalkBuilder;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use regex::Regex;
use reqwest::Url;

use super::ROOT;

/// The files of made-up projects, in other tests.
const MADE_UP: &[&str] = &["docs/a.md", "docs/a_b.md", "docs/code.md", "docs/human.md"];

#[test]
fn every_link_leads_somewhere() {
    let root = Path::new(ROOT);
    let named = Regex::new(r"(?m)(?:^|[^/\w]|\.\./|^/)(docs/[\w/-]+\.(?:md|json|png)(?:#[\w-]+)?)").unwrap();
    let mut walk = WalkBuilder::new(root);
    walk.hidden(false).parents(false).require_git(false).filter_entry(|entry| entry.file_name() != ".git");
    let mut faults = Vec::new();
    let mut checked = 0;
    for entry in walk.build() {
        let file = entry.unwrap().into_path();
        // Folders and binary files have no links.
        let Ok(text) = fs::read_to_string(&file) else { continue };
        let (from, links) = if file.extension().is_some_and(|extension| extension == "md") {
            (file.parent().unwrap(), links(&text))
        } else {
            let names = named.captures_iter(&text).map(|found| found[1].to_owned());
            (root, names.filter(|name| !MADE_UP.contains(&name.as_str())).collect())
        };
        checked += links.len();
        let name = file.strip_prefix(root).unwrap().display();
        faults.extend(links.iter().filter_map(|link| Some(format!("{name}: {link} {}", fault(&file, from, link)?))));
    }
    assert!(checked > 100, "only {checked} links were found");
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn a_link_that_leads_nowhere_is_found() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("a.md");
    let page = "# The `.x` file?\n# B\n# B\n[1](#the-x-file) [2](a.md#b-1) [3](https://example.com/a)\n\n\
                | [4](b.md) |\n|---|\n| ![5](a.md#c) [6](htps://example.com) |";
    fs::write(&file, page).unwrap();
    let broken: Vec<_> = links(page).into_iter().filter(|link| fault(&file, folder.path(), link).is_some()).collect();
    assert_eq!(broken, ["b.md", "a.md#c", "htps://example.com"]);
}

fn links(page: &str) -> Vec<String> {
    let target = |event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => Some(dest_url.into_string()),
        _ => None,
    };
    Parser::new_ext(page, Options::ENABLE_TABLES).filter_map(target).collect()
}

/// What is wrong with a link in `file`, whose paths start at the folder `from`. Outside links are not followed.
fn fault(file: &Path, from: &Path, link: &str) -> Option<&'static str> {
    if link.contains(':') {
        let is_sound = Url::parse(link).is_ok_and(|url| url.scheme() == "https" && url.domain().is_some());
        return (!is_sound).then_some("is not an https address");
    }
    let (path, anchor) = link.split_once('#').map_or((link, None), |(path, anchor)| (path, Some(anchor)));
    let target = if path.is_empty() { file.into() } else { from.join(path) };
    if path.starts_with('/') || !target.exists() {
        return Some("does not exist");
    }
    let anchor = anchor?;
    let page = fs::read_to_string(target).unwrap_or_default();
    (!anchors(&page).iter().any(|other| other == anchor)).then_some("names no heading")
}

/// As GitHub makes them from headings.
fn anchors(page: &str) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    let mut anchors = Vec::new();
    let mut heading = String::new();
    for event in Parser::new_ext(page, Options::ENABLE_TABLES) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(text) | Event::Code(text) => heading += &text,
            Event::End(TagEnd::Heading(_)) => {
                let mut name = heading.to_lowercase().replace(' ', "-");
                name.retain(|letter| letter.is_alphanumeric() || "-_".contains(letter));
                anchors.push(match names.iter().filter(|earlier| **earlier == name).count() {
                    0 => name.clone(),
                    repeats => format!("{name}-{repeats}"),
                });
                names.push(name);
            }
            _ => {}
        }
    }
    anchors
}
