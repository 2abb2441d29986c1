//! A Rust client for Towline's channel protocol and HTTP API.
