//! The console: its routes, and through Node its page in Chromium.

mod browser;
mod routes;
mod sessions;

const TOWLINE: &str = env!("CARGO_BIN_EXE_towline");
