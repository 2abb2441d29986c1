//! Ids, capabilities and resource limits. The calls act on one thread, which is all that there is.

use rustix::io::Errno;
use rustix::process::{DumpableBehavior, Gid, Resource, Rlimit, Uid, getrlimit, set_dumpable_behavior, setrlimit};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use towline_runtime::{During, Error, TASKS_MAX};

use crate::ids::Ids;

/// Enough to own the sandbox's files, processes and ports. None of them weakens its isolation.
const KEPT: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::NET_BIND_SERVICE);
/// Too small for a core file, and the one value at which the kernel does not pipe a dump to a program on the host.
const CORE_BYTES_MAX: u64 = 1;

/// Leaves the server's ids for those of the namespace's root. For an ordinary user they are the same.
pub(super) fn become_root(ids: Ids) -> Result<(), Error> {
    if !matches!(ids, Ids::Single { .. }) {
        thread::set_thread_groups(&[]).during("drop the server's groups")?;
    }
    thread::set_thread_res_gid(Gid::ROOT, Gid::ROOT, Gid::ROOT).during("take the sandbox's group")?;
    thread::set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT).during("take the sandbox's user")
}

pub(super) fn limit_resources() -> Result<(), Error> {
    // Since Linux 5.14 processes are counted for each user namespace apart, so this is the sandbox's own limit.
    cap(Resource::Nproc, TASKS_MAX).during("limit the number of processes")?;
    // A desktop's user is often allowed both, and a command could then take back the priority that it was made to give up.
    cap(Resource::Nice, 0).and_then(|()| cap(Resource::Rtprio, 0)).during("forbid higher priorities")?;
    cap(Resource::Core, CORE_BYTES_MAX).during("turn off core dumps")
}

fn cap(resource: Resource, wanted: u64) -> rustix::io::Result<()> {
    let limit = Some(getrlimit(resource).maximum.map_or(wanted, |maximum| maximum.min(wanted)));
    setrlimit(resource, Rlimit { current: limit, maximum: limit })
}

pub(super) fn drop_capabilities() -> Result<(), Error> {
    // By number, so that capabilities newer than this program go too.
    for capability in (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit)) {
        if !KEPT.contains(capability) {
            match thread::remove_capability_from_bounding_set(capability) {
                Err(Errno::INVAL) => break,
                other => other.during("drop a capability")?,
            }
        }
    }
    let sets = CapabilitySets { effective: KEPT, permitted: KEPT, inheritable: CapabilitySet::empty() };
    thread::set_capabilities(None, sets).during("drop capabilities")?;
    thread::set_no_new_privs(true).during("forbid new privileges")?;
    // Commands run as the proxy's user. This keeps them from its memory and its descriptors, the link among them.
    set_dumpable_behavior(DumpableBehavior::NotDumpable).during("forbid tracing of the proxy")
}
