//! Durable agents: the inbox, turns, the transcript and recovery.
