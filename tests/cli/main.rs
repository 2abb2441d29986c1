//! The real binary, as a user runs it: each test has its own repository, server, sandboxes and scripted model.

mod accounts;
mod apply;
mod attempts;
mod checkpoints;
mod database;
mod erase;
mod files;
mod images;
mod inside;
mod mcp;
mod messages;
mod pty;
mod pull_request;
mod run;
mod shells;
mod surroundings;
mod terminal;
mod world;
