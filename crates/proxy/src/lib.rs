//! PID 1 of a sandbox, and the handle that the server holds on it.
