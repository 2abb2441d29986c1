//! This program with its own loader and libraries, which runs in an image with any libc or none.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Makes this program the proxy. It is an argument, since an image could set any variable.
pub const FLAG: &str = "--as-proxy";
/// Where a sandbox finds it, read-only.
pub const FOLDER: &str = "/.towline-proxy";
const PROGRAM: &str = "towline";
const LOADER: &str = "towline-sandbox";

/// Each file's name in the bundle, and its path here.
pub fn files() -> Vec<(PathBuf, PathBuf)> {
    unsafe extern "C" fn note(object: *mut libc::dl_phdr_info, _: usize, files: *mut c_void) -> c_int {
        // SAFETY: the loader gives a valid object with a C string for its name, and `files` is the vector below.
        let (name, address, loader_address, files) = unsafe {
            let files = &mut *files.cast::<Vec<(PathBuf, PathBuf)>>();
            (CStr::from_ptr((*object).dlpi_name), (*object).dlpi_addr, libc::getauxval(libc::AT_BASE), files)
        };
        // The program itself and the kernel's vDSO have no path.
        let path = Path::new(OsStr::from_bytes(name.to_bytes()));
        if let Some(name) = path.file_name().filter(|_| path.is_absolute()) {
            files.push((if address == loader_address { LOADER.into() } else { name.into() }, path.into()));
        }
        0
    }
    let mut files = vec![(PathBuf::from(PROGRAM), PathBuf::from("/proc/self/exe"))];
    // SAFETY: `note` keeps to the callback's contract, and `files` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut files).cast()) };
    files
}

/// Runs the bundle as the proxy.
pub fn command(arguments: &[&str]) -> Vec<String> {
    let loader = format!("{FOLDER}/{LOADER}");
    let program = format!("{FOLDER}/{PROGRAM}");
    let loading: &[&str] = if cfg!(target_feature = "crt-static") { &[] } else { &[&loader, "--library-path", FOLDER] };
    [loading, &[&program, FLAG], arguments].concat().into_iter().map(str::to_owned).collect()
}
