//! What a capture records and counts, and the restores that random operations do not reach.

use towline_link::snapshot::Source;
use towline_runtime::Files;
use towline_versions::{Reading, Restored, Root, Version};

use crate::rig::{Rig, assert_same};

impl Rig {
    /// Captures, and gives the number of changed files.
    async fn count_changes(&self) -> u64 {
        let before = self.latest().await;
        let version = self.capture().await;
        self.log.versions.tally(&self.workspace, before, version).await.unwrap().changed_files
    }

    async fn latest(&self) -> Version {
        self.log.versions.record(&self.workspace).await.unwrap().map_or(0, |record| record.latest)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_real_changes_are_counted_and_no_change_writes_no_version() {
    let mut rig = Rig::new(true).await;
    rig.capture().await;
    // The image's own files are not among them: these are git's settings, the hosts and the host name.
    assert_eq!(rig.log.versions.tally(&rig.workspace, 0, 1).await.unwrap().changed_files, 3);
    rig.ask::<()>("fill").await;
    rig.sh("echo a > a; echo b > b; echo c > c; echo d > d").await;
    assert_eq!(rig.count_changes().await, 524);

    rig.sh("echo A > a; chmod +x b; rm c; touch d; chmod u+r /opt/image/one; mkdir empty; ln -s a link").await;
    assert_eq!(rig.count_changes().await, 4);
    rig.link().write_file("a", "by the tool").await.unwrap();
    assert_eq!(rig.count_changes().await, 1);

    let version = rig.latest().await;
    rig.sh("seq 100000; test -s /.towline/output/*.log").await;
    assert_eq!(rig.capture().await, version);
    rig.restart(Files::Kept).await;
    assert_eq!(rig.capture().await, version);
    assert_eq!(rig.recorder.capture(Reading::Everything).await.unwrap(), version);
}

#[tokio::test(flavor = "multi_thread")]
async fn deep_paths_closed_folders_and_large_holes_come_back() {
    let mut rig = Rig::new(false).await;
    let empty = rig.capture().await;
    let before = rig.tree().await;
    rig.sh("(for _ in $(seq 60); do mkdir $(printf %0200d 0); cd 0*; done; echo deep > file; ln file /tmp/near)
        mkdir closed; echo secret > closed/file; chmod 0 closed/file closed
        head -c 3000000 /dev/urandom > large")
        .await;
    let full = rig.capture().await;
    let after = rig.tree().await;
    rig.sh("truncate -s 500G sparse; echo end >> sparse").await;
    let sparse = rig.capture().await;

    rig.restore(empty).await;
    assert_same(&before, &rig.tree().await);
    rig.restore(sparse).await;
    assert_eq!(
        rig.sh("stat -c %s sparse; tail -c 4 sparse; test $(stat -c %b sparse) -lt 99").await,
        "536870912004\nend"
    );
    rig.restore(full).await;
    assert_same(&after, &rig.tree().await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_changed_image_file_takes_a_fresh_root_and_nothing_is_touched_until_then() {
    let mut rig = Rig::new(true).await;
    rig.sh("rm /opt/image/two").await;
    let start = rig.capture().await;
    let before = rig.tree().await;
    rig.sh("echo more >> /opt/image/one; echo new > new").await;
    let after = rig.tree().await;

    let restored = rig.recorder.restore(&rig.workspace, start, Root::Kept).await.unwrap();
    assert_eq!(restored, Restored::NeedsFreshRoot);
    assert_same(&after, &rig.tree().await);
    assert_eq!(rig.count_changes().await, 2);
    rig.restore_afresh(start).await;
    assert_same(&before, &rig.tree().await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_of_another_workspace_changes_no_log() {
    let mut rig = Rig::new(false).await;
    rig.ask::<()>("fill").await;
    let first = rig.capture().await;
    let tree = rig.tree().await;
    rig.sh("rm filler/1*").await;
    let latest = rig.capture().await;

    rig.restart(Files::Fresh).await;
    let restored = rig.recorder_of("copy").restore(&rig.workspace, first, Root::Fresh).await.unwrap();
    assert_eq!(restored, Restored::Done(latest));
    assert_same(&tree, &rig.tree().await);
    assert_eq!(rig.latest().await, latest);
    assert!(rig.log.versions.record("copy").await.unwrap().is_none());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_step_leaves_out_ignored_folders_and_a_restore_removes_them() {
    let mut rig = Rig::new(false).await;
    rig.recorder.leave_out_over(100_000).await;
    rig.sh("git init -q; printf 'out/\\nbuild/\\n*.log\\n' > .gitignore; mkdir -p app/out/deep build
        echo tracked > build/script; git add -f build; head -c 200000 /dev/urandom > app/out/first")
        .await;
    let first = rig.capture().await;
    let first_tree = rig.tree().await;
    rig.sh("for file in app/out/deep/second build/second second.log; do head -c 204800 /dev/urandom > $file; done")
        .await;
    let second = rig.capture().await;

    let listing = rig.log.versions.listing(rig.log.account, &rig.workspace, second, |_| true).await.unwrap();
    let left_out = listing.iter().filter(|(_, stored)| stored.entry.source != Source::Written);
    let left_out = Vec::from_iter(left_out.map(|(path, stored)| (path.as_slice(), stored.entry.source)));
    assert_eq!(left_out, [(&b"workspace/app/out/deep/second"[..], Source::LeftOut { depth: 3 })]);
    assert_eq!(rig.log.versions.tally(&rig.workspace, first, second).await.unwrap().left_out_bytes, 204_800);
    assert_eq!(rig.capture().await, second);

    rig.restore(first).await;
    assert_same(&first_tree, &rig.tree().await);
    rig.restore(second).await;
    assert_eq!(rig.sh("find app build second.log | sort").await, "app\nbuild\nbuild/script\nbuild/second\nsecond.log");
    assert_eq!(rig.count_changes().await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn two_recorders_on_one_sandbox_each_get_their_own_index() {
    let mut rig = Rig::new(false).await;
    rig.capture().await;
    rig.sh("echo one > file").await;
    rig.recorder_of("other").capture(Reading::Changed).await.unwrap();
    assert_eq!(rig.count_changes().await, 1);
    let tree = rig.tree().await;
    rig.restore_afresh(rig.latest().await).await;
    assert_same(&tree, &rig.tree().await);
}

/// Each of these is made alone, in a tree that is watched, so that no walk for another reason can find it.
#[tokio::test(flavor = "multi_thread")]
async fn writes_that_inotify_does_not_name_are_found() {
    for has_image in [false, true] {
        let mut rig = Rig::new(has_image).await;
        rig.ask::<()>("fill").await;
        rig.sh("mkdir .git; echo start > a; head -c 8192 /dev/zero > mapped").await;
        rig.capture().await;
        for (command, changed_files) in [
            ("ln a b; echo 1 >> b; rm b", 1),
            ("ln a .git/b.lock; echo 1 >> .git/b.lock; rm .git/b.lock", 1),
            ("ln a b; chmod 600 b; mv b c; rm c", 1),
            ("ln a b; exec 3>>b; rm b; echo 2 >&3", 1),
            ("ln a b; echo 3 >> b; mv b /.towline/b", 1),
            ("rm /.towline/b; ln a b; echo 4 >> b; touch c; mv c b", 2),
            ("mkdir new; ln a new/a; echo 5 >> new/a; rm new/a", 1),
            ("ln a new/a; echo 6 >> new/a", 2),
            ("echo 7 >> new/a; rm new/a", 2),
        ] {
            // Until a file is older than a tick of the clock, it is read again in any case.
            rig.sh("sleep 0.02").await;
            assert_eq!(rig.count_changes().await, 0);
            rig.sh(command).await;
            assert_eq!(rig.count_changes().await, changed_files, "{command}");
        }
        rig.ask::<()>("map").await;
        for _ in 0..3 {
            rig.ask::<()>("write-mappings").await;
            rig.sh("sleep 0.02").await;
            assert_eq!(rig.count_changes().await, 1);
        }
        rig.ask::<()>("write-mappings").await;
        rig.link().end_processes().await.unwrap();
        assert_eq!(rig.count_changes().await, 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_small_capture_of_a_watched_tree_does_not_walk_it() {
    let mut rig = Rig::new(false).await;
    rig.ask::<()>("fill").await;
    rig.capture().await;
    // A walk lists each folder, which brings its access time up to date, unless the disk is mounted with `noatime`.
    // The disk limit's sampler also walks now and then, so one round without a walk is the proof.
    for round in 0..20 {
        rig.sh("touch -a -d @1000 filler").await;
        rig.sh(&format!("seq 100000; echo more >> filler/1; sed -i s/^/x/ filler/2; mv filler/1{round} moved{round}"))
            .await;
        rig.link().write_file("filler/4", "once").await.unwrap();
        rig.link().write_file("filler/4", &format!("twice {round}")).await.unwrap();
        assert_eq!(rig.count_changes().await, 5);
        if rig.sh("stat -c %X filler").await == "1000" {
            return;
        }
    }
    panic!("every capture walked");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_name_of_an_image_file_stays_a_hard_link() {
    let mut rig = Rig::new(true).await;
    rig.sh("ln /opt/image/one link").await;
    let linked = rig.capture().await;
    rig.restore_afresh(linked).await;
    assert_eq!(rig.sh("echo ' more' >> link; cat /opt/image/one").await, "one more");
}
