//! Stand-ins and fixtures for Towline's tests.

mod browser;
mod chatgpt;
mod engine;
mod github;
mod mcp;
mod model;
mod postgres;
mod registry;
mod rootfs;
mod s3;
mod server;
mod watch;

pub use browser::Browser;
pub use chatgpt::ChatGpt;
pub use engine::Engine;
pub use github::{GitFault, GitHub};
pub use mcp::{mcp_program, real_mcp_server, small_mcp_server};
pub use model::{Gate, Heard, Reply, ScriptedModel};
pub use postgres::Postgres;
pub use registry::Registry;
pub use rootfs::{Tar, debian_rootfs, gzip, sha256, shell_rootfs, zstd};
pub use s3::S3;
pub use server::Server;
pub use watch::{Sleeper, until};
