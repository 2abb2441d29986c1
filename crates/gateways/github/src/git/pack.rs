//! Reads the commits with which a pack begins. The format is in gitformat-pack(5).
//!
//! A commit's id is computed from its content, so whoever made the pack can leave a commit out, but cannot give it a
//! false parent.

use std::collections::HashMap;
use std::io::Read;

use flate2::bufread::ZlibDecoder;
use ring::digest::{Algorithm, SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use towline_packfile::{OFFSET_DELTA, REFERENCE_DELTA, apply_delta, entry_header};

/// The decompressed size of all commits together, which allows about 30,000.
const COMMITS_BYTES_MAX: usize = 16 << 20;
const COMMITS_MAX: usize = 30_000;

const COMMIT: u8 = 1;

pub(super) struct Commit {
    pub parents: Vec<String>,
    /// `NAME <EMAIL> TIME ZONE`.
    pub committer: String,
}

pub(super) fn is_empty(pack: &[u8]) -> bool {
    pack.starts_with(b"PACK") && pack.get(8..12) == Some(&[0; 4])
}

/// The pack's commits by id, up to the first object that is not a commit or cannot be read. `id_digits` tells which
/// hash is in use.
pub(super) fn commits(pack: &[u8], id_digits: usize) -> HashMap<String, Commit> {
    let hash = if id_digits == 64 { &SHA256 } else { &SHA1_FOR_LEGACY_USE_ONLY };
    let mut reader = Reader {
        pack,
        rest: pack.get(12..).unwrap_or_default(),
        hash,
        contents: HashMap::new(),
        offsets: HashMap::new(),
        bytes_left: COMMITS_BYTES_MAX,
    };
    while reader.contents.len() < COMMITS_MAX && reader.read_commit().is_some() {}
    reader.offsets.into_iter().map(|(id, offset)| (id, parse(&reader.contents[&offset]))).collect()
}

struct Reader<'a> {
    pack: &'a [u8],
    rest: &'a [u8],
    hash: &'static Algorithm,
    /// By offset in the pack.
    contents: HashMap<usize, Vec<u8>>,
    /// By id.
    offsets: HashMap<String, usize>,
    bytes_left: usize,
}

impl Reader<'_> {
    fn read_commit(&mut self) -> Option<()> {
        let offset = self.pack.len() - self.rest.len();
        let (kind, _) = entry_header(&mut self.rest)?;
        let base = match kind {
            COMMIT => None,
            OFFSET_DELTA => Some(offset.checked_sub(towline_packfile::offset(&mut self.rest)?)?),
            REFERENCE_DELTA => Some(*self.offsets.get(&hex::encode(self.rest.split_off(..self.hash.output_len())?))?),
            _ => return None,
        };
        let mut content = Vec::new();
        ZlibDecoder::new(&mut self.rest).take(self.bytes_left as u64 + 1).read_to_end(&mut content).ok()?;
        self.bytes_left = self.bytes_left.checked_sub(content.len())?;
        if let Some(base) = base {
            content = apply_delta(self.contents.get(&base)?, &content, self.bytes_left)?;
            self.bytes_left -= content.len();
        }
        let object = [format!("commit {}\0", content.len()).as_bytes(), &content].concat();
        self.offsets.insert(hex::encode(digest(self.hash, &object)), offset);
        self.contents.insert(offset, content);
        Some(())
    }
}

/// As git does, this takes only the `parent` lines that directly follow the tree.
fn parse(content: &[u8]) -> Commit {
    let text = String::from_utf8_lossy(content);
    let headers = || text.split('\n').take_while(|line| !line.is_empty());
    Commit {
        parents: headers().skip(1).map_while(|line| line.strip_prefix("parent ")).map(String::from).collect(),
        committer: headers().find_map(|line| line.strip_prefix("committer ")).unwrap_or_default().into(),
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn the_commits_that_git_packs_are_read_and_damage_invents_none() {
        for (format, option, digits) in [("sha1", "--delta-base-offset", 40), ("sha256", "", 64)] {
            let folder = tempfile::tempdir().unwrap();
            let sh = |script: &str| {
                let mut shell = Command::new("sh");
                shell.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("GIT_CONFIG_NOSYSTEM", "1");
                let output = shell.args(["-ec", script]).current_dir(folder.path()).output().unwrap();
                assert!(output.status.success(), "{output:?}");
                output.stdout
            };
            // The messages are so alike that the commits are packed as deltas.
            let pack = sh(&format!(
                "git init -q --object-format={format}; git config user.name A; git config user.email a@b
                 for n in 1 2 3 4; do echo $n > file; git add .; git commit -qm \"$(seq 300) $n\"; done
                 echo HEAD | git pack-objects -q --revs --stdout {option} | tee p.pack
                 git index-pack p.pack >&2; git verify-pack -v p.idx | grep -qE 'commit( +[0-9]+){{4}} '"
            ));
            let lines = |pack: &[u8]| {
                let line = |(id, commit): (String, Commit)| [vec![id], commit.parents].concat().join(" ");
                commits(pack, digits).into_iter().map(line).collect::<std::collections::BTreeSet<_>>()
            };
            let expected = String::from_utf8(sh("git rev-list --parents HEAD")).unwrap();
            let expected = expected.lines().map(String::from).collect();
            assert_eq!(lines(&pack), expected);
            for place in (0..pack.len()).step_by(7) {
                assert!(lines(&pack[..place]).is_subset(&expected));
                let mut damaged = pack.clone();
                damaged[place] ^= 0xff;
                assert!(lines(&damaged).is_subset(&expected));
            }
        }
    }
}
