//! Whatever an agent has left in its files and its git folder, its work is read or refused, and the ways to read it agree.
//!
//! The files are those of a repository that git has made. The input is a list of changes to them: a file, a place, how
//! many bytes go, and how many come, followed by those.

#![no_main]

#[path = "shared/log.rs"]
mod log;

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::LazyLock;

use futures_util::TryStreamExt;
use towline_link::snapshot::{Entry, Kind, Source};
use towline_versions::{Error, Mark, Stored, Version};

use self::log::Log;

type Files = BTreeMap<Vec<u8>, Vec<u8>>;

const START: &str = "git init -q --template=; mkdir src; seq 60 >src/a; seq 9 70 >src/b; echo c >c; printf '\\0d' >d
    echo '*.log' >.gitignore; echo 'c text eol=crlf' >.gitattributes; git add .; git commit -qm one; echo 61 >>src/a";
const WORK: &str = "git stash -q; git mv src/b src/e; echo 71 >>src/e; git commit -qam two; git gc -q; echo f >f.log
    git add -f f.log; git update-index --index-version 4 --skip-worktree c; rm c; echo g >g.log; printf '\\0e' >d";

/// At the start, and after the work.
static REPOSITORY: LazyLock<[Files; 2]> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    [START, WORK].map(|script| {
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("{script}; find . -type f")]).current_dir(&folder).env("HOME", folder.path());
        shell.envs(["GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME", "EMAIL"].map(|name| (name, "fuzzer")));
        let ended = shell.envs(["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"].map(|it| (it, "@1000000000 +0000"))).output();
        let ended = ended.unwrap();
        assert!(ended.status.success(), "{ended:?}");
        let read =
            |name: &str| (format!("workspace{}", &name[1..]).into(), std::fs::read(folder.path().join(name)).unwrap());
        str::from_utf8(&ended.stdout).unwrap().lines().map(read).collect()
    })
});

fn changed(mut files: Files, mut input: &[u8]) -> Files {
    while let [file, high, low, gone, new, rest @ ..] = input {
        let count = files.len();
        let content = files.values_mut().nth(usize::from(*file) % count).unwrap();
        let start = usize::from(u16::from_be_bytes([*high, *low])) % (content.len() + 1);
        let (new, rest) = rest.split_at(rest.len().min(usize::from(*new)));
        content.splice(start..content.len().min(start + usize::from(*gone)), new.iter().copied());
        input = rest;
    }
    files
}

async fn append(log: &Log, latest: Version, before: &Files, files: &Files) -> Version {
    let mut writer = log.versions.writer(log.account, &log.workspace, 1);
    for (path, bytes) in files.iter().filter(|(path, bytes)| before.get(*path) != Some(bytes)) {
        writer.write(bytes).await.unwrap();
        let content = writer.finish_file().await.unwrap();
        let entry = Entry {
            kind: Kind::File,
            source: Source::Written,
            mode: 0o644,
            uid: 0,
            gid: 0,
            modified: (0, 0),
            size: bytes.len() as u64,
            checksum: 0,
            link: None,
            stamp: None,
        };
        writer.push(path.clone(), Some(Stored { entry, content })).await.unwrap();
    }
    for path in before.keys().filter(|path| !files.contains_key(*path)) {
        writer.push(path.clone(), None).await.unwrap();
    }
    writer.commit(latest).await.unwrap()
}

fn unless_refused<T>(read: Result<T, Error>) -> Option<T> {
    read.map_err(|error| assert!(matches!(error, Error::TooLarge(_) | Error::Damaged(_)), "{error}")).ok()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [start, end] = &*REPOSITORY;
    Log::with(async |log| {
        let from = append(log, 0, &Files::new(), start).await;
        for mark in [Mark::Unpacked(from), Mark::Base(from)] {
            log.versions.mark(log.account, &log.workspace, mark).await.unwrap();
        }
        let to = append(log, from, start, &changed(end.clone(), bytes)).await;
        let work = || log.versions.work(log.account, &log.workspace, from, to, Vec::new());
        let whole = async |pieces: Result<_, Error>| {
            let pieces: futures_util::stream::BoxStream<Result<bytes::Bytes, Error>> = pieces?;
            pieces.try_collect::<Vec<_>>().await.map(|pieces| pieces.concat())
        };
        unless_refused(whole(work().patch(true).await).await);
        unless_refused(whole(work().commits(false).await).await);
        unless_refused(work().outline().await);
        if let Some(versions) = unless_refused(whole(work().versions().await).await) {
            assert!(versions.ends_with(format!("end {}\0", work().digest().await.unwrap()).as_bytes()));
        }
    })
});
