//! A push from a sandbox passes only unchanged, and only if a second reading finds no ref but the agent's own.

#![no_main]

use towline_github::passed_push;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let pieces = bytes.chunks(1 + bytes.len() % 61).map(|piece| piece.to_vec().into()).collect();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let Some(passed) = runtime.block_on(passed_push(pieces, "own")) else { return };
    assert!(bytes.starts_with(&passed));
    let mut rest = &passed[..];
    while let length @ 1.. = usize::from_str_radix(str::from_utf8(&rest[..4]).unwrap(), 16).unwrap() {
        let line = &rest[4..length];
        let command = line.strip_suffix(b"\n").unwrap_or(line).split(|byte| *byte == 0).next().unwrap();
        let name = command.splitn(3, |byte| *byte == b' ').nth(2);
        assert!(name.map_or(command.starts_with(b"shallow "), |name| name == b"refs/heads/own"));
        rest = &rest[length..];
    }
});
