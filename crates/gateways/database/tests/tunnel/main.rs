//! Connections through a [`Database`](towline_database::Database), to a scripted peer and to a real PostgreSQL.

mod real;
mod scripted;
