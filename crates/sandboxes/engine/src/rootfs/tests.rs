//! A folder stands for the root, and a script makes the image anew for each container.

use std::process::Command;

use tempfile::TempDir;

use super::*;

const IMAGE: &str = "mkdir -p etc/deep/er one two usr/lib mounted became-link; echo 1 >one/x; echo 2 >two/x
    for name in same edited moded gone deep/er/file became-folder; do echo image >etc/$name; done
    echo lib >usr/lib/x; echo shadowed >became-link/x; ln -s same etc/link; find . -exec touch -h -d @1000 {} +";
/// Prints all that must be kept of each entry.
const LIST: &str = "find . -mindepth 1 ! -type d -printf '%p %y %m %U:%G %n %s %T@ %l\\n' | sort
    find . -mindepth 1 -type d -printf '%p %m %U:%G\\n' | sort; find . -type f -size -1000 -exec cksum {} + | sort";

struct Sandbox(TempDir);

impl Sandbox {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    fn sh(&self, script: &str) -> String {
        let output = Command::new("sh").args(["-ec", script]).current_dir(self.path("root")).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8_lossy(&output.stdout).into()
    }

    fn start(&self, is_woken: bool) -> Rootfs {
        let root = self.path("root");
        fs::remove_dir_all(&root).ok();
        fs::create_dir(&root).unwrap();
        self.sh(IMAGE);
        let rootfs = Rootfs::restore(&root, [root.join("mounted")].into(), &self.path("state"), is_woken).unwrap();
        rootfs.mark_unsaved();
        rootfs
    }
}

#[test]
fn every_kind_of_change_is_kept_through_several_containers() {
    let sandbox = Sandbox::new();
    let mut rootfs = sandbox.start(false);
    for change in [
        "echo other >etc/edited; touch -d @1000 etc/edited; chmod 4751 etc/moded; rm -r etc/gone etc/deep",
        "mv one swap; mv two one; mv swap two; ln -sf nowhere etc/link; ln etc/same hard; mkfifo pipe",
        "rm etc/became-folder; mkdir etc/became-folder; rm -r became-link; ln -s usr/lib became-link",
        "mkdir -m 1777 etc/deep; echo new >\"etc/deep/$(printf 'a\\377\\nb')\"; [ $(id -u) != 0 ] || chown -h 7:8 etc/link hard",
        "truncate -s 1T sparse; echo end >>sparse",
        "rm hard pipe sparse; echo back >etc/gone",
        "true",
    ] {
        sandbox.sh(change);
        let expected = sandbox.sh(LIST);
        rootfs.save().unwrap();
        assert!(sandbox.path("state/changes").metadata().unwrap().len() < 64 << 10);
        rootfs = sandbox.start(true);
        assert_eq!((sandbox.sh(LIST), rootfs.last_loss), (expected, None), "{change}");
    }
}

#[test]
fn what_is_excluded_or_unchanged_is_not_archived() {
    let sandbox = Sandbox::new();
    let rootfs = sandbox.start(false);
    sandbox.sh("echo volume >mounted/file");
    rootfs.save().unwrap();
    assert!(!sandbox.path("state/changes").exists());
    assert_eq!(sandbox.start(true).last_loss, None);
}

#[test]
fn a_sudden_end_keeps_the_earlier_save_and_is_remembered() {
    let sandbox = Sandbox::new();
    let rootfs = sandbox.start(false);
    sandbox.sh("touch early");
    rootfs.save().unwrap();
    sandbox.start(true);
    sandbox.sh("touch late");

    let rootfs = sandbox.start(true);
    assert!(rootfs.last_loss.is_some() && sandbox.path("root/early").exists() && !sandbox.path("root/late").exists());
    rootfs.save().unwrap();
    assert_eq!(sandbox.start(true).last_loss, rootfs.last_loss);
}

#[test]
fn a_damaged_archive_or_none_counts_as_a_loss_and_the_sandbox_starts() {
    let sandbox = Sandbox::new();
    let rootfs = sandbox.start(false);
    sandbox.sh("echo text >file");
    rootfs.save().unwrap();
    sandbox.sh("truncate -s -6 ../state/changes");
    assert!(sandbox.start(true).last_loss.is_some());
    // As the volumes of version 0.1.0 are.
    assert!(Sandbox::new().start(true).last_loss.is_some());
}

#[test]
fn only_untouched_files_count_as_the_images_also_after_a_wake() {
    let sandbox = Sandbox::new();
    let rootfs = sandbox.start(false);
    sandbox.sh("echo other >etc/edited; echo new >etc/new");
    rootfs.save().unwrap();
    let woken = sandbox.start(true);
    let is_image = |name: &str| {
        let path = sandbox.path("root/etc").join(name);
        woken.image_files.binary_search(&towline_init::fingerprint(&path, &path.symlink_metadata().unwrap())).is_ok()
    };
    assert_eq!(["same", "link", "edited", "new"].map(is_image), [true, true, false, false]);
}
