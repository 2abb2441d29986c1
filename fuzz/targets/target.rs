//! The host and port that a sandbox asks for have one spelling, which is safe to show.

#![no_main]

use towline_egress::spelled_target;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some(spelled) = spelled_target(text) else { return };
    assert!(spelled.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:[]".contains(&byte)), "{spelled}");
    assert_eq!(spelled_target(&spelled), Some(spelled));
});
