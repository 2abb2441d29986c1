//! Which limit a command ran into, and how that is reported to its caller.

use towline_link::protocol::End;

const KILLED_EXIT_CODE: i32 = 128 + libc::SIGKILL;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Breach {
    /// One of its processes was killed at the sandbox's memory limit.
    Memory,
    /// The kernel killed a process of the sandbox at that limit while it ran. It does not say which.
    MemoryInSandbox,
    /// Likewise, but the sandbox was within its limit.
    HostMemory,
    Disk,
    /// The host's free space is down to the reserve. The sandbox is within its limit.
    HostDisk,
}

impl Breach {
    /// The end to report for a command that ended with `end`, and a line to add to its output.
    pub fn explain(self, end: End) -> (End, Option<&'static str>) {
        match self {
            Self::Memory => (End::OutOfMemory, None),
            Self::Disk => (End::OutOfDisk, None),
            Self::HostDisk => (End::Killed, Some(self.cause())),
            Self::MemoryInSandbox if is_kill(end) => (End::OutOfMemory, None),
            // A build tool outlives its compiler, and then its own status counts.
            Self::MemoryInSandbox | Self::HostMemory => (end, Some(self.cause())),
        }
    }

    /// Whether the breach is what ended a program. A shell outlives a child that was killed for memory.
    pub fn is_cause_of(self, end: End) -> bool {
        matches!(self, Self::Disk | Self::HostDisk) || is_kill(end)
    }

    pub fn cause(self) -> &'static str {
        match self {
            Self::Memory | Self::MemoryInSandbox => "a process was killed for passing the sandbox's memory limit",
            Self::HostMemory => {
                "a process was killed because the host ran out of memory; the sandbox was within its limit"
            }
            Self::Disk => "the program passed the sandbox's disk limit: delete some files",
            Self::HostDisk => {
                "writing was stopped because the host's disk is nearly full; the sandbox is within its limit, and its \
                 files are kept. Free some space on the host"
            }
        }
    }
}

fn is_kill(end: End) -> bool {
    matches!(end, End::Exited(KILLED_EXIT_CODE) | End::Signalled(libc::SIGKILL))
}
