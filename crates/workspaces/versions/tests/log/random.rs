//! Seeded runs of appending, thinning, copying and removing, checked against plain maps.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use towline_link::snapshot::{Entry, Kind, Source};
use towline_store::OWNER;
use towline_versions::{ContentId, Error, Mark, Stored, Tally, Version};

use crate::rig::{Rig, file, noise};

type Tree = BTreeMap<Vec<u8>, Stored>;

#[derive(Clone, Default)]
struct Workspace {
    trees: BTreeMap<Version, Tree>,
    restoring: Option<Version>,
}

struct Run<'a> {
    rng: Rng,
    /// Replicas of one store.
    rigs: &'a [Rig],
    workspaces: BTreeMap<String, Workspace>,
    /// The seed and length of each content.
    contents: std::collections::HashMap<ContentId, (u64, usize)>,
}

impl<'a> Run<'a> {
    fn rig(&mut self) -> &'a Rig {
        &self.rigs[self.rng.usize(..self.rigs.len())]
    }

    fn version(&mut self, id: &str) -> Version {
        *self.rng.choice(self.workspaces[id].trees.keys()).unwrap()
    }

    async fn append(&mut self, id: &str) {
        let mut writer = self.rig().writer(id);
        let workspace = self.workspaces.entry(id.into()).or_default().clone();
        let (latest, before) = workspace.trees.last_key_value().map(|(n, tree)| (*n, tree.clone())).unwrap_or_default();
        let mut tree = before.clone();
        let count = if self.rng.u8(..8) == 0 { 150 } else { self.rng.usize(1..5) };
        for _ in 0..count {
            let mut path = format!("workspace/{}/", "folder".repeat(self.rng.usize(..2) * 200)).into_bytes();
            path.push(0xff - self.rng.u8(..if count > 5 { 100 } else { 6 }));
            let mut pushed = None;
            let stored = match (self.rng.u8(..10), before.get(&path)) {
                (0 | 1, _) => None,
                (2 | 3, Some(old)) => {
                    let entry =
                        Entry { mode: 0o644 + self.rng.u32(..2), stamp: Some(self.rng.u64(..)), ..old.entry.clone() };
                    pushed = Some(Stored { entry: entry.clone(), content: ContentId::AsBefore });
                    Some(Stored { entry, content: old.content })
                }
                // As a restore does.
                (4, _) => self.rng.choice(workspace.trees.values()).and_then(|tree| tree.get(&path).cloned()),
                (5, _) => {
                    let mut stored = file(0, ContentId::None);
                    let kinds = [Kind::Folder, Kind::Fifo, Kind::Symlink { target: vec![0xfe] }];
                    stored.entry.kind = self.rng.choice(kinds).unwrap();
                    stored.entry.source = self.rng.choice([Source::Image, Source::LeftOut { depth: 2 }]).unwrap();
                    stored.entry.link = Some(self.rng.u64(..2));
                    Some(stored)
                }
                _ => {
                    let seed = self.rng.u64(..60);
                    let length = if seed < 4 && count < 5 { 400_000 } else { seed as usize * 20 };
                    writer.write(&noise(seed, length)).await.unwrap();
                    let content = writer.finish_file().await.unwrap();
                    self.contents.insert(content, (seed, length));
                    Some(file(length, content))
                }
            };
            writer.push(path.clone(), pushed.or(stored.clone())).await.unwrap();
            match stored {
                Some(stored) => tree.insert(path, stored),
                None => tree.remove(&path),
            };
        }
        writer.set_tally(Tally { changed_files: 1, left_out_bytes: 2 });
        match writer.commit(latest).await {
            Ok(version) => assert_eq!(version, latest + 1),
            // This replica took contents to be stored that another has freed. It knows better now.
            Err(Error::Stale) if self.rigs.len() > 1 => return Box::pin(self.append(id)).await,
            Err(error) => panic!("{error}"),
        }
        self.workspaces.get_mut(id).unwrap().trees.insert(latest + 1, tree);
    }

    async fn thin(&mut self, id: &str) {
        let keep = BTreeSet::from_iter((0..3).map(|_| self.version(id)));
        let rig = self.rig();
        rig.versions.thin(OWNER, id, &keep).await.unwrap();
        let Workspace { trees, restoring } = self.workspaces.get_mut(id).unwrap();
        let thinned = |number: &Version, _: &mut Tree| {
            number < keep.last().unwrap() && !keep.contains(number) && *restoring != Some(*number)
        };
        for (number, _) in Vec::from_iter(trees.extract_if(.., thinned)) {
            assert!(matches!(rig.files(id, number).await, Err(Error::NoVersion)));
        }
    }

    async fn check(&mut self, id: &str, version: Version) {
        let other = if self.rng.u8(..5) == 0 { 0 } else { self.version(id) };
        let rig = self.rig();
        let trees = &self.workspaces[id].trees;
        let tree = &trees[&version];
        assert_eq!(rig.versions.listing(OWNER, id, version, |_| true).await.unwrap(), *tree);
        let mut reader = rig.versions.reader(OWNER);
        for stored in tree.values().filter(|stored| stored.content != ContentId::None) {
            let (seed, length) = self.contents[&stored.content];
            assert!(reader.read(stored.content, u64::MAX).await.unwrap() == Some(noise(seed, length)));
        }
        let tally = Tally { changed_files: version, left_out_bytes: 2 * version };
        assert_eq!(rig.versions.tally(id, 0, version).await.unwrap(), tally);

        let wanted = |path: &[u8]| !path.ends_with(&[0xfd]);
        let other_tree = trees.get(&other).cloned().unwrap_or_default();
        let paths = BTreeSet::from_iter(tree.keys().chain(other_tree.keys()).cloned());
        let unstamped = |stored: &Option<Stored>| stored.clone().map(|s| (Entry { stamp: None, ..s.entry }, s.content));
        let expected = paths.iter().map(|path| (path.clone(), other_tree.get(path).cloned(), tree.get(path).cloned()));
        let expected =
            Vec::from_iter(expected.filter(|(path, old, new)| wanted(path) && unstamped(old) != unstamped(new)));
        assert_eq!(rig.versions.compare(OWNER, id, other, version, wanted).await.unwrap(), expected);

        let some = BTreeSet::from_iter(self.rng.choose_multiple(paths, 3));
        let expected = Tree::from_iter(tree.clone().into_iter().filter(|(path, _)| some.contains(path)));
        assert_eq!(rig.versions.lookup(OWNER, id, version, some).await.unwrap(), expected);
    }
}

