//! Packs a repository's objects, in layers that a later archive can leave out.
//!
//! Each layer has what the default branch has gained since the one before. One more pack has all else: other branches,
//! tags and what is staged. A layer is kept only while the default branch still has it, so nothing of an abandoned branch
//! ever comes along.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use crate::Error;
use crate::archive::Archive;
use crate::git::{self, Background};
use crate::manifest::History;
use crate::repository::Repository;

/// With this many, all but the first are packed again as one.
const LAYERS_MAX: usize = 8;

#[derive(Default)]
pub struct Packs {
    /// The layers that an earlier archive has.
    kept: History,
    /// With the commit that it ends at.
    layer: Option<(String, Background)>,
    rest: Option<Background>,
}

impl Packs {
    /// `git` makes a command in the spare repository. `tips` and its index lead to all that is packed.
    pub fn start(
        repository: &Repository,
        git: &dyn Fn(&str) -> Command,
        trunk: Option<&str>,
        tips: &[String],
        shallow: Vec<u8>,
        earlier: Option<&History>,
    ) -> Result<Self, Error> {
        let pack = |options: &[&str], lines: &[u8]| {
            let mut packer = git("pack-objects");
            // Stored deltas are still reused. A search for new ones would take longer than sending the bytes it saves.
            packer.args(["--quiet", "--non-empty", "--delta-base-offset", "--window=0", "--compression=1"]);
            packer.args(options).arg(".git/objects/pack/pack").stdin(git::input(lines)?);
            Background::start(packer)
        };
        let tips: String = tips.iter().map(|tip| format!("{tip}\n")).collect();
        if repository.is_partial() {
            // The walk in `pack-objects` can pass over an absent file, but not over an absent tree. And what is absent
            // changes as the user works, so no layer would stay right.
            let mut walk = git("rev-list");
            walk.args(["--objects", "--indexed-objects", "--missing=allow-any", "--stdin"]);
            let objects = git::run(walk.stdin(git::input(tips.as_bytes())?))?.stdout;
            return Ok(Self { rest: Some(pack(&[], &objects)?), ..Self::default() });
        }

        let mut layers = earlier.filter(|it| it.shallow == shallow).map(|it| it.layers.clone()).unwrap_or_default();
        while layers.pop_if(|(tip, _)| !trunk.is_some_and(|trunk| repository.is_ancestor(tip, trunk))).is_some() {}
        let without = |commit: Option<&str>| commit.map(|id| format!("^{id}\n^{id}^{{tree}}\n")).unwrap_or_default();
        let mut layer = None;
        if let Some(trunk) = trunk.filter(|trunk| layers.last().is_none_or(|(tip, _)| tip != trunk)) {
            if layers.len() >= LAYERS_MAX {
                layers.truncate(1);
            }
            let below = without(layers.last().map(|(tip, _)| tip.as_str()));
            layer = Some((trunk.into(), pack(&["--revs"], format!("{trunk}\n{below}").as_bytes())?));
        }
        let rest = pack(&["--revs", "--indexed-objects"], (tips + &without(trunk)).as_bytes())?;
        Ok(Self { kept: History { shallow, layers }, layer, rest: Some(rest) })
    }

    /// `spare` is the spare repository's git folder.
    pub fn append(self, repository: &Repository, spare: &Path, archive: &mut Archive<impl Write>) -> Result<(), Error> {
        let Self { mut kept, layer, rest } = self;
        let name_of = |packer: Background| Ok(String::from_utf8_lossy(&packer.finish()?).trim().to_owned());
        if let Some((tip, packer)) = layer {
            kept.layers.push((tip, name_of(packer)?));
        }
        let rest = rest.map(name_of).transpose()?;
        for pack in kept.layers.iter().map(|(_, pack)| pack).chain(&rest).filter(|pack| !pack.is_empty()) {
            let file = |extension| format!("objects/pack/pack-{pack}.{extension}");
            let name = |extension| repository.outer_path(format!(".git/{}", file(extension)));
            for extension in ["idx", "pack"] {
                archive.addressed(&name(extension), &spare.join(file(extension)))?;
            }
            if repository.is_partial() {
                archive.made(&name("promisor"), b"")?;
            }
        }
        archive.manifest.histories.insert(repository.prefix.clone(), kept);
        Ok(())
    }
}
