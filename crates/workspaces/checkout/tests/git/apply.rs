//! Merging an agent's work into a working tree.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use towline_checkout::Checkout;
use towline_checkout::apply::{Applied, Error, Mode, Options, Versions};

use crate::folder::Folder;

pub type Files = BTreeMap<PathBuf, (Mode, Vec<u8>)>;

pub fn files(root: &Path) -> Files {
    let mut files = Files::new();
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).unwrap().map(Result::unwrap).filter(|entry| entry.file_name() != ".git") {
            let metadata = entry.metadata().unwrap();
            let file = if metadata.is_dir() {
                folders.push(entry.path());
                continue;
            } else if metadata.is_symlink() {
                (Mode::Symlink, fs::read_link(entry.path()).unwrap().as_os_str().as_bytes().into())
            } else {
                let mode = if metadata.permissions().mode() & 0o100 == 0 { Mode::Plain } else { Mode::Executable };
                (mode, fs::read(entry.path()).unwrap())
            };
            files.insert(entry.path().strip_prefix(root).unwrap().into(), file);
        }
    }
    files
}

pub fn versions(history: Vec<String>, start: &Files, now: &Files) -> Versions {
    let mut versions = Versions::new(history).unwrap();
    for (path, (mode, content)) in start.iter().filter(|(path, file)| now.get(*path) != Some(file)) {
        versions.add_starting(path, *mode, &content[..]).unwrap();
    }
    for (path, (mode, content)) in now.iter().filter(|(path, file)| start.get(*path) != Some(file)) {
        versions.add_current(path, *mode, &content[..]).unwrap();
    }
    versions
}

/// A user's repository, and an agent's copy of it.
struct Pair {
    user: Folder,
    agent: Folder,
    start: Files,
}

impl Pair {
    fn new(script: &str) -> Self {
        let user = Folder::repository(script);
        let agent = user.copy("");
        Self { start: files(agent.path()), user, agent }
    }

    fn apply_in(&self, root: &Path, paths: &[&str], conflicts: bool) -> Result<Applied, Error> {
        let history = self.agent.sh("git rev-list --all").lines().map(String::from).collect();
        let versions = versions(history, &self.start, &files(self.agent.path()));
        let options = Options { paths: paths.iter().map(PathBuf::from).collect(), conflicts };
        Checkout::find(root).unwrap().apply("agent", &versions, &options)
    }

    #[track_caller]
    fn apply(&self) -> Applied {
        self.apply_in(self.user.path(), &[], false).unwrap()
    }

    /// The paths in conflict, having checked that nothing was written.
    #[track_caller]
    fn conflicts(&self) -> Vec<String> {
        let before = files(self.user.path());
        let Err(Error::Conflicts(conflicts)) = self.apply_in(self.user.path(), &[], false) else { panic!("applied") };
        assert_eq!(files(self.user.path()), before);
        conflicts.iter().map(|conflict| conflict.path.display().to_string()).collect()
    }
}

