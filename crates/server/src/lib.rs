//! Serves the channel protocol and the HTTP API.
