//! Against the GitHub stand-in, with real git as the gateway's client.

mod app;
mod gateway;
mod guard;
mod pulls;
mod rig;
