//! Finding a repository, and the `.git` folder in an archive.

use std::io;

use towline_checkout::manifest::{DELTA_PATH, Manifest, decode_delta};
use towline_checkout::{Checkout, Error};

use crate::folder::{BRANCH, Folder, assert_passes, is_rerun, rerun};

const REFS: &str = "git for-each-ref --format='%(refname:lstrip=2)' | xargs";

#[test]
fn the_history_of_head_goes_and_nothing_else() {
    let source = Folder::repository(
        "git tag -am release v1; save second; git tag light
         git checkout -qb other; echo secret > hidden; save other; git tag elsewhere; git checkout -q main
         echo stashed > README; git stash -q; git remote add origin https://user:secret@example.invalid/x
         printf '#!/bin/sh\ntouch %s/ran' $PWD > .git/hooks/post-index-change; chmod +x .git/hooks/post-index-change
         git config core.fsmonitor .git/hooks/post-index-change; git config core.splitIndex true",
    );
    let copy = source.copy(".");
    assert_eq!(copy.sh("git rev-parse HEAD main"), source.sh("git rev-parse HEAD HEAD"));
    assert_eq!((copy.log(), copy.status()), ("second\nfirst".into(), String::new()));
    assert_eq!(copy.sh(REFS), "main towline/work light v1");
    assert_eq!(copy.sh("git cat-file --batch-all-objects --batch-check | wc -l"), "5");
    assert_eq!(copy.sh("ls .git | xargs"), "HEAD config index info objects packed-refs refs towline");
    assert_eq!(copy.sh("git config --list | grep -e secret -e fsmonitor -e remote -e split || true"), "");
    assert_eq!(copy.sh("save third; git gc -q; git describe --abbrev=0"), "v1");
}

