//! `apply` beside `git merge`, on random changes by both sides.

use fastrand::Rng;
use towline_checkout::Checkout;
use towline_checkout::apply::{Error, Options};

use crate::apply::{files, versions};
use crate::folder::Folder;

const SEEDS: u64 = 30;
const NAMES: [&str; 5] = ["a", "b c", "d/e", "d/f", "g"];

/// Few different lines, so that the same context occurs in many places.
fn lines(random: &mut Rng, count: usize) -> String {
    (0..count).map(|_| format!(r"line {}\n", random.u8(..4))).collect()
}

fn changes(random: &mut Rng) -> String {
    let change = |_| {
        let name = NAMES[random.usize(..NAMES.len())];
        let at = random.usize(1..30);
        let command = match random.u8(..16) {
            0 => "rm".into(),
            1 | 2 => "chmod +x".into(),
            3 => format!(r"printf '\0{at}' >"),
            4 => return format!("rm -f '{name}'; ln -s target{at} '{name}'\n"),
            5 => return format!("printf '{}' >new{}\n", lines(random, 1), at % 2),
            6..9 => format!("sed -i {at}d"),
            9..12 => format!("sed -i '{at}s/.*/changed {}/'", random.u8(..2)),
            _ => format!("sed -i '{at}s/^/{}/'", lines(random, 3)),
        };
        format!("if [ -f '{name}' ]; then {command} '{name}'; fi\n")
    };
    (0..4).map(change).collect()
}

#[test]
fn apply_gives_what_git_merge_gives_or_refuses_where_that_conflicts() {
    let mut merged = 0;
    for seed in 0..SEEDS {
        let random = &mut Rng::with_seed(seed);
        let fill: String = NAMES.iter().map(|name| format!("printf '{}' >'{name}'\n", lines(random, 30))).collect();
        let folder = Folder::repository(&format!("mkdir d; {fill} save start"));
        let start = files(folder.path());
        folder.sh(&format!("git checkout -qb agent; {} save agent", changes(random)));
        let versions = versions(Vec::new(), &start, &files(folder.path()));
        folder.sh(&format!("git checkout -q main; {} save user", changes(random)));
        let before = files(folder.path());

        let applied = Checkout::find(folder.path()).unwrap().apply("agent", &versions, &Options::default());
        let after = files(folder.path());
        let merge = "git reset -q --hard; git clean -qfd; git merge -q -Xno-renames agent >/dev/null || echo conflict";
        if folder.sh(merge).is_empty() {
            assert!(applied.is_ok() && after == files(folder.path()), "seed {seed}: {applied:?}");
            merged += 1;
        } else {
            assert!(matches!(applied, Err(Error::Conflicts(_))) && after == before, "seed {seed}: {applied:?}");
        }
    }
    assert!((5..SEEDS - 5).contains(&merged), "{merged} of {SEEDS} merged, so one outcome is hardly tested");
}
