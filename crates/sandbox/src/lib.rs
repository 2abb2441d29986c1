//! Starts, limits and removes containers.
