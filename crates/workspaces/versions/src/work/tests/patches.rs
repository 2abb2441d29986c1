use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use fastrand::Rng;

use super::rig::{Rig, collect};

/// Each path's mode, and its content or target.
type Tree = BTreeMap<PathBuf, (u32, Vec<u8>)>;
const SYMLINK: u32 = 0o777;

fn fill(rig: &Rig, tree: &Tree) {
    rig.sh("find . -mindepth 1 -delete");
    for (path, (mode, bytes)) in tree {
        let path = rig.workspace().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        if *mode == SYMLINK {
            symlink(OsStr::from_bytes(bytes), path).unwrap();
        } else {
            fs::write(&path, bytes).unwrap();
            fs::set_permissions(path, fs::Permissions::from_mode(*mode)).unwrap();
        }
    }
}

/// Applies the patch with git to the copy in `../start`, and compares that with the workspace.
fn assert_round_trip(rig: &Rig, patch: &[u8]) {
    fs::write(rig.workspace().join("../patch"), patch).unwrap();
    rig.sh("list() { find . ! -type d -printf '%p %y %m %l\\0' | sort -z; find . -type f -exec cksum {} + | sort; }
        list >../wanted; rm -rf ../copy; cp -a ../start ../copy; cd ../copy
        git apply --whitespace=nowarn ../patch; list | diff -a - ../wanted");
}

fn random_line(random: &mut Rng) -> &'static [u8] {
    let lines: [&[u8]; 9] = [b"a\n", b"b\n", b"c\n", b"\n", b"crlf\r\n", b"-- x\n", b"\\ \xe9 \n", b"\r", b"open"];
    lines[random.usize(..lines.len())]
}

fn random_file(random: &mut Rng) -> (u32, Vec<u8>) {
    let mode = if random.bool() { 0o644 } else { 0o755 };
    match random.u8(..8) {
        0 => (SYMLINK, format!("target {}", random.u8(..3)).into()),
        1 => (mode, Vec::new()),
        2 => (mode, [0].into_iter().chain((0..random.usize(..300)).map(|_| random.u8(..))).collect()),
        _ => (mode, (0..random.usize(..60)).flat_map(|_| random_line(random).to_vec()).collect()),
    }
}

/// Puts a file at a random path, in place of whatever is in its way.
fn place(tree: &mut Tree, file: (u32, Vec<u8>), random: &mut Rng) {
    let names: [&[u8]; 9] = [b"a", b"a.b", b"a b", b"b/c d", b"end ", b"q\"\\", b"\xff\t\n", "é".as_bytes(), b"-"];
    let path: PathBuf = (0..random.usize(1..3)).map(|_| OsStr::from_bytes(names[random.usize(..9)])).collect();
    tree.retain(|other, _| !other.starts_with(&path) && !path.starts_with(other));
    tree.insert(path, file);
}

#[tokio::test]
async fn git_applies_the_diff_of_random_trees_with_and_without_renames() {
    let mut rig = Rig::new().await;
    let mut renames = [0, 0];
    for seed in 0..25 {
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        let mut tree = Tree::new();
        (0..40).for_each(|_| place(&mut tree, random_file(&mut random), &mut random));
        fill(&rig, &tree);
        rig.sh("rm -rf ../start; cp -a . ../start");
        let start = rig.capture().await;
        assert_eq!(collect(rig.between(start, start).patch(true).await).await, b"");

        tree.retain(|_, _| random.u8(..6) > 0);
        for (mode, bytes) in tree.values_mut().filter(|(mode, _)| *mode != SYMLINK) {
            *mode ^= if random.u8(..4) == 0 { 0o111 } else { 0 };
            for _ in 0..random.u8(..4) {
                let at = random.usize(..=bytes.len());
                bytes.splice(at..bytes.len().min(at + random.usize(..6)), random_line(&mut random).to_vec());
            }
        }
        let moved: Vec<_> = tree.extract_if(.., |_, _| random.u8(..3) == 0).collect();
        moved.into_iter().for_each(|(_, file)| place(&mut tree, file, &mut random));
        (0..8).for_each(|_| place(&mut tree, random_file(&mut random), &mut random));
        fill(&rig, &tree);
        let end = rig.capture().await;

        let plain = collect(rig.between(start, end).patch(false).await).await;
        assert!(!String::from_utf8_lossy(&plain).contains("\nrename from "));
        assert_round_trip(&rig, &plain);
        let patch = collect(rig.between(start, end).patch(true).await).await;
        assert_round_trip(&rig, &patch);
        for found in String::from_utf8_lossy(&patch).split("\nsimilarity index ").skip(1) {
            renames[usize::from(found.starts_with("100%"))] += 1;
        }
    }
    assert!(renames.iter().all(|&count| count >= 5), "{renames:?}");
}

