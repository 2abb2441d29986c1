//! Finding a repository, and the `.git` folder in an archive.

use std::io;

use towline_checkout::{Checkout, Error};

use crate::folder::{Folder, assert_passes, is_rerun, rerun};

const REFS: &str = "git for-each-ref --format='%(refname:short)' | xargs";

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
    assert_eq!(copy.sh("ls .git | xargs"), "HEAD config index info objects packed-refs refs");
    assert_eq!(copy.sh("git config --list --local | xargs"), "core.repositoryformatversion=0 core.bare=false");
    assert_eq!(copy.sh("save third; git gc -q; git describe --abbrev=0"), "v1");
}

#[test]
fn a_repository_may_have_no_commit() {
    let source = Folder::empty();
    source.sh("git init -q; touch staged loose; git add staged");
    let copy = source.copy(".");
    assert_eq!(copy.status(), "?? loose\n?? staged");
    assert_eq!(copy.sh("save first; git log --format=%s"), "first");
}

#[test]
fn head_may_be_detached() {
    let copy = Folder::repository("save second; git checkout -q HEAD~").copy(".");
    assert_eq!((copy.log(), copy.sh(REFS)), ("first".into(), "towline/work".into()));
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
    assert_eq!(copy.sh(REFS), "linked towline/work");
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
    let error = Checkout::find(source.path()).unwrap().pack("work", io::sink()).unwrap_err();
    assert!(matches!(&error, Error::Git { command, .. } if command == "pack-objects"), "{error}");
}

#[test]
fn a_bad_branch_name_is_refused() {
    let source = Folder::repository("");
    let checkout = Checkout::find(source.path()).unwrap();
    for name in ["", "-x", "HEAD", "a..b", "../x", "a b", "a\nb", "a\0b"] {
        assert!(matches!(checkout.pack(name, io::sink()), Err(Error::BadBranch(_))), "{name:?}");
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
