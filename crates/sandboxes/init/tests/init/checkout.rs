use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use fastrand::Rng;
use tar::{EntryType, Header};
use towline_link::Link;

use crate::rig::{Rig, assert_says, collect, contents, noise, put, refusal, sh, upload};

/// Each path's kind, mode, and content or target.
type Tree = BTreeMap<PathBuf, (EntryType, u32, Vec<u8>)>;

fn archive(tree: &Tree) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (path, (kind, mode, bytes)) in tree {
        let mut header = Header::new_gnu();
        header.set_entry_type(*kind);
        header.set_mode(*mode);
        header.set_mtime(1_700_000_000);
        header.set_uid(1234);
        header.set_size(if kind.is_file() { bytes.len() as u64 } else { 0 });
        match kind {
            EntryType::Symlink | EntryType::Link => builder.append_link(&mut header, path, OsStr::from_bytes(bytes)),
            _ => builder.append_data(&mut header, path, &bytes[..]),
        }
        .unwrap();
    }
    builder.into_inner().unwrap()
}

fn files(files: &[(&str, &str)]) -> Tree {
    files.iter().map(|&(path, text)| (path.into(), (EntryType::Regular, 0o644, text.into()))).collect()
}

async fn unpack(link: &Link, archive: &[u8]) -> towline_link::Result<()> {
    upload(link.unpack().await?, archive).await
}

async fn diff(link: &Link) -> Vec<u8> {
    collect(link.diff().await.unwrap()).await
}

/// Applies the diff with git to a copy of `start`, and compares the copy with the workspace.
async fn assert_round_trip(link: &Link, start: &[u8]) {
    put(link, "/tmp/start.tar", start).await;
    put(link, "/tmp/patch", &diff(link).await).await;
    let script = "set -e; rm -rf /tmp/copy; mkdir /tmp/copy; tar -C /tmp/copy --no-same-owner -xf /tmp/start.tar
        list() { find . ! -type d -printf '%p %y %m %l\\0' | sort -z; find . -type f -exec cksum {} + | sort; }
        list >/tmp/wanted; cd /tmp/copy; [ ! -s /tmp/patch ] || git apply --whitespace=nowarn /tmp/patch
        list | diff -a - /tmp/wanted";
    sh(link, script).await;
}

fn random_line(random: &mut Rng) -> &'static [u8] {
    let lines: [&[u8]; 9] = [b"a\n", b"b\n", b"c\n", b"\n", b"crlf\r\n", b"-- x\n", b"\\ \xe9 \n", b"\r", b"open"];
    lines[random.usize(..lines.len())]
}

/// Adds a file, in place of whatever is in its way.
fn add_random(tree: &mut Tree, random: &mut Rng) {
    let names: [&[u8]; 9] = [b"a", b"a.b", b"a b", b"b/c d", b"end ", b"q\"\\", b"\xff\t\n", "é".as_bytes(), b"-"];
    let path: PathBuf = (0..random.usize(1..3)).map(|_| OsStr::from_bytes(names[random.usize(..9)])).collect();
    tree.retain(|other, _| !other.starts_with(&path) && !path.starts_with(other));
    let mode = if random.bool() { 0o644 } else { 0o755 };
    let file = match random.u8(..8) {
        0 => (EntryType::Symlink, 0o777, format!("target {}", random.u8(..3)).into()),
        1 => (EntryType::Regular, mode, Vec::new()),
        2 => (EntryType::Regular, mode, [vec![0], noise(random.u64(..), random.usize(..300))].concat()),
        _ => (EntryType::Regular, mode, (0..random.usize(..60)).flat_map(|_| random_line(random).to_vec()).collect()),
    };
    tree.insert(path, file);
}

