//! A repository's tar is refused as such, or becomes a version whose paths all stay in the workspace.

#![no_main]

#[path = "shared/log.rs"]
mod log;

use towline_versions::Error;

use self::log::Log;

/// Or else hardly any change to a header would get past its checksum.
fn with_checksums(bytes: &[u8]) -> Vec<u8> {
    let mut archive = bytes.to_vec();
    for header in archive.chunks_exact_mut(512).filter(|block| block[257..].starts_with(b"ustar")) {
        header[148..156].fill(b' ');
        let sum: u32 = header.iter().map(|byte| u32::from(*byte)).sum();
        header[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
    }
    archive
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    Log::with(async |Log { versions, account, workspace, .. }| {
        let upload = match versions.receive(*account, workspace, 1, None, 1 << 20, &with_checksums(bytes)[..]).await {
            Ok(upload) => upload,
            Err(error) => return assert!(matches!(error, Error::BadArchive(_) | Error::TooLarge(_)), "{error}"),
        };
        let version = upload.append(0).await.unwrap();
        if version > 0 {
            for path in versions.listing(*account, workspace, version, |_| true).await.unwrap().into_keys() {
                assert!(path.split(|byte| *byte == b'/').all(|name| !matches!(name, b"" | b"." | b"..")), "{path:?}");
                assert!(!path.contains(&0));
            }
        }
    })
});
