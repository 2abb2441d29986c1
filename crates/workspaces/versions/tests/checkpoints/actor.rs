//! The program in the sandbox: it changes files at random, and lists them with none of the tracker's code.
//!
//! It reads one order a line, and answers each with one line of JSON.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{CString, OsStr, OsString};
use std::fs::{self, File, FileTimes, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use fastrand::Rng;

pub const VARIABLE: &str = "TOWLINE_TEST_ACTOR";
/// Each path, with all that a checkpoint keeps of it.
pub type Tree = BTreeMap<String, String>;

/// Where it acts. The last has the image's files, if there is an image.
const PLACES: [&str; 3] = ["/workspace", "/tmp", "/opt/image"];
/// It makes the tree large enough to be watched, and is left alone.
const FILLER: &str = "/workspace/filler";
const NAMES: [&[u8]; 12] =
    [b"a", b"b", b"c", b"a.b", b"a b", b"a-", b"\xff\xfe", b"new\nline", b" ", b"-rf", b"#12", &[b'x'; 255]];
const MAPPED_BYTES: usize = 8192;

pub fn enter_if_actor() {
    if std::env::var_os(VARIABLE).is_none() {
        return;
    }
    let mut actor = Actor::default();
    for line in io::stdin().lines() {
        let line = line.unwrap();
        let answer = match Vec::from_iter(line.split(' '))[..] {
            ["list"] => serde_json::to_string(&list()),
            ["act", seed, count, kinds] => {
                serde_json::to_string(&actor.act(seed.parse().unwrap(), count.parse().unwrap(), kinds == "all"))
            }
            [order] => serde_json::to_string(&actor.obey(order).unwrap()),
            _ => panic!("unknown order {line}"),
        };
        println!("{}", answer.unwrap());
    }
    std::process::exit(0);
}

#[derive(Default)]
struct Actor {
    mappings: Vec<*mut u8>,
    open_files: Vec<File>,
    background: Option<(Arc<AtomicBool>, JoinHandle<()>)>,
}

impl Actor {
    fn obey(&mut self, order: &str) -> io::Result<()> {
        match order {
            "fill" => {
                fs::create_dir_all(FILLER)?;
                fs::create_dir_all("/opt/image")?;
                (0..520).try_for_each(|number| fs::write(format!("{FILLER}/{number}"), number.to_string()))?;
            }
            // Events for one file in a row would be merged.
            "overflow" => {
                let limit = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events")?;
                let files = [tempfile::tempfile_in("/tmp")?, tempfile::tempfile_in("/tmp")?];
                for count in 0..=limit.trim().parse::<usize>().unwrap() {
                    files[count % 2].write_all_at(b"x", 0)?;
                }
            }
            "map" => self.operate(13, &mut Rng::with_seed(0), [Path::new("/workspace/mapped"); 4])?,
            "write-mappings" => {
                // SAFETY: each is mapped, and its file is long enough.
                self.mappings
                    .iter()
                    .for_each(|byte| unsafe { byte.write_volatile(byte.read_volatile().wrapping_add(1)) });
            }
            "start-writer" => {
                let stop = Arc::new(AtomicBool::new(false));
                let stopped = stop.clone();
                let write = move || {
                    let mut actor = Actor::default();
                    let seeds = (0..150).take_while(|_| !stopped.load(Ordering::Relaxed));
                    seeds.for_each(|seed| drop(actor.act(seed, 1, true)));
                    actor.let_go();
                };
                self.background = Some((stop, std::thread::spawn(write)));
            }
            "stop-writer" => {
                let (stop, writer) = self.background.take().unwrap();
                stop.store(true, Ordering::Relaxed);
                writer.join().unwrap();
            }
            _ => panic!("unknown order {order}"),
        }
        Ok(())
    }

    /// Says what it did. Without `with_folders` it makes, moves and removes none, since that always means a walk.
    fn act(&mut self, seed: u64, count: usize, with_folders: bool) -> Vec<String> {
        let mut rng = Rng::with_seed(seed);
        let mut done = Vec::new();
        for _ in 0..count {
            let mut folders = Vec::from(PLACES.map(PathBuf::from));
            let mut files = Vec::new();
            let mut others = Vec::new();
            let mut next = 0;
            while let Some(folder) = folders.get(next) {
                let mut entries = Vec::from_iter(fs::read_dir(folder).into_iter().flatten().flatten());
                entries.sort_by_key(|entry| entry.file_name());
                for entry in entries.iter().filter(|entry| entry.path() != Path::new(FILLER)) {
                    match entry.file_type() {
                        Ok(kind) if kind.is_dir() => folders.push(entry.path()),
                        Ok(kind) if kind.is_file() => files.push(entry.path()),
                        _ => others.push(entry.path()),
                    }
                }
                next += 1;
            }
            let mut pick = |paths: &[PathBuf]| rng.choice(paths).cloned().unwrap_or_else(|| "/tmp/a".into());
            let file = pick(&files);
            let any = pick(&[files, others].concat());
            let folder = pick(&folders[PLACES.len()..]);
            let new = pick(&folders).join(OsStr::from_bytes(rng.choice(NAMES).unwrap()));
            let kind = rng.u32(0..if with_folders { 29 } else { 21 });
            // Many fail, as when a name is taken, and a failure is as good a test as any.
            let outcome = self.operate(kind, &mut rng, [&file, &any, &folder, &new]);
            done.push(format!("{kind} {file:?} {any:?} {folder:?} {new:?}: {outcome:?}"));
        }
        done
    }

    fn operate(&mut self, kind: u32, rng: &mut Rng, [file, any, folder, new]: [&Path; 4]) -> io::Result<()> {
        let mut noise = vec![0; if rng.u32(..40) == 0 { 300_000 } else { rng.choice([0, 1, 100, 5000]).unwrap() }];
        rng.fill(&mut noise);
        let writable = |path: &Path| {
            let is_file = fs::symlink_metadata(path)?.is_file();
            if is_file { File::options().read(true).write(true).open(path) } else { Err(io::ErrorKind::Other.into()) }
        };
        // The same size and modification time.
        let overwrite = |file: &File, byte: u8| {
            let before = file.metadata()?;
            file.write_all_at(&[byte][..before.len().min(1) as usize], 0)?;
            file.set_times(FileTimes::new().set_modified(before.modified()?))
        };
        let passing = new.with_file_name("passing");
        match kind {
            0..=2 => File::create_new(new)?.write_all(&noise),
            3 => writable(file)?.write_all_at(&noise, rng.u64(..6000)),
            4 => overwrite(&writable(file)?, rng.u8(..)),
            5 => writable(file)?.set_len(rng.u64(MAPPED_BYTES as u64..20_000)),
            6 => fs::remove_file(any),
            7 => fs::rename(any, new),
            8 | 9 => fs::hard_link(any, new),
            10 => {
                fs::hard_link(file, &passing)?;
                overwrite(&writable(&passing)?, rng.u8(..))?;
                if rng.bool() { fs::remove_file(passing) } else { fs::rename(any, passing) }
            }
            11 => {
                fs::hard_link(file, &passing)?;
                self.open_files.push(writable(&passing)?);
                fs::remove_file(passing)
            }
            12 => self.open_files.iter().try_for_each(|file| overwrite(file, rng.u8(..))),
            13 => {
                let file = writable(file)?;
                file.set_len(file.metadata()?.len().max(MAPPED_BYTES as u64))?;
                let access = libc::PROT_READ | libc::PROT_WRITE;
                // SAFETY: the kernel chooses the address.
                let mapping = unsafe {
                    libc::mmap(std::ptr::null_mut(), MAPPED_BYTES, access, libc::MAP_SHARED, file.as_raw_fd(), 0)
                };
                assert_ne!(mapping, libc::MAP_FAILED);
                self.mappings.push(mapping.cast());
                self.write_mappings(rng);
                Ok(())
            }
            14 | 15 => {
                self.write_mappings(rng);
                if rng.u32(..4) == 0 {
                    self.let_go();
                }
                Ok(())
            }
            16 => {
                let mode = rng.choice([0, 0o400, 0o644, 0o755, 0o4755, 0o2775, 0o1777]).unwrap();
                let path = if rng.bool() { file } else { folder };
                if path.is_symlink() { Ok(()) } else { fs::set_permissions(path, Permissions::from_mode(mode)) }
            }
            17 => lchown(if rng.bool() { any } else { folder }, Some(rng.u32(..3)), Some(rng.u32(..3))),
            18 => symlink(OsStr::from_bytes(&[b"../nowhere/", rng.choice(NAMES).unwrap()].concat()), new),
            19 => {
                let file = File::create_new(new)?;
                file.write_all_at(&noise, rng.u64(..600_000))?;
                file.set_len(1 << 20)
            }
            20 => {
                let path = CString::new(new.as_os_str().as_bytes())?;
                let kind = if rng.bool() { libc::S_IFIFO } else { libc::S_IFSOCK };
                // SAFETY: `path` is a C string.
                unsafe { libc::mknod(path.as_ptr(), kind | 0o640, 0) };
                Ok(())
            }
            21..=24 => fs::create_dir(new),
            25 | 26 => fs::rename(folder, new),
            27 => fs::remove_dir_all(folder),
            _ => {
                fs::create_dir(&passing)?;
                let written = fs::hard_link(file, passing.join("a")).and_then(|()| writable(&passing.join("a")));
                let written = written.and_then(|file| overwrite(&file, rng.u8(..)));
                fs::remove_dir_all(passing).and(written)
            }
        }
    }

    fn write_mappings(&mut self, rng: &mut Rng) {
        for mapping in &self.mappings {
            // SAFETY: it is mapped, and no operation makes a file shorter than a mapping.
            unsafe { mapping.add(rng.usize(..MAPPED_BYTES)).write_volatile(rng.u8(..)) };
        }
    }

    fn let_go(&mut self) {
        self.open_files.clear();
        for mapping in self.mappings.drain(..) {
            // SAFETY: nothing else points into it.
            unsafe { libc::munmap(mapping.cast(), MAPPED_BYTES) };
        }
    }
}

fn list() -> Tree {
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
    let mounts = mounts.lines().map(|line| line.split(' ').nth(1).unwrap());
    let left_out = Vec::from_iter(mounts.chain(["/sys", "/.towline"]).map(OsString::from));
    let mut files = Vec::new();
    list_folder(&File::open("/").unwrap(), b"", &left_out, &mut files);

    let mut counts = HashMap::<u64, u64>::new();
    files.iter().for_each(|(_, status, _)| *counts.entry(status.ino()).or_default() += 1);
    let mut first_names = HashMap::new();
    let described = files.into_iter().map(|(path, status, content)| {
        // An overlay can show two names of one file under two inode numbers. Its times then tell it.
        let is_split = counts[&status.ino()] < status.nlink();
        let file = if is_split { Err((status.created().ok(), status.ctime_nsec())) } else { Ok(status.ino()) };
        let first_name = if status.is_dir() { &path } else { first_names.entry(file).or_insert(path.clone()) };
        let owner = format!("{}:{}", status.uid(), status.gid());
        let time = format!("{}.{:09}", status.mtime(), status.mtime_nsec());
        let facts = format!("{:o} {owner} {time} {content} = {first_name}", status.mode());
        (path, facts)
    });
    described.collect()
}

/// It goes by descriptors, so that a path may have any length.
fn list_folder(folder: &File, path: &[u8], left_out: &[OsString], files: &mut Vec<(String, fs::Metadata, String)>) {
    let entries = fs::read_dir(format!("/proc/self/fd/{}", folder.as_raw_fd())).unwrap();
    let mut entries = Vec::from_iter(entries.map(Result::unwrap));
    entries.sort_by_key(|entry| entry.file_name());
    for entry in entries {
        let path = [path, b"/", &entry.file_name().into_vec()].concat();
        let status = fs::symlink_metadata(entry.path()).unwrap();
        let kind = status.file_type();
        if left_out.iter().any(|other| other.as_bytes() == path) || kind.is_socket() {
            continue;
        }

        let content = if kind.is_dir() {
            list_folder(&File::open(entry.path()).unwrap(), &path, left_out, files);
            String::new()
        } else if kind.is_file() {
            let mut hasher = DefaultHasher::new();
            let bytes = fs::read(entry.path()).unwrap();
            bytes
                .chunks(4096)
                .enumerate()
                .filter(|(_, page)| *page != [0; 4096])
                .for_each(|page| page.hash(&mut hasher));
            format!("{} bytes {:x}", status.len(), hasher.finish())
        } else {
            format!("{:?}", fs::read_link(entry.path()).ok())
        };
        files.push((path.escape_ascii().to_string(), status, content));
    }
}
