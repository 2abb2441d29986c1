//! What the kernel says of processes. The benchmark has a PID namespace of its own, so `/proc` shows no others.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result};

/// Growth that counts as flat while 512 MiB pass.
pub const FLAT_BYTES_MAX: u64 = 32 << 20;

pub fn all() -> BTreeSet<u32> {
    let entries = fs::read_dir("/proc").expect("/proc is mounted").flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// A field of a file in `/proc/PID`, in bytes.
pub fn bytes(pid: u32, file: &str, field: &str) -> Result<u64> {
    let path = format!("/proc/{pid}/{file}");
    let text = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    let value = value.with_context(|| format!("{path} has no {field}"))?.trim();
    Ok(match value.strip_suffix(" kB") {
        Some(kibibytes) => kibibytes.parse::<u64>()? << 10,
        None => value.parse()?,
    })
}

pub fn total(pids: &[u32], file: &str, field: &str) -> Result<u64> {
    pids.iter().map(|pid| bytes(*pid, file, field)).sum()
}

/// Watches how far the resident memory of some processes rises, at its peak.
pub struct Growth {
    pids: Vec<u32>,
    resident: u64,
}

impl Growth {
    pub fn from_now(pids: Vec<u32>) -> Result<Self> {
        for pid in &pids {
            // Resets the peak to the present.
            fs::write(format!("/proc/{pid}/clear_refs"), "5")?;
        }
        Ok(Self { resident: total(&pids, "status", "VmRSS")?, pids })
    }

    pub fn bytes(&self) -> Result<u64> {
        Ok(total(&self.pids, "status", "VmHWM")?.saturating_sub(self.resident))
    }
}
