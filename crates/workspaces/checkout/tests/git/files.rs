//! The working files in an archive.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use towline_checkout::{Checkout, Error};

use crate::folder::{BRANCH, Folder, assert_passes, is_rerun, rerun, unpack, unpack_bytes};

const SURVEY: &str = "find . -name .git -prune -o ! -type d -printf '%p %y %l\\n' | sort | od -c";

#[test]
fn uncommitted_work_goes_and_ignored_files_stay() {
    let source = Folder::repository(
        "mkdir src; echo old > src/changed; touch gone; echo '*.log' > .gitignore; echo kept > kept.log
         git add -f kept.log; save second
         echo new > src/changed; rm gone; echo staged > staged; git add staged; echo loose > src/loose
         touch noise.log private; echo private >> .git/info/exclude",
    );
    let copy = source.copy("src");
    assert_eq!(copy.status(), " D gone\n M src/changed\nA  staged\n?? src/loose");
    assert_eq!(copy.sh("cat src/changed kept.log; ls"), "new\nkept\nREADME\nkept.log\nsrc\nstaged");
    assert_eq!(copy.sh("git check-ignore private"), "private");
}

#[test]
fn links_modes_and_awkward_names_are_kept() {
    let source = Folder::repository(
        r#"long=$(printf '%0150d' 0); mkdir -p $long/$long; echo deep > $long/$long/$long
           touch "$(printf '\377')$long" "$(printf 'two\nlines\tand a tab')" ./-dash $(printf '%0100d' 1)
           echo 'echo ran' > run; chmod +x run
           ln -s /no/such/file absolute; ln -s ././/README/ untidy; ln -s $long//$long far; ln -s . loop
           save second"#,
    );
    let copy = source.copy(".");
    assert_eq!(copy.sh(SURVEY), source.sh(SURVEY));
    assert_eq!(copy.sh("./run"), "ran");
    assert_eq!(copy.status(), "");
}

#[test]
fn a_tracked_folder_that_became_a_symlink_is_not_followed() {
    let source = Folder::empty();
    source.sh("start repo; cd repo; mkdir -p keys; echo public > keys/id; start keys/module; save second
               mv keys ../outside; echo secret > ../outside/id; ln -s ../outside keys");
    let copy = source.copy("repo");
    assert_eq!(copy.sh("find . -name .git -prune -o -print | sort"), ".\n./README\n./keys");
    assert_eq!(fs::read_link(copy.join("keys")).unwrap(), Path::new("../outside"));
}

#[test]
fn files_and_folders_may_have_swapped_places() {
    let source = Folder::repository("mkdir a; touch a/x b; save second; rm -r a b; echo a > a; mkdir b; echo b > b/x");
    assert_eq!(source.copy(".").sh("cat a b/x"), "a\nb");
}

#[test]
fn a_fifo_is_skipped_and_the_rest_is_counted() {
    let source = Folder::repository("touch pipe; save second; rm pipe; mkfifo pipe stray; ln -s README link");
    let (copy, packed) = unpack(&Checkout::find(source.path()).unwrap());
    assert_eq!((packed.files, packed.bytes, packed.skipped), (2, 6, vec![PathBuf::from("pipe")]));
    assert_eq!(copy.sh("ls"), "README\nlink");
}

#[test]
fn submodules_and_nested_repositories_stay_repositories() {
    let source = Folder::empty();
    source.sh("start library; start repo; cd repo
               for to in used unused stray; do git -c protocol.file.allow=always submodule -q add ../library $to; done
               save second; git submodule -q deinit -f unused stray; touch stray/left
               echo built > used/.gitignore; touch used/built; start nested; start nested/inner");
    let copy = source.copy("repo");
    assert_eq!(
        copy.sh("find */ -mindepth 1 -name .git -prune -print -o ! -type d -print | sort | xargs"),
        "nested/.git nested/README nested/inner/.git nested/inner/README stray/left used/.git used/.gitignore used/README"
    );
    let look = "git status --porcelain=v2; git submodule status; git -C used log --oneline; git -C nested status -sb";
    assert_eq!(copy.sh(look), source.sh(&format!("cd repo; {look}")));
}

#[test]
fn a_conflict_goes_as_it_is_on_disk() {
    let source = Folder::repository(
        "git checkout -qb side; echo side > README; save side; git checkout -q main; echo main > README; save main
         git merge side || true",
    );
    let (copy, packed) = unpack(&Checkout::find(source.path()).unwrap());
    assert_eq!((copy.status().as_str(), packed.files), ("UU README", 1));
    assert!(copy.sh("cat README").contains("<<<<<<<"));
    assert_eq!(copy.sh("git commit -qa --no-edit; git log --format=%s -1 HEAD^2"), "side");
}

#[test]
fn what_a_sparse_checkout_leaves_out_does_not_read_as_deleted() {
    for index in ["--no-sparse-index", "--sparse-index"] {
        let source = Folder::repository(&format!(
            "mkdir in out; touch in/a out/b; save second; git sparse-checkout set --cone {index} in
             echo staged > in/a; git add in"
        ));
        let (copy, _) = unpack(&Checkout::find(source.path()).unwrap());
        assert_eq!(copy.sh("ls"), "README\nin");
        assert_eq!(copy.status(), "M  in/a");
    }
}

/// Sets a file's size when the first bytes arrive, which is while a large file is being read.
struct Resizer(Option<(File, u64)>, Vec<u8>);

impl Write for Resizer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some((file, size)) = self.0.take() {
            file.set_len(size)?;
        }
        self.1.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_file_that_changes_size_leaves_the_archive_whole() {
    for new_size in [10, 9_000_000] {
        let source = Folder::repository("truncate -s 3000001 large; echo after > last");
        let file = File::options().write(true).open(source.join("large")).unwrap();
        let mut out = Resizer(Some((file, new_size)), Vec::new());
        Checkout::find(source.path()).unwrap().pack(BRANCH, None, &mut out).unwrap();
        assert_eq!(unpack_bytes(&out.1).sh("wc -c < large; cat last"), "3000001\nafter");
    }
}

#[test]
fn an_unreadable_file_is_named_and_an_unopenable_folder_is_reported() {
    let test = || {
        let source = Folder::repository("mkdir -m 0 locked");
        let checkout = Checkout::find(source.path()).unwrap();
        assert_eq!(checkout.pack(BRANCH, None, io::sink()).unwrap().skipped, [Path::new("locked")]);
        source.sh("rmdir locked; chmod 0 README");
        let error = checkout.pack(BRANCH, None, io::sink()).unwrap_err();
        assert!(matches!(&error, Error::Unreadable { path, .. } if path.ends_with("README")), "{error}");
    };
    if is_rerun() {
        // Root can read anything.
        if rustix::process::geteuid().is_root() {
            rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(65534)).unwrap();
        }
        return test();
    }
    assert_passes(rerun().env("HOME", "/dev/null").env_remove("XDG_CONFIG_HOME"));
}

#[test]
fn a_failing_output_is_not_blamed_on_a_file() {
    let source = Folder::repository("truncate -s 2M large");
    let error = Checkout::find(source.path()).unwrap().pack(BRANCH, None, &mut [0; 100][..]).unwrap_err();
    assert!(matches!(error, Error::Output(_)), "{error}");
}
