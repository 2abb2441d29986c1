use std::collections::BTreeMap;

use towline_link::{Grep, Link, Pieces};
use towline_wire::tree::{DEPTH_MAX, Event, Node};

use crate::bare::{self, Bare};
use crate::rig::{Rig, assert_says, contents, patiently, put, refusal, sh};

/// A reader's copy: each path's size, `dir`, `unwatched`, or a link's target.
struct Mirror {
    events: Pieces,
    nodes: BTreeMap<Vec<String>, String>,
    snapshots: usize,
}

impl Mirror {
    async fn new(link: &Link) -> Mirror {
        let mut mirror = Mirror { events: link.tree().await.unwrap(), nodes: BTreeMap::new(), snapshots: 0 };
        assert!(matches!(mirror.next().await, Event::Snapshot { .. }));
        mirror
    }

    async fn next(&mut self) -> Event {
        let event = Event::decode(&patiently(self.events.next()).await.unwrap().unwrap()).unwrap();
        match &event {
            Event::Snapshot { children } => {
                self.snapshots += 1;
                self.nodes.clear();
                children.iter().for_each(|node| self.insert(&[], node));
            }
            Event::Inserted { path, node } | Event::Modified { path, node } => {
                self.remove(path);
                let parent = &path[..path.len() - 1];
                if parent.is_empty() || self.nodes.get(parent).is_some_and(|parent| parent == "dir") {
                    self.insert(parent, node);
                }
            }
            Event::Removed { path } => self.remove(path),
        }
        event
    }

    fn remove(&mut self, path: &[String]) {
        let subtree = self.nodes.range(path.to_vec()..).map(|(key, _)| key).take_while(|key| key.starts_with(path));
        subtree.cloned().collect::<Vec<_>>().iter().for_each(|key| drop(self.nodes.remove(key)));
    }

    fn insert(&mut self, parent: &[String], node: &Node) {
        let path = [parent, &[node.name().to_owned()]].concat();
        let value = match node {
            Node::File { size, .. } => size.map_or("special".into(), |size| size.to_string()),
            Node::Symlink { path, .. } => format!("/{}", path.join("/")),
            Node::Directory { changes, children, .. } => {
                children.iter().for_each(|child| self.insert(&path, child));
                if *changes { "dir" } else { "unwatched" }.into()
            }
        };
        self.nodes.insert(path, value);
    }

    /// Applies events up to that of a new file, and so all that came before it. Gives the workspace's lines.
    async fn settle(&mut self, link: &Link) -> Vec<String> {
        let marker = format!("marker-{}", fastrand::u64(..));
        put(link, &marker, b"").await;
        while !self.nodes.contains_key(std::slice::from_ref(&marker)) {
            self.next().await;
        }
        let inside = self.nodes.iter().filter(|(path, _)| path.len() > 1 && path[0] == "workspace");
        let mut lines: Vec<_> = inside.map(|(path, value)| format!("{} {value}", path[1..].join("/"))).collect();
        lines.sort();
        lines
    }

