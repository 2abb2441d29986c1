//! Logs in to PostgreSQL.
