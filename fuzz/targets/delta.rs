//! An entry of a git pack, which comes deflated and so is out of the reach of `work`: a delta stays within its limit.

#![no_main]

use towline_packfile::{apply_delta, entry_header, offset};

const BYTES_MAX: usize = 1 << 17;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    entry_header(&mut { bytes });
    offset(&mut { bytes });
    let Some((base_bytes, delta)) = bytes.split_first() else { return };
    let base: Vec<_> = (0..*base_bytes).collect();
    assert!(apply_delta(&base, delta, BYTES_MAX).is_none_or(|result| result.len() <= BYTES_MAX));
});
