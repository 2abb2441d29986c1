//! Packs a git working tree as the archive that a sandbox unpacks.
