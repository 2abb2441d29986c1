//! The harnesses that run an agent's loop, and their tools.