#[test]
fn every_kind_of_change_comes_and_the_index_stays() {
    let pair = Pair::new(
        r"mkdir -p d/e gone/deep; echo 1 >d/e/f; echo 1 >gone/deep/f; echo 1 >f; echo 1 >private; printf '\0a' >bin
        ln -s f link; ln -s /tmp out; save more; chmod 600 private; echo staged >>README; git add README",
    );
    pair.agent.sh(r#"rm -r d f gone link out; echo file >d; mkdir f out; echo 2 >f/g; echo 2 >out/g; echo 2 >link
        printf '\0b' >bin; chmod +x private; ln -sf d README; touch -- -empty "$(printf 'a\n\377 %%41')""#);
    let index = fs::read(pair.user.join(".git/index")).unwrap();
    assert!(pair.apply().is_complete);
    assert_eq!(files(pair.user.path()), files(pair.agent.path()));
    assert_eq!(fs::read(pair.user.join(".git/index")).unwrap(), index);
    assert_eq!(pair.user.sh("stat -c %a private; test ! -e gone"), "700");
    assert!(pair.apply().written.is_empty());

    pair.agent.sh("git reset -q --hard; git clean -qfd; echo staged >>README");
    pair.apply();
    assert_eq!(files(pair.user.path()), pair.start);
}

#[test]
fn work_that_the_user_threw_away_is_applied_again() {
    let pair = Pair::new("seq 20 >f; save more");
    pair.agent.sh("sed -i s/^3$/three/ f; echo new >g");
    pair.user.sh("sed -i s/^18$/mine/ f; save mine");
    pair.apply();
    let merged = files(pair.user.path());
    pair.user.sh("git stash -qu");
    pair.apply();
    assert_eq!(files(pair.user.path()), merged);
}

#[test]
fn conflicts_are_written_on_request_and_stay_resolved() {
    let pair = Pair::new(r"printf '\0a' >bin; echo 1 >kept; echo 1 >dropped; save more");
    pair.agent.sh(r"echo theirs >README; printf '\0b' >bin; rm kept; echo 2 >dropped; echo 2 >clean; echo 2 >rest");
    pair.user.sh(r"echo mine >README; printf '\0c' >bin; echo 3 >kept; rm dropped");
    assert_eq!(pair.conflicts(), ["README", "bin", "dropped", "kept"]);
    assert!(!pair.apply_in(pair.user.path(), &["clean\r"], false).unwrap().is_complete);
    assert_eq!(pair.user.sh("cat clean; test ! -e rest"), "2");
    assert!(matches!(pair.apply_in(pair.user.path(), &["res"], false), Err(Error::NoChangeAt(_))));

    assert!(pair.apply_in(pair.user.path(), &[], true).unwrap().is_complete);
    let marked = "<<<<<<< yours\nmine\n=======\ntheirs\n>>>>>>> agent\n3\n2\n2\n\0c\0b";
    assert_eq!(pair.user.sh("cat README kept dropped rest bin bin~agent"), marked);
    pair.user.sh("echo mine >README; rm bin~agent");
    pair.agent.sh("echo later >later");
    assert_eq!(pair.apply().written.len(), 1);
}

#[test]
fn a_tree_with_crlf_takes_the_work_of_a_clone_with_lf() {
    let pair = Pair::new("seq 9 >f; seq 3 >gone; save more");
    pair.agent.sh("sed -i s/2/two/ f; rm gone");
    pair.user.sh("git config core.autocrlf true; rm f gone; git checkout -q .; sed -i s/8/eight/ f");
    pair.apply();
    pair.agent.sh("sed -i s/two/deux/ f");
    pair.apply();
    assert_eq!(pair.user.sh("cat f; test ! -e gone"), "1\r\ndeux\r\n3\r\n4\r\n5\r\n6\r\n7\r\neight\r\n9");
}

#[test]
fn nothing_is_written_through_a_link_or_over_a_folder_of_the_users() {
    let pair = Pair::new("mkdir d e; echo 1 >d/f; echo 1 >e/f; save more");
    let outside = Folder::empty();
    pair.agent.sh("echo 2 >d/f; echo 2 >d/new; echo 2 >README; rm -r e; echo file >e");
    let link = format!("mv d README {0}; ln -s {0}/d {0}/README .; echo mine >e/mine", outside.path().display());
    pair.user.sh(&link);
    let before = files(outside.path());
    assert_eq!(pair.conflicts(), ["README", "d/f", "d/new", "e"]);
    assert!(!pair.apply_in(pair.user.path(), &[], true).unwrap().is_complete);
    assert_eq!(files(outside.path()), before);
    assert_eq!(pair.user.sh("cat e/mine"), "mine");
}

#[test]
fn a_sandbox_cannot_write_outside_the_tree_or_in_the_git_folder() {
    let user = Folder::repository("git init -q --separate-git-dir=meta");
    let end = format!("end {}\0", "0".repeat(40));
    let read = |records: &str| Versions::read(format!("history\0{records}").as_bytes()).map(|(versions, _)| versions);
    for path in ["../x", "/x", "a/../../x", "a//b", "", "."] {
        assert!(read(&format!("new 100644 1 {path}\0x{end}")).is_err(), "{path}");
    }
    for records in ["new 100644 5 a\0xy", "new 100644 1 a\0x", "new 160000 0 a\0", "new 100644 99999999999 a\0"] {
        assert!(read(records).is_err(), "{records}");
    }
    assert!(Versions::read(format!("history HEAD\0{end}").as_bytes()).is_err());

    let reserved = [".git", "a/.GIT/config", "meta/hooks/pre-commit", "git~1/x", ".git ./x", ".g\u{200c}it/x"];
    let hooks = reserved.map(|path| format!("new 100755 1 {path}\0x"));
    let links = ["new 120000 4 l\0metanew 100644 1 l/x\0x".into(), "new 120000 1 .gitmodules\0x".into()];
    for records in hooks.iter().chain(&links) {
        let versions = read(&format!("{records}{end}")).unwrap();
        let options = Options { conflicts: true, ..Options::default() };
        let applied = Checkout::find(user.path()).unwrap().apply("agent", &versions, &options).unwrap();
        assert!(applied.conflicts[0].is_left_out, "{records}");
        user.sh("test ! -e meta/x; test ! -e meta/hooks/pre-commit; test ! -e a; git status");
    }
}

#[test]
fn a_write_that_fails_is_undone_and_a_run_cut_short_is_completed() {
    let pair = Pair::new("seq 20 >a; mkdir d; echo 1 >d/gone; echo 1 >z; save more");
    pair.agent.sh("sed -i s/^3$/three/ a; rm -r d; echo 2 >z; mkdir new; echo 2 >new/f");
    pair.user.sh("sed -i s/^18$/mine/ a");
    let before = files(pair.user.path());
    let mut versions = versions(Vec::new(), &pair.start, &files(pair.agent.path()));
    versions.add_current(&Path::new("zz").join("n".repeat(300)), Mode::Plain, &b"x"[..]).unwrap();
    let failed = Checkout::find(pair.user.path()).unwrap().apply("agent", &versions, &Options::default());
    assert!(failed.unwrap_err().to_string().contains("nothing was applied"));
    assert_eq!(files(pair.user.path()), before);
    pair.user.sh("test ! -e new; test ! -e zz");

    // The record is now as a kill leaves it. Here the kill came after the first file, and the agent has gone on.
    pair.user.sh("sed -i s/^3$/three/ a");
    pair.agent.sh("sed -i s/three/drei/ a");
    pair.apply();
    assert_eq!(pair.user.sh("grep '[a-z]' a; cat z new/f"), "drei\nmine\n2\n2");
}

#[test]
fn any_tree_that_shares_a_commit_takes_the_work() {
    let pair = Pair::new("echo 1 >f; save second");
    let others = Folder::empty();
    pair.agent.sh("echo more >>README");
    let user = pair.user.path().display();
    others.sh(&format!(
        "git init -q unborn; git init -q unrelated; (cd unrelated; echo hello >README; save other)
        git -C {user} branch old HEAD~; git clone -q --no-local --single-branch -b old {user} behind
        git -C {user} worktree add -q --detach $PWD/linked"
    ));
    for name in ["unborn", "unrelated"] {
        assert!(matches!(pair.apply_in(&others.join(name), &[], false), Err(Error::Unrelated)));
    }
    for name in ["behind", "linked"] {
        pair.apply_in(&others.join(name), &[], false).unwrap();
        assert_eq!(others.sh(&format!("git -C {name} status --short --ignored")), " M README");
    }
    let fresh = versions(Vec::new(), &Files::new(), &files(pair.agent.path()));
    Checkout::find(&others.join("unborn")).unwrap().apply("agent", &fresh, &Options::default()).unwrap();
    assert_eq!(files(&others.join("unborn")), files(pair.agent.path()));
}

#[test]
fn the_patch_that_the_first_release_kept_counts_as_applied() {
    let pair = Pair::new("seq 20 >'a b'; seq 20 >touched; save more; seq 20 >draft");
    pair.agent
        .sh("git add -A; sed -i s/^3$/three/ 'a b' touched draft; echo new >new; echo new >dropped; git add -N .");
    let patch = pair.agent.sh("git diff --full-index --binary --no-renames") + "\n";
    fs::create_dir(pair.user.join(".git/towline")).unwrap();
    fs::write(pair.user.join(".git/towline/agent.patch"), patch).unwrap();
    pair.user.sh("git apply .git/towline/agent.patch; sed -i s/^18$/mine/ 'a b' touched");

    pair.agent.sh("sed -i s/three/drei/ 'a b'; sed -i s/three/3/ touched draft; echo more >>new; rm dropped");
    assert!(pair.apply().not_restored.is_empty());
    let left =
        pair.user.sh("grep '[a-z]' 'a b' touched draft new; test ! -e dropped; test ! -e .git/towline/agent.patch");
    assert_eq!(left, "a b:drei\na b:mine\ntouched:mine\nnew:new\nnew:more");
}

#[test]
fn a_sparse_file_is_named_before_its_holes_are_packed() {
    let user = Folder::repository("truncate -s 1M small; echo end >>small");
    assert_eq!(files(user.copy("").path()), files(user.path()));
    user.sh("truncate -s 1T disk.img");
    let refused = Checkout::find(user.path()).unwrap().pack("work", None, std::io::sink()).unwrap_err();
    assert!(refused.to_string().contains("disk.img is a sparse file"), "{refused}");
    user.sh("echo disk.img >.gitignore");
    user.copy("");
}