#[test]
fn the_default_branch_goes_too_also_if_only_origin_has_it() {
    let source = Folder::empty();
    source.sh("start upstream; cd upstream; git branch -m stable; save second; git tag -am release v2; cd ..
               git clone -q upstream repo; cd repo; git checkout -qb feature HEAD~; git branch -qD stable; touch new; save mine");
    let copy = source.copy("repo");
    assert_eq!(copy.sh(REFS), "feature stable towline/work origin/HEAD origin/stable v2");
    assert_eq!(copy.sh("git diff --name-only stable...HEAD; git describe origin/HEAD"), "new\nv2");
}

#[test]
fn a_later_archive_has_only_what_is_new_and_nothing_of_an_abandoned_branch() {
    let source = Folder::repository(
        "head -c 300000 /dev/urandom > large; save second; git checkout -qb side; echo secret > s; save side",
    );
    let checkout = Checkout::find(source.path()).unwrap();
    let copy = Folder::empty();
    let mut earlier = None;
    for round in 0..12 {
        let mut archive = Vec::new();
        let packed = checkout.pack(BRANCH, earlier.as_ref(), &mut archive).unwrap();
        // Until a file has been left alone for a moment, it is sent each time.
        assert_eq!(archive.len() > 600_000, round == 0, "round {round}");
        tar::Archive::new(&archive[..]).unpack(copy.path()).unwrap();
        if let Ok(delta) = std::fs::read(copy.join(DELTA_PATH)) {
            decode_delta(&delta)
                .unwrap()
                .1
                .for_each(|gone| std::fs::remove_file(copy.join(str::from_utf8(gone).unwrap())).unwrap());
        }
        assert_eq!(
            (copy.sh("git fsck --full 2>&1"), copy.log(), copy.status()),
            (String::new(), source.log(), String::new())
        );
        assert_eq!(copy.sh("git cat-file --batch-all-objects --batch | grep -ac '^secret' || true") == "0", round > 0);
        assert!(copy.sh("ls .git/objects/pack/*.pack").lines().count() <= 9);
        earlier = Manifest::decode(&packed.manifest.encode());
        source.sh(&format!("git checkout -q main; echo {round} > README; save {round}"));
    }
}

#[test]
fn a_repository_may_have_no_commit() {
    let source = Folder::empty();
    source.sh("git init -q; touch staged loose; git add staged");
    let copy = source.copy(".");
    assert_eq!(copy.status(), "A  staged\n?? loose");
    assert_eq!(copy.sh("save first; git log --format=%s"), "first");
}

#[test]
fn head_may_be_detached() {
    let copy = Folder::repository("save second; git checkout -q HEAD~").copy(".");
    assert_eq!((copy.log(), copy.sh(REFS)), ("first".into(), "main towline/work".into()));
}

#[test]
fn the_original_branch_yields_to_one_that_it_would_clash_with() {
    for original in ["towline", "towline/work", "towline/work/more"] {
        assert_eq!(Folder::repository(&format!("git branch -m {original}")).copy(".").sh(REFS), "towline/work");
    }
}

#[test]
fn a_linked_worktree_goes_with_its_own_head() {
    let source = Folder::empty();
    source.sh(r#"start 'a: "b"'; git -C 'a: "b"' worktree add -q ../linked; cd linked; save second; touch new"#);
    let copy = source.copy("linked");
    assert_eq!((copy.log(), copy.status()), ("second\nfirst".into(), "?? new".into()));
    assert_eq!(copy.sh(REFS), "linked main towline/work");
}

#[test]
fn a_shallow_clone_stays_shallow() {
    let source = Folder::empty();
    source.sh("start full; (cd full; save second); git clone -q --depth 1 file://$PWD/full shallow");
    assert_eq!(source.copy("shallow").log(), "second");
}

#[test]
fn a_partial_clone_fetches_nothing() {
    for filter in ["blob:none", "tree:0"] {
        let source = Folder::empty();
        source.sh(&format!(
            "start full; (cd full; echo new > README; save second; git config uploadpack.allowFilter true)
             git clone -q --filter={filter} file://$PWD/full partial"
        ));
        let copy = source.copy("partial");
        assert_eq!((copy.log(), copy.status()), ("second\nfirst".into(), String::new()));
        assert_eq!(copy.sh("git rev-list --objects --missing=print HEAD | grep -c '^?'"), "1");
    }
}

#[test]
fn the_object_format_is_kept() {
    let source = Folder::empty();
    source.sh("start . --object-format=sha256");
    assert_eq!(source.copy(".").sh("git rev-parse HEAD"), source.sh("git rev-parse HEAD"));
}

#[test]
fn a_damaged_history_is_an_error() {
    let source = Folder::repository("rm -f .git/objects/$(git rev-parse HEAD:README | sed 's|..|&/|')");
    let error = Checkout::find(source.path()).unwrap().pack("work", None, io::sink()).unwrap_err();
    assert!(matches!(&error, Error::Git { command, .. } if command == "pack-objects"), "{error}");
}

#[test]
fn a_bad_branch_name_is_refused() {
    let source = Folder::repository("");
    let checkout = Checkout::find(source.path()).unwrap();
    for name in ["", "-x", "HEAD", "a..b", "../x", "a b", "a\nb", "a\0b"] {
        assert!(matches!(checkout.pack(name, None, io::sink()), Err(Error::BadBranch(_))), "{name:?}");
    }
}

#[test]
fn only_a_working_tree_is_found() {
    let source = Folder::empty();
    source.sh("git init -q --bare bare; start repo; mkdir repo/sub");
    for dir in [".", "bare", "repo/.git"] {
        assert!(matches!(Checkout::find(&source.join(dir)), Err(Error::NotARepository(_))), "{dir}");
    }
    assert!(matches!(Checkout::find(&source.join("absent")), Err(Error::Folder { .. })));
    assert_eq!(Checkout::find(&source.join("repo/sub")).unwrap().root(), source.join("repo").canonicalize().unwrap());
}

#[test]
fn the_variables_of_a_hook_are_ignored() {
    if is_rerun() {
        let copy = Folder::repository("save mine; touch new").copy(".");
        return assert_eq!((copy.log(), copy.status()), ("mine\nfirst".into(), "?? new".into()));
    }
    let other = Folder::repository("");
    let variables = [("GIT_DIR", ".git"), ("GIT_INDEX_FILE", ".git/index"), ("GIT_WORK_TREE", ".")];
    assert_passes(rerun().envs(variables.map(|(name, path)| (name, other.join(path)))));
}

#[test]
fn a_missing_git_is_said_to_be_missing() {
    if is_rerun() {
        return assert!(matches!(Checkout::find(Folder::empty().path()), Err(Error::GitMissing)));
    }
    assert_passes(rerun().env("PATH", Folder::empty().path()));
}