    async fn assert_exact(&mut self, link: &Link, context: &str) {
        let list = "find . -mindepth 1 -type d -printf '%P dir\\n' -o -type l -printf '%P %l\\n' -o -printf '%P %s\\n'";
        sh(link, &format!("{list} | LC_ALL=C sort >/listing")).await;
        let listing = String::from_utf8(contents(link, "/listing").await).unwrap();
        assert_eq!(self.settle(link).await, listing.lines().collect::<Vec<_>>(), "{context}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_tree_follows_changes_and_leaves_mounts_out() {
    let rig = Rig::new().await;
    let mut mirror = Mirror::new(&rig).await;
    assert!(mirror.nodes.keys().all(|path| !["proc", "dev", "usr", "etc"].contains(&path[0].as_str())));
    sh(&rig, "mkdir -p a/b && echo 123 >a/b/f && touch gone && mv a c && ln -s ../c/./b/f c/l && rm gone").await;
    sh(&rig, "mkfifo pipe; touch $'x\\377' $'x\\376'").await;
    let expected = ["c dir", "c/b dir", "c/b/f 4", "c/l /workspace/c/b/f", "pipe special", "x\u{fffd} 0"];
    assert_eq!(mirror.settle(&rig).await, expected);
    sh(&rig, "echo 456 >>c/b/f; rm $'x\\377'").await;
    assert_eq!(mirror.settle(&rig).await[2..], ["c/b/f 8", expected[3], expected[4], expected[5]]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rename_is_a_removal_then_an_insertion_and_a_write_shows_no_temporary_file() {
    let rig = Rig::new().await;
    put(&rig, "/workspace/a", b"old").await;
    let mut mirror = Mirror::new(&rig).await;
    sh(&rig, "mv a b").await;
    assert!(matches!(mirror.next().await, Event::Removed { path } if path == ["workspace", "a"]));
    assert!(matches!(mirror.next().await, Event::Inserted { path, .. } if path == ["workspace", "b"]));
    put(&rig, "/workspace/b", b"newer").await;
    assert!(matches!(mirror.next().await, Event::Inserted { path, .. } if path == ["workspace", "b"]));
    assert_eq!(mirror.settle(&rig).await, ["b 5"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_shows_under_every_hard_link() {
    let rig = Rig::new().await;
    sh(&rig, "mkdir a; echo 1 >a/f").await;
    let mut mirror = Mirror::new(&rig).await;
    for change in ["mkdir b; ln a/f b/g; echo 2 >>b/g", "echo 3 >>a/f", "mv a c; echo 4 >>b/g"] {
        sh(&rig, change).await;
        mirror.assert_exact(&rig, change).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_mirror_is_exact_after_random_churn() {
    let rig = Rig::new().await;
    let mut mirror = Mirror::new(&rig).await;
    for seed in 0..6 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut script = || {
            let steps = (0..150).map(|_| {
                let mut path = || {
                    let names = (0..random.usize(1..4)).map(|_| ["a", "b", "c"][random.usize(..3)]);
                    names.collect::<Vec<_>>().join("/")
                };
                let one = path();
                let other = path();
                match random.u8(..12) {
                    0..3 => format!("mkdir -p {one}/{other}"),
                    3..5 => format!("echo {seed} >>{one}; echo >{other}/file"),
                    5..8 => format!("mv -T {one} {other}"),
                    8 => format!("rm -r {one}"),
                    9 => format!("ln -sT /absent/{other} {one}"),
                    10 => format!("mv -T {one} /tmp/away || mv -T /tmp/away {other}"),
                    _ => format!("mv -T {one} swap; mv -T {other} {one}; mv -T swap {other}"),
                }
            });
            steps.collect::<Vec<_>>().join("\n")
        };
        sh(&rig, &format!("exec 2>/dev/null; ({}) & ({}) & wait", script(), script())).await;
        mirror.assert_exact(&rig, &format!("seed {seed}")).await;
    }
    assert_eq!(mirror.snapshots, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_that_falls_behind_gets_a_new_snapshot() {
    let rig = Rig::new().await;
    let mut mirror = Mirror::new(&rig).await;
    // Long names fill the link's window, and then the kernel's queue overflows.
    let flood = "name=$(printf '%0250d' 0); for i in {1..5000}; do : >$name$i; done
        for ((i = $(</proc/sys/fs/inotify/max_queued_events); i > 0; i--)); do echo >>a; echo >>b; done";
    sh(&rig, flood).await;
    mirror.assert_exact(&rig, "after the flood").await;
    assert!(mirror.snapshots > 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn folders_past_the_last_watch_say_so() {
    let bare = Bare::new().await;
    sh(&bare.link, &format!("mkdir /early{{1..{0}}} d{{1..{0}}}; touch d9/f", bare::WATCHES)).await;
    let mut mirror = Mirror::new(&bare.link).await;
    sh(&bare.link, "touch d1/new; mkdir late").await;
    let lines = mirror.settle(&bare.link).await;
    for line in ["d1 dir", "d1/new 0", "d9 unwatched", "d9/f 0", "late unwatched"] {
        assert!(lines.contains(&line.into()), "{line} is not in {lines:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_walk_survives_a_tree_thousands_deep() {
    let rig = Rig::new().await;
    let deep = "chain=$(printf 'd/%.0s' {1..1000}); for i in 1 2 3; do mkdir -p $chain; cd $chain; echo $i >f; done";
    sh(&rig, &format!("echo 0 >z; {deep}")).await;
    let mirror = Mirror::new(&rig).await;
    let (deepest, state) = mirror.nodes.iter().max_by_key(|(path, _)| path.len()).unwrap();
    assert_eq!((deepest.len(), state.as_str()), (DEPTH_MAX, "unwatched"));
    assert_eq!(rig.grep(Grep::new("[0-3]")).await.unwrap().lines().count(), 4);
    rig.unpack().await.unwrap().abort().await;
    assert_eq!(sh(&rig, "ls -A").await, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn open_trees_are_limited_and_a_dropped_one_makes_room() {
    let rig = Rig::new().await;
    let mut trees = Vec::new();
    for _ in 0..16 {
        trees.push(rig.tree().await.unwrap());
    }
    assert_says(refusal(rig.tree().await), "16 filetrees");
    trees.pop();
    patiently(async { while rig.tree().await.is_err() {} }).await;
}
