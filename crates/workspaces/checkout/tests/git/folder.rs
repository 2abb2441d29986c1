//! A temporary folder in which a test runs shell commands.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use towline_checkout::{Checkout, Packed};

pub const BRANCH: &str = "towline/work";

pub struct Folder(TempDir);

impl Folder {
    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A repository on `main` whose commit "first" has `README`, after `script` has run in it.
    pub fn repository(script: &str) -> Self {
        let folder = Self::empty();
        folder.sh(&format!("start .; {script}"));
        folder
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn join(&self, path: &str) -> PathBuf {
        self.path().join(path)
    }

    /// Runs `script`, which may call `start FOLDER` for a new repository and `save MESSAGE` to commit everything.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let functions = r#"
            save() { git add -A 2>/dev/null; git commit -qm "$1" --allow-empty; }
            start() { git init -q -b main "$@"; (cd "$1"; echo hello > README; save first); }"#;
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("{functions}\n{script}")]).current_dir(self.path()).env_clear();
        shell.env("PATH", env::var_os("PATH").unwrap()).env("GIT_CONFIG_NOSYSTEM", "1");
        shell.envs([("GIT_AUTHOR_NAME", "Test"), ("GIT_COMMITTER_NAME", "Test"), ("EMAIL", "test@example.com")]);
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
    }

    /// Packs the tree around `dir` and unpacks it elsewhere, checking that nothing here was written.
    #[track_caller]
    pub fn copy(&self, dir: &str) -> Folder {
        let survey = "find . -printf '%p %s %T@\\n' | sort";
        let before = self.sh(survey);
        let (copy, _) = unpack(&Checkout::find(&self.join(dir)).unwrap());
        assert_eq!(self.sh(survey), before);
        copy
    }

    pub fn status(&self) -> String {
        self.sh("git status --porcelain --untracked-files=all")
    }

    pub fn log(&self) -> String {
        self.sh("git log --format=%s")
    }
}

#[track_caller]
pub fn unpack(checkout: &Checkout) -> (Folder, Packed) {
    let mut archive = Vec::new();
    let packed = checkout.pack(BRANCH, None, &mut archive).unwrap();
    (unpack_bytes(&archive), packed)
}

#[track_caller]
pub fn unpack_bytes(archive: &[u8]) -> Folder {
    let copy = Folder::empty();
    tar::Archive::new(archive).unpack(copy.path()).unwrap();
    assert_eq!(copy.sh("git fsck --full --no-dangling; git branch --show-current"), BRANCH);
    copy
}

/// A command that runs the current test again in a process of its own, where [`is_rerun`] is true.
pub fn rerun() -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]).env("TOWLINE_TEST_RERUN", "1");
    command
}

pub fn is_rerun() -> bool {
    env::var_os("TOWLINE_TEST_RERUN").is_some()
}

#[track_caller]
pub fn assert_passes(rerun: &mut Command) {
    let words = String::from_utf8(rerun.output().unwrap().stdout).unwrap();
    assert!(words.contains("ok. 1 passed"), "{words}");
}
