//! The host's system folders, and the parts of its `/etc` that programs in them cannot do without.

use std::fs;
use std::path::Path;

use super::credentials;
use super::view::View;

const FOLDERS: [&str; 8] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store"];
/// Runtimes count processors here.
const PROCESSORS: &str = "/sys/devices/system/cpu";

const ETC: &[&str] = &[
    "alternatives",
    "ld.so.cache",
    "ld.so.conf",
    "ld.so.conf.d",
    "ssl/certs",
    // On NixOS the certificates are links through this.
    "static/ssl/certs",
    "ssl/cert.pem",
    "ssl/openssl.cnf",
    "ca-certificates/extracted",
    "pki/ca-trust",
    "pki/java",
    "pki/tls/cert.pem",
    "pki/tls/certs",
    "pki/tls/openssl.cnf",
    "crypto-policies",
    "localtime",
    "os-release",
    "debian_version",
    "protocols",
    "services",
    "mime.types",
    "fonts",
    // Not Maven's `settings.xml`, which holds passwords.
    "maven/m2.conf",
    "maven/logging",
    "R",
];
/// These carry a version in their names, and `/usr` links into them.
const ETC_PREFIXES: [&str; 3] = ["java", "python3.", "ld-musl-"];
/// Prefixes that tools are installed in, and whose settings may hold secrets.
const PREFIXES: [&str; 2] = ["/usr", "/usr/local"];
/// Administrators often keep a server's key in one file with its certificate.
const CERTIFICATES: [&str; 2] = ["/etc/ssl/certs", "/etc/pki/tls/certs"];
const PRIVATE_KEYS: [&str; 4] =
    ["/etc/ssl/private", "/etc/pki/tls/private", "/usr/local/ssl/private", "/usr/local/etc/ssl/private"];

/// Whether every sandbox has `path`.
pub(super) fn holds(path: &Path) -> bool {
    FOLDERS.iter().any(|folder| path.starts_with(folder))
}

pub(super) fn show_processors(view: &mut View) {
    view.show(Path::new(PROCESSORS), Path::new(PROCESSORS));
}

pub(super) fn show(view: &mut View) {
    let etc = Path::new("/etc");
    let versioned = fs::read_dir(etc).into_iter().flatten().flatten().filter(|entry| {
        entry.file_name().to_str().is_some_and(|name| ETC_PREFIXES.iter().any(|prefix| name.starts_with(prefix)))
    });
    let versioned: Vec<_> = versioned.map(|entry| entry.path()).collect();
    for folder in versioned.iter().cloned().chain([etc.join("R")]).chain(PREFIXES.map(Into::into)) {
        credentials::hide(view, &folder);
    }
    CERTIFICATES.iter().for_each(|folder| credentials::hide_private_keys(view, Path::new(folder)));
    let in_etc = ETC.iter().map(|name| etc.join(name)).chain(versioned);
    for path in FOLDERS.into_iter().map(Into::into).chain(in_etc) {
        match fs::canonicalize(&path) {
            // A link is cheaper than a mount, and programs read the time zone's name from it.
            Ok(canonical) if canonical != path && canonical.starts_with("/usr") => view.link(&path, canonical),
            Ok(_) => view.show(&path, &path),
            Err(_) => {}
        }
    }
    PRIVATE_KEYS.iter().for_each(|path| view.hide(Path::new(path)));
}
