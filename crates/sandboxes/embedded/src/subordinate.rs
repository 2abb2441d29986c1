//! The further ids that an administrator has set aside for an ordinary user, as subuid(5) describes them.

use std::ffi::CStr;
use std::process::{Command, Stdio};
use std::{fs, io};

use towline_runtime::{During, Error};

/// As many ids as a distribution's files use.
pub(crate) const RANGE_IDS: u32 = 65536;
/// Where distributions keep `newuidmap` and `newgidmap`. A launcher has no `PATH` of its own.
const HELPERS_PATH: &str = "/run/wrappers/bin:/usr/local/bin:/usr/bin:/bin";
/// For the strings of one entry of the user database.
const USER_ENTRY_BYTES_MAX: usize = 16 << 10;

/// The first id of a range in `file` that is the user's, and is long enough.
pub(crate) fn first_id(file: &str, uid: u32) -> Option<u32> {
    find(&fs::read_to_string(file).ok()?, &[uid.to_string(), user_name(uid).unwrap_or_default()])
}

fn find(table: &str, owners: &[String]) -> Option<u32> {
    table.lines().find_map(|line| {
        let [owner, first, count] = line.trim().split(':').collect::<Vec<_>>().try_into().ok()?;
        let is_enough = count.parse::<u32>().ok()? >= RANGE_IDS - 1;
        first.parse().ok().filter(|_| is_enough && owners.iter().any(|name| name == owner))
    })
}

fn user_name(uid: u32) -> Option<String> {
    let mut strings = vec![0; USER_ENTRY_BYTES_MAX];
    let mut found = std::ptr::null_mut();
    let mut entry = std::mem::MaybeUninit::<libc::passwd>::uninit();
    // SAFETY: each pointer is valid for writing, and the length is that of `strings`.
    unsafe { libc::getpwuid_r(uid, entry.as_mut_ptr(), strings.as_mut_ptr(), strings.len(), &raw mut found) };
    // SAFETY: `found` is null or points to `entry`, whose name is then a C string in `strings`.
    Some(unsafe { CStr::from_ptr(found.as_ref()?.pw_name) }.to_str().ok()?.to_owned())
}

/// Gives a process's new user namespace the user's own id as its root, and the subordinate ones from 1 up. Each pair
/// is the own id and the first subordinate one.
pub(crate) fn map(pid: i32, users: (u32, u32), groups: (u32, u32)) -> Result<(), Error> {
    let started = [("newuidmap", users), ("newgidmap", groups)].map(|(helper, (own, first))| {
        let mut command = Command::new(helper);
        command.args([pid as u32, 0, own, 1, 1, first, RANGE_IDS - 1].map(|number| number.to_string()));
        command.env_clear().env("PATH", HELPERS_PATH).stdin(Stdio::null()).stdout(Stdio::null());
        (helper, command.stderr(Stdio::piped()).spawn())
    });
    let ended = started.map(|(helper, child)| {
        let output = child.and_then(|child| child.wait_with_output()).during_at("run", helper)?;
        let complaint = || io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned());
        output.status.success().then_some(()).ok_or_else(complaint).during_at("run", helper)
    });
    ended.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_found_by_name_or_number_if_it_is_long_enough() {
        let table = "# note\nann:100000:10\nann:200000:65536\r\n1001:300000:65536\n";
        assert_eq!(find(table, &["1000".into(), "ann".into()]), Some(200_000));
        assert_eq!(find(table, &["1001".into(), "bob".into()]), Some(300_000));
        assert_eq!(find(table, &["1002".into(), "an".into()]), None);
    }
}
