//! The gateway between clients and servers that are all on loopback.

mod limits;
mod plain;
mod rig;
mod rules;
mod tunnel;
