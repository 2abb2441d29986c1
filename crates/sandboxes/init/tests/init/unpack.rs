use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use tar::{EntryType, Header};
use towline_link::Link;

use crate::rig::{Rig, assert_says, contents, noise, put, refusal, sh, upload};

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
async fn a_sparse_file_in_an_archive_counts_at_its_full_size() {
    let rig = Rig::new().await;
    sh(&rig, "truncate -s 4T /tmp/holes; tar -C /tmp -Scf /tmp/a.tar --format=gnu holes").await;
    assert_says(refusal(unpack(&rig, &contents(&rig, "/tmp/a.tar").await).await), "cannot write holes");
}
