use std::fs;

use fastrand::Rng;

use super::rig::{Rig, collect, paths};

#[tokio::test]
async fn ignore_rules_hide_only_new_files_and_the_start_outlasts_git() {
    let mut rig = Rig::new().await;
    rig.sh("mkdir -p .git/info z out/deep; printf 'out/\\r\\n*.log\\n' >.gitignore; echo private >.git/info/exclude
        printf '\\357\\273\\277!*.log' >z/.gitignore; for f in out/deep/tracked out/gone old.log same; do echo 1 >$f; done");
    rig.unpack().await;
    rig.sh("touch out/built");
    let prepared = rig.capture().await;
    rig.sh(
        "git init -q; git init -q nested; mkfifo pipe; rm out/gone; mkdir .GIT; git add .gitignore; git commit -qm work
        for f in out/deep/tracked out/deep/new out/built old.log new.log z/new.log private nested/f .GIT/f ../outside \
            .towline-0123456789abcdef-7; do echo 2 >$f; done",
    );
    let changed = ["nested/f", "old.log", "out/deep/tracked", "out/gone", "z/new.log"];
    assert_eq!(paths(rig.work(&[]).await).await, changed);
    let now = rig.capture().await;
    assert_eq!(paths(rig.between(prepared, now)).await, changed);
    assert_eq!(paths(rig.between(now, prepared)).await, changed);
}

#[tokio::test]
async fn an_ignored_file_that_was_added_by_force_is_work_in_every_kind_of_index() {
    let kinds = [
        ("sha1", "--index-version 2"),
        ("sha1", "--index-version 4"),
        ("sha1", "--split-index"),
        ("sha1", "--skip-worktree .gitignore"),
        ("sha256", "--index-version 2"),
        ("sha256", "--index-version 4 --split-index"),
    ];
    for (format, kind) in kinds {
        let mut rig = Rig::new().await;
        rig.sh(&format!("git init -q --object-format={format}; echo out >.gitignore; git add .; git commit -qm first"));
        rig.unpack().await;
        let long = format!("out/{}", "x".repeat(200));
        rig.sh(&format!("mkdir out; touch {long} out/y out/z; git add -f {long} out/y; git update-index {kind}"));
        assert_eq!(paths(rig.work(&[]).await).await, [&long, "out/y"], "{format} {kind}");
        rig.sh("head -c 100 .git/index >cut; mv cut .git/index");
        assert_eq!(paths(rig.work(&[]).await).await, [""; 0], "{format} {kind}");
    }
}

#[tokio::test]
async fn removing_a_folder_that_ignored_itself_is_no_change() {
    let mut rig = Rig::new().await;
    rig.unpack().await;
    rig.sh("mkdir venv; echo '*' >venv/.gitignore; touch venv/python made");
    let before = rig.capture().await;
    rig.sh("rm -r venv made");
    let after = rig.capture().await;
    assert_eq!(paths(rig.between(before, after)).await, ["made"]);
}

#[tokio::test]
async fn random_rules_ignore_what_git_ignores() {
    let mut rig = Rig::new().await;
    let empty = rig.unpack().await;
    rig.sh("git init -q; for d in . a a/b a/b/a b b/ab; do mkdir -p $d; for f in x a.x 'c ' '{a,b}' 1 '#'; do
        touch \"$d/$f\"; done; done");
    let atoms = [
        "a",
        "b",
        "x",
        "*",
        "**",
        "*.x",
        "?",
        "a*",
        "*b",
        "[ab]",
        "[!a]",
        "[0-9]",
        "[[:alpha:]]",
        "[]x]",
        "[a",
        "c\\ ",
        "x ",
        "{a,b}",
        "\\#",
        "#",
        "*.*",
        "\\",
    ];
    for seed in 0..60 {
        let mut random = Rng::with_seed(seed);
        let mut rule = || {
            let names: Vec<_> = (0..random.usize(1..4)).map(|_| random.choice(atoms).unwrap()).collect();
            let [not, root, folder] = ["!", "/", "/"].map(|mark| if random.u8(..4) == 0 { mark } else { "" });
            format!("{not}{root}{}{folder}\n", names.join("/"))
        };
        let files =
            [".gitignore", "a/.gitignore", ".git/info/exclude"].map(|file| (file, [(); 5].map(|()| rule()).concat()));
        for (file, rules) in &files {
            let path = rig.workspace().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, rules).unwrap();
        }
        let now = rig.capture().await;
        let mut ours = paths(rig.between(empty, now)).await;
        ours.sort();
        let listed = rig.sh("git ls-files -z --others --exclude-standard");
        assert_eq!(ours, listed.split_terminator('\0').collect::<Vec<_>>(), "seed {seed}: {files:?}");
    }
}

#[tokio::test]
async fn paths_select_files_folders_and_globs_as_in_git() {
    let mut rig = Rig::new().await;
    rig.unpack().await;
    rig.sh("mkdir -p src/deep; for f in src/a.rs src/deep/b.rs src.md '[x]' x 'end '; do echo \"$f\" >\"$f\"; done");
    let in_src = ["src/a.rs", "src/deep/b.rs"];
    for path in ["src", "./src/", "/workspace/src", "\u{feff} src\r\n", "*.rs", "x/../src"] {
        assert_eq!(paths(rig.work(&[path]).await).await, in_src, "{path:?}");
    }
    assert_eq!(paths(rig.work(&["[x]", "end "]).await).await, ["[x]", "end ", "x"]);
    assert_eq!(paths(rig.work(&["."]).await).await.len(), 6);
    assert!(paths(rig.work(&["sr"]).await).await.is_empty());
    for path in ["../etc", "/etc/passwd"] {
        let refusal = rig.work(&[path]).await.stat().await.unwrap_err().to_string();
        assert!(refusal.contains("outside /workspace"), "{refusal}");
    }
    assert!(rig.work(&["x"; 1001]).await.stat().await.unwrap_err().to_string().contains("1000 paths"));
}

#[tokio::test]
async fn a_large_file_that_was_only_touched_or_lost_its_holes_is_no_change() {
    let mut rig = Rig::new().await;
    rig.sh("truncate -s 9M large; echo end >>large");
    rig.unpack().await;
    for same in ["touch -d @1700000000 large", "cp --sparse=never large copy; mv copy large"] {
        rig.sh(same);
        assert_eq!(rig.work(&[]).await.summary().await.unwrap().changed_files, 0);
    }
    rig.sh("printf x | dd of=large bs=1 seek=8700000 conv=notrunc status=none");
    assert_eq!(rig.work(&[]).await.summary().await.unwrap().changed_files, 1);
}

#[tokio::test]
async fn with_no_checkout_all_that_is_not_ignored_is_new() {
    let mut rig = Rig::new().await;
    rig.sh("echo hidden >.gitignore");
    let first = rig.capture().await;
    rig.sh("touch hidden shown");
    let second = rig.capture().await;
    assert_eq!(paths(rig.between(0, second)).await, [".gitignore", "shown"]);
    assert_eq!(paths(rig.between(first, second)).await, ["shown"]);
    assert!(collect(rig.between(0, second).versions().await).await.starts_with(b"history\0new "));
}
