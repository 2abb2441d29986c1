//! The real binary, as a user runs it: each test has its own repository, server, sandboxes and scripted model.

mod accounts;
mod against_git;
mod apply;
mod attempts;
mod checkpoints;
mod clones;
mod database;
mod erase;
mod fetch;
mod files;
mod going_in;
mod images;
mod inside;
mod mcp;
mod messages;
mod pty;
mod pull_request;
mod run;
mod shells;
mod surroundings;
mod sync;
mod terminal;
mod world;
