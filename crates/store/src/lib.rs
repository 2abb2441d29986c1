//! The transactions and migrations behind hosted agents.
