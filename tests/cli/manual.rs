//! Follows the README, the tutorial and the guides as a reader would, and checks the links of every page.
//!
//! The pages are read when the tests run. `TOWLINE_PAGE=undo` follows only those with that in their path.
//! [`page`] says what a page may hold, and [`output`] how what it shows is compared.

mod links;
mod output;
mod page;
mod reader;

use std::fs;
use std::path::{Path, PathBuf};

use futures_util::{StreamExt, stream};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const PAGES_AT_ONCE: usize = 4;
/// The pages that run other makers' programs.
const SECOND_TIER: &[&str] = &["docs/guides/other-agents.md"];

async fn follow_all(mut pages: Vec<PathBuf>) {
    let wanted = std::env::var("TOWLINE_PAGE").unwrap_or_default();
    pages.retain(|page| page.to_string_lossy().contains(&wanted));
    assert!(!pages.is_empty(), "no page has {wanted:?} in its path");
    let follow = async |page: PathBuf| {
        let text = fs::read_to_string(Path::new(ROOT).join(&page)).unwrap();
        let followed = tokio::spawn(async move { reader::follow(&text).await }).await;
        let faults = followed.unwrap_or_else(|panic| vec![format!(" {panic}")]);
        faults.iter().map(|fault| format!("\n{}:{fault}\n", page.display())).collect::<String>()
    };
    let faults = stream::iter(pages).map(follow).buffer_unordered(PAGES_AT_ONCE).collect::<String>().await;
    assert!(faults.is_empty(), "{faults}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_commands_print_what_the_pages_show() {
    let guides = fs::read_dir(Path::new(ROOT).join("docs/guides")).unwrap();
    let mut pages: Vec<_> = guides.map(|guide| Path::new("docs/guides").join(guide.unwrap().file_name())).collect();
    pages.extend(["README.md", "docs/tutorial.md", "docs/security.md"].map(PathBuf::from));
    pages.retain(|page| !SECOND_TIER.iter().any(|other| page == Path::new(other)));
    follow_all(pages).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Node.js, and `npm install` in tests/agents"]
async fn so_do_those_that_run_other_agents() {
    follow_all(SECOND_TIER.iter().map(PathBuf::from).collect()).await;
}

#[tokio::test]
async fn each_kind_of_mistake_in_a_page_is_found() {
    let page = "```console\n$ echo right\nright\n$ echo right\nwrong\n$ false\n```\n\n\
                <!-- not-run 'an example' -->\n```sh\ntowline ls --all\ncd /; towline ls --no-such-flag\n```\n\n\
                ```toml\nunchecked = true\n```\n\n<!-- reply say 'never asked for' -->\n";
    let faults = reader::follow(page).await;
    let lines: Vec<_> = faults.iter().map(|fault| fault.split(':').next().unwrap()).collect();
    assert_eq!(lines, ["4", "6", "12", "15", "19"], "{faults:#?}");
}