pub async fn run(rigs: &[Rig], seed: u64) {
    println!("seed {seed}");
    let mut run = Run { rng: Rng::with_seed(seed), rigs, workspaces: BTreeMap::new(), contents: Default::default() };
    for step in 0..70 {
        let new_id = format!("{seed}-{step}");
        let Some(id) = run.rng.choice(run.workspaces.keys()).cloned() else {
            run.append(&new_id).await;
            continue;
        };
        match run.rng.u8(..24) {
            0 => run.append(&new_id).await,
            1 | 2 => {
                let up_to = run.version(&id);
                run.rig().store.copy_workspace(&id, &new_id, up_to).await.unwrap().unwrap();
                let mut trees = run.workspaces[&id].trees.clone();
                trees.retain(|number, _| *number <= up_to);
                run.workspaces.insert(new_id, Workspace { trees, restoring: Some(up_to) });
            }
            3 | 4 => {
                run.rig().versions.remove(Some(OWNER), &id).await.unwrap();
                run.workspaces.remove(&id);
                continue;
            }
            5 => {
                let restoring = run.rng.bool().then(|| run.version(&id));
                run.rig().versions.mark(OWNER, &id, Mark::Restoring(restoring)).await.unwrap();
                run.workspaces.get_mut(&id).unwrap().restoring = restoring;
            }
            6..=9 => run.thin(&id).await,
            _ => run.append(&id).await,
        }
        let version = run.version(&id);
        run.check(&id, version).await;
    }
    for (id, workspace) in run.workspaces.clone() {
        for version in workspace.trees.keys() {
            run.check(&id, *version).await;
        }
        run.rig().versions.remove(None, &id).await.unwrap();
    }
}

#[tokio::test]
async fn the_log_agrees_with_plain_maps() {
    let rigs = [Rig::new().await];
    let seeds = std::env::var("TOWLINE_TEST_SEEDS").map_or(4, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        run(&rigs, seed).await;
        assert_eq!(rigs[0].places().await, []);
        assert_eq!(rigs[0].pack_file_bytes(), 0);
    }
}
