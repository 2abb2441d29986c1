-- A JSON array of the paths that were brought from the user's disk. They are no part of an upload, or of the work.
ALTER TABLE workspaces ADD COLUMN brought TEXT;

-- The result of a `prepare` command, or an agent's claim to be the one that runs it.
CREATE TABLE prepared (
    account TEXT NOT NULL REFERENCES accounts,
    -- Of all that the result depends on.
    digest TEXT NOT NULL,
    agent TEXT NOT NULL,
    -- Its one version has the result. No agent has this workspace.
    workspace TEXT NOT NULL,
    -- The size of its files. NULL until it is finished.
    bytes BIGINT,
    PRIMARY KEY (account, digest)
);
