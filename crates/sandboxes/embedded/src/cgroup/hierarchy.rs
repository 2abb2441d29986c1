//! Finds this process's own cgroups, from `/proc/self/cgroup` and `/proc/self/mountinfo`.

use std::fmt;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Version {
    V1,
    V2,
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(if *self == Version::V1 { "cgroup v1" } else { "cgroup v2" })
    }
}

/// A cgroup, and the controllers to be used in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Hierarchy {
    pub version: Version,
    pub folder: PathBuf,
    pub memory: bool,
    pub pids: bool,
    pub cpu: bool,
}

pub(super) fn of_this_process() -> Vec<Hierarchy> {
    let read = |path| String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned();
    parse(&read("/proc/self/cgroup"), &read("/proc/self/mountinfo"))
}

/// A controller belongs to one hierarchy only, so v2 is left with those that no v1 hierarchy has.
fn parse(cgroups: &str, mounts: &str) -> Vec<Hierarchy> {
    let lines = cgroups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let on_v1 = |controller| lines.clone().any(|(controllers, _)| lists(controllers, controller));
    let hierarchy = |(controllers, path): (&str, &str)| {
        let version = if controllers.is_empty() { Version::V2 } else { Version::V1 };
        let has = |controller| if version == Version::V2 { !on_v1(controller) } else { lists(controllers, controller) };
        let [memory, pids, cpu] = ["memory", "pids", "cpu"].map(has);
        if !memory && !pids && !cpu {
            return None;
        }
        // The last mount is the one on top.
        let folder = mounts.lines().rev().find_map(|mount| locate(mount, controllers, Path::new(path)))?;
        Some(Hierarchy { version, folder, memory, pids, cpu })
    };
    let mut found: Vec<_> = lines.clone().filter_map(hierarchy).collect();
    found.sort_by_key(|hierarchy| !hierarchy.memory);
    found
}

/// Where `cgroup` is, if this line of `mountinfo` shows it. A container's mount may show only part of a hierarchy.
fn locate(mount: &str, controllers: &str, cgroup: &Path) -> Option<PathBuf> {
    let (place, filesystem) = mount.split_once(" - ")?;
    let mut place = place.split(' ').skip(3);
    let mut filesystem = filesystem.split(' ');
    let root = unescape(place.next()?);
    let mount_point = unescape(place.next()?);
    let matches = match (filesystem.next()?, filesystem.nth(1)?) {
        ("cgroup2", _) => controllers.is_empty(),
        ("cgroup", options) => controllers.split(',').all(|controller| lists(options, controller)),
        _ => false,
    };
    // A process outside its cgroup namespace sees a path that climbs out of the mount.
    let below = cgroup.strip_prefix(root).ok().filter(|below| matches && !below.starts_with(".."))?;
    Some(Path::new(&mount_point).components().chain(below.components()).collect())
}

fn lists(list: &str, item: &str) -> bool {
    list.split(',').any(|each| each == item)
}

fn unescape(field: &str) -> String {
    field.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hierarchy(version: Version, folder: &str, memory: bool, pids: bool) -> Hierarchy {
        Hierarchy { version, folder: folder.into(), memory, pids, cpu: pids }
    }

    #[test]
    fn a_unified_host_has_one_hierarchy() {
        let mounts = "35 24 0:30 / /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate\n";
        let expected = hierarchy(Version::V2, "/sys/fs/cgroup/user.slice/a:b.scope", true, true);
        assert_eq!(parse("0::/user.slice/a:b.scope\n", mounts), [expected]);
        assert_eq!(parse("0::/../elsewhere\n", mounts), []);
    }

    #[test]
    fn a_hybrid_container_sees_its_own_part_of_each_v1_hierarchy() {
        let mounts = "40 36 0:36 /docker/a /cg/memory rw - cgroup cgroup rw,memory\n\
                      41 36 0:37 / /cg/my\\040pids rw - cgroup cgroup rw,cpu,pids\n\
                      42 36 0:38 / /cg/unified rw - cgroup2 cgroup2 rw\n";
        let found = parse("8:cpu,pids:/\n4:memory:/docker/a/job\n1:name=systemd:/\n0::/\n", mounts);
        let memory = hierarchy(Version::V1, "/cg/memory/job", true, false);
        assert_eq!(found, [memory, hierarchy(Version::V1, "/cg/my pids", false, true)]);
    }
}