#[tokio::test]
async fn a_patch_reads_as_gits_own() {
    let mut rig = Rig::new().await;
    rig.sh("seq 29 >'a b'; printf x >gone; printf x >mode; touch é; git init -q; git add -A");
    rig.unpack().await;
    rig.sh("sed -i '2d; s/^9$/nine/; s/^17$/x\\ny/' 'a b'; rm gone é; chmod +x mode; ln -s mode link; git add -N link");
    assert_eq!(rig.patch(false).await, rig.sh("git diff --full-index --no-renames"));
}

#[tokio::test]
async fn renames_and_counts_read_as_gits_own() {
    let mut rig = Rig::new().await;
    rig.sh("mkdir old; seq 100 199 >old/same; seq 200 299 >old/edited; seq 300 399 >old/rewritten; seq 400 499 >run
        printf 'a\\0' >binary; seq 5 >kept; git init -q; git add -A; git commit -qm Begin");
    rig.unpack().await;
    rig.sh(
        "mv old new; mv run ran; chmod +x ran; sed -i 's/^250$/xxx/' new/edited; sed -i 's/^3[0-7]/x/' new/rewritten
        printf b >>binary; echo 6 >>kept; git add -A",
    );
    let patch = rig.patch(true).await;
    let without_binary = |patch: &str| patch[patch.find("diff --git a/kept").unwrap()..].to_owned();
    assert_eq!(without_binary(&patch), without_binary(&rig.sh("git diff --cached --full-index -M")));

    let mut counts = String::new();
    for stat in rig.work(&[]).await.stat().await.unwrap() {
        let lines = if stat.is_binary { "-\t-".into() } else { format!("{}\t{}", stat.added, stat.removed) };
        let old = stat.old_path.map_or(String::new(), |old| format!("\0{}\0", String::from_utf8(old).unwrap()));
        counts += &format!("{lines}\t{old}{}\0", String::from_utf8(stat.path).unwrap());
    }
    assert_eq!(counts, rig.sh("git diff --cached --numstat -M -z"));
}

#[tokio::test]
async fn large_files_and_changes_that_keep_size_and_time_are_found() {
    let mut rig = Rig::new().await;
    rig.sh(
        "yes 0123456789 | head -n 800000 >large; printf before >small; touch -d @1700000000 small; cp -a . ../start",
    );
    rig.unpack().await;
    rig.sh("printf behind >small; touch -d @1700000000 small; echo more >>large");
    let patch = rig.patch(false).await;
    assert_round_trip(&rig, patch.as_bytes());
}

#[tokio::test]
async fn versions_are_whole_files_in_the_order_of_a_walk_after_the_starting_history() {
    let mut rig = Rig::new().await;
    rig.sh("git init -q; mkdir a; printf 1 >a/b; printf 2 >a.b; git add -A
        for n in 1 2 3; do git commit -qm $n --allow-empty; done; rm -r .git/logs; git repack -qad");
    let commits = rig.sh("git rev-list HEAD");
    rig.unpack().await;
    rig.sh("printf 33 >a/b; chmod +x a/b; rm a.b; ln -s a link; rm -rf .git");

    let text = String::from_utf8(collect(rig.work(&[]).await.versions().await).await).unwrap();
    let (history, rest) = text.split_once('\0').unwrap();
    let commits: Vec<_> = commits.lines().collect();
    assert!(history.starts_with(&format!("history {} {} ", commits[0], commits.join(" "))), "{history}");
    let records = "old 100644 1 a/b\x001new 100755 2 a/b\x0033old 100644 1 a.b\x002new 120000 1 link\0a";
    let digest = sha1_smol::Sha1::from(records).digest().to_string();
    assert_eq!(rest, format!("{records}end {digest}\0"));
    assert_eq!(rig.work(&[]).await.digest().await.unwrap(), digest);
}