#[tokio::test(flavor = "multi_thread")]
async fn git_applies_the_diff_of_random_trees() {
    let rig = Rig::new().await;
    for seed in 0..25 {
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        let mut tree = Tree::new();
        (0..40).for_each(|_| add_random(&mut tree, &mut random));
        let start = archive(&tree);
        unpack(&rig, &start).await.unwrap();
        assert_eq!(diff(&rig).await, b"");

        tree.retain(|_, _| random.u8(..6) > 0);
        for (_, mode, bytes) in tree.values_mut().filter(|(kind, ..)| kind.is_file()) {
            *mode ^= if random.u8(..4) == 0 { 0o111 } else { 0 };
            for _ in 0..random.u8(..4) {
                let at = random.usize(..=bytes.len());
                bytes.splice(at..bytes.len().min(at + random.usize(..6)), random_line(&mut random).to_vec());
            }
        }
        (0..12).for_each(|_| add_random(&mut tree, &mut random));
        put(&rig, "/tmp/end.tar", &archive(&tree)).await;
        sh(&rig, "find . -mindepth 1 -delete; tar --no-same-owner -xf /tmp/end.tar").await;
        assert_round_trip(&rig, &start).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_patch_reads_as_gits_own() {
    let rig = Rig::new().await;
    let numbers: String = (1..30).map(|number| format!("{number}\n")).collect();
    unpack(&rig, &archive(&files(&[("a b", &numbers), ("gone", "x"), ("mode", "x"), ("é", "")]))).await.unwrap();
    let change = "git init -q; git add -A; sed -i '2d; s/^9$/nine/; s/^17$/x\\ny/' 'a b'; rm gone é; chmod +x mode
        ln -s mode link; git add -N link; git diff --full-index --no-renames >/tmp/patch";
    sh(&rig, change).await;
    assert_eq!(String::from_utf8(diff(&rig).await), String::from_utf8(contents(&rig, "/tmp/patch").await));
}

#[tokio::test(flavor = "multi_thread")]
async fn large_files_and_changes_that_keep_size_and_time_are_found() {
    let rig = Rig::new().await;
    let start = archive(&files(&[("large", &"0123456789\n".repeat(800_000)), ("small", "before")]));
    unpack(&rig, &start).await.unwrap();
    sh(&rig, "printf behind >small; touch -d @1700000000 small; echo more >>large").await;
    assert_round_trip(&rig, &start).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn ignore_rules_hide_only_new_files_and_the_start_outlasts_git_and_restarts() {
    let mut rig = Rig::new().await;
    let rules = [(".gitignore", "out/\n*.log\n"), (".git/info/exclude", "private\n"), ("z/.gitignore", "!*.log\n")];
    let tracked = [("out/deep/tracked", "1"), ("out/gone", "1"), ("old.log", "1"), ("same", "1")];
    unpack(&rig, &archive(&files(&[&rules[..], &tracked].concat()))).await.unwrap();
    let work = "git init -q; git init -q nested; mkfifo pipe; rm out/gone
        for f in out/deep/{tracked,new} out/new old.log new.log z/new.log private nested/f; do echo 2 >$f; done
        git add .gitignore; git commit -qm work";
    sh(&rig, work).await;
    rig.restart().await;
    let patch = String::from_utf8(diff(&rig).await).unwrap();
    let changed: Vec<_> =
        patch.lines().filter_map(|line| line.strip_prefix("diff --git a/")?.split(' ').next()).collect();
    assert_eq!(changed, ["nested/f", "old.log", "out/deep/tracked", "out/gone", "z/new.log"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn unpacking_starts_clean_and_keeps_modes_and_times_but_not_owners() {
    let rig = Rig::new().await;
    sh(&rig, "mkdir -p stale/locked; touch stale/locked/f; chmod 0 stale/locked").await;
    let mut tree = files(&[("d/f", "x")]);
    tree.insert("d".into(), (EntryType::Directory, 0o555, Vec::new()));
    tree.insert("run".into(), (EntryType::Regular, 0o4755, Vec::new()));
    put(&rig, "/tmp/a.tar", &archive(&tree)).await;
    sh(&rig, "gzip /tmp/a.tar").await;
    unpack(&rig, &contents(&rig, "/tmp/a.tar.gz").await).await.unwrap();
    let listed = sh(&rig, "ls; stat -c '%a %u %Y' d/f run").await;
    assert_eq!(listed, "d\nrun\n644 0 1700000000\n755 0 1700000000");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_archive_that_is_cut_short_or_leads_outside_is_refused() {
    let rig = Rig::new().await;
    let whole = archive(&files(&[("a", "1"), ("b", "2")]));
    for length in [0, 100, 513, 1024, 2048] {
        assert_says(refusal(unpack(&rig, &whole[..length]).await), "truncated");
        assert_eq!(sh(&rig, "ls -A").await, "");
    }

    sh(&rig, "mkdir /tmp/outside; echo kept >/tmp/outside/f; tar -cPf /tmp/dots.tar ../tmp/outside/f").await;
    let mut through_link = files(&[("link/f", "changed")]);
    through_link.insert("link".into(), (EntryType::Symlink, 0o777, b"/tmp/outside".into()));
    let hard_link = Tree::from([("f".into(), (EntryType::Link, 0o644, b"/tmp/outside/f".into()))]);
    for bad in [archive(&through_link), archive(&hard_link), contents(&rig, "/tmp/dots.tar").await, noise(1, 4 << 20)] {
        assert_eq!(refusal(unpack(&rig, &bad).await).kind().unwrap(), "checkout");
        assert_eq!(sh(&rig, "ls -A; cat /tmp/outside/f").await, "kept");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sparse_file_in_an_archive_is_named_before_it_is_recorded() {
    let rig = Rig::new().await;
    sh(&rig, "truncate -s 300M /tmp/holes; tar -C /tmp -Scf /tmp/a.tar --format=gnu holes").await;
    assert_says(refusal(unpack(&rig, &contents(&rig, "/tmp/a.tar").await).await), "holes is sparse");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_file_that_was_only_touched_is_no_change() {
    let rig = Rig::new().await;
    unpack(&rig, &archive(&files(&[("large", &"0123456789\n".repeat(800_000))]))).await.unwrap();
    sh(&rig, "touch large").await;
    assert_eq!(rig.summary().await.unwrap().changed_files, 0);
    sh(&rig, "printf x | dd of=large bs=1 seek=8700000 conv=notrunc status=none").await;
    assert_eq!(rig.summary().await.unwrap().changed_files, 1);
}
