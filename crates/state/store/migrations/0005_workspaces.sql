-- A workspace is a log of versions. The marks name versions that are never thinned.
CREATE TABLE workspaces (
    id TEXT PRIMARY KEY,
    -- NULL once it is removed. The row stays for a while, so that a late writer cannot bring the workspace back.
    account TEXT REFERENCES accounts,
    removed_at BIGINT,
    latest BIGINT NOT NULL DEFAULT 0,
    -- How often versions have been merged.
    thinnings BIGINT NOT NULL DEFAULT 0,
    unpacked BIGINT,
    base BIGINT,
    restoring BIGINT,
    is_current BIGINT NOT NULL DEFAULT 0,
    last_loss BIGINT,
    is_behind BIGINT NOT NULL DEFAULT 0,
    applied TEXT,
    recovered_at BIGINT,
    recovered_found BIGINT
);

CREATE INDEX removed_workspaces ON workspaces (removed_at) WHERE removed_at IS NOT NULL;

CREATE TABLE versions (
    workspace TEXT NOT NULL REFERENCES workspaces,
    number BIGINT NOT NULL,
    changed_files BIGINT NOT NULL,
    left_out_bytes BIGINT NOT NULL,
    manifest BYTEA NOT NULL,
    PRIMARY KEY (workspace, number)
);

-- The folder, on the disk or in a bucket, that has this store's pack files and no other's.
CREATE TABLE pack_folder (
    one BIGINT PRIMARY KEY,
    name TEXT NOT NULL
);

CREATE TABLE packs (
    id TEXT PRIMARY KEY,
    account TEXT NOT NULL REFERENCES accounts,
    -- Names the pack's bytes. Repacking gives it a new body.
    body TEXT NOT NULL,
    -- Where the body is: `inline`, `folder` or `bucket`.
    place TEXT NOT NULL,
    bytes BIGINT NOT NULL,
    -- The version that added it.
    workspace TEXT,
    version BIGINT,
    -- When to look whether it is still used, in Unix seconds. NULL while no use has ended.
    check_at BIGINT
);

CREATE INDEX packs_by_account ON packs (account);
CREATE INDEX packs_by_workspace ON packs (workspace, version);
CREATE INDEX packs_to_check ON packs (check_at) WHERE check_at IS NOT NULL;

-- Apart from `packs`, whose rows are listed and updated.
CREATE TABLE pack_contents (
    pack TEXT PRIMARY KEY REFERENCES packs ON DELETE CASCADE,
    toc BYTEA NOT NULL,
    -- NULL unless the body is inline.
    data BYTEA
);

-- Bodies in a folder or bucket that no pack has: they are being written, or their packs are gone. A server deletes a
-- body only if it is named here, so that a store which is older than the files leaves the newer ones alone.
CREATE TABLE loose_bodies (
    body TEXT PRIMARY KEY,
    place TEXT NOT NULL,
    -- In Unix seconds. 0 once no pack can take it.
    delete_at BIGINT NOT NULL
);

CREATE TABLE pack_uses (
    workspace TEXT NOT NULL REFERENCES workspaces,
    version BIGINT NOT NULL,
    pack TEXT NOT NULL REFERENCES packs,
    -- A bitmap of the pack's objects that the version needs.
    slots BYTEA NOT NULL,
    PRIMARY KEY (workspace, version, pack)
);

CREATE INDEX uses_by_pack ON pack_uses (pack);
