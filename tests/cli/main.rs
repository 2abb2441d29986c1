//! The real binary, as a user runs it: each test has its own repository, server, sandboxes and scripted model.

mod accounts;
mod database;
mod files;
mod messages;
mod pty;
mod run;
mod terminal;
mod world;
