-- Text that users or models wrote is stored inside JSON or as bytes, so that a NUL in it is kept.
-- Flags are 0 or 1, which SQLite and PostgreSQL read alike.

CREATE TABLE deployment (
    one BIGINT PRIMARY KEY,
    id TEXT NOT NULL
);

-- Empty on SQLite.
CREATE TABLE replicas (
    id TEXT PRIMARY KEY,
    folder TEXT NOT NULL,
    place TEXT NOT NULL,
    url TEXT NOT NULL,
    secret TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);

CREATE TABLE accounts (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    -- NULL for the owner, whose token is a setting, and for a revoked account.
    token_hash BYTEA UNIQUE,
    grants TEXT NOT NULL,
    github_token TEXT
);

INSERT INTO accounts (id, name, grants) VALUES ('00000000-0000-0000-0000-000000000000', 'owner', '{}');

CREATE TABLE daily_tokens (
    account TEXT PRIMARY KEY REFERENCES accounts,
    day BIGINT NOT NULL,
    tokens BIGINT NOT NULL
);

CREATE TABLE agents (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    account TEXT NOT NULL REFERENCES accounts,
    idempotency_key BYTEA,
    label TEXT NOT NULL,
    standing TEXT NOT NULL,
    active BIGINT NOT NULL,
    sequence BIGINT NOT NULL,
    revision BIGINT NOT NULL,
    owner TEXT REFERENCES replicas,
    place TEXT NOT NULL,
    fence BIGINT NOT NULL,
    UNIQUE (account, idempotency_key)
);

CREATE INDEX agents_by_account ON agents (account, number);
CREATE INDEX agents_by_owner ON agents (owner) WHERE owner IS NOT NULL;
CREATE INDEX orphans ON agents (place) WHERE active = 1 AND owner IS NULL;

-- Apart from `agents`, whose rows every commit rewrites.
CREATE TABLE charters (
    agent TEXT PRIMARY KEY REFERENCES agents (id) ON DELETE CASCADE,
    charter TEXT NOT NULL
);

CREATE TABLE transcript_rows (
    agent TEXT NOT NULL REFERENCES agents (id) ON DELETE CASCADE,
    sequence BIGINT NOT NULL,
    revision BIGINT NOT NULL,
    id TEXT NOT NULL,
    -- The row without its parts.
    head TEXT NOT NULL,
    waiting BIGINT NOT NULL,
    steer BIGINT NOT NULL,
    by_channel BIGINT NOT NULL,
    client_key BYTEA,
    PRIMARY KEY (agent, sequence)
);

CREATE UNIQUE INDEX rows_by_revision ON transcript_rows (agent, revision);
CREATE UNIQUE INDEX rows_by_id ON transcript_rows (agent, id);
CREATE UNIQUE INDEX rows_by_key ON transcript_rows (agent, client_key) WHERE client_key IS NOT NULL;
CREATE INDEX rows_waiting ON transcript_rows (agent, sequence) WHERE waiting = 1;

-- Apart from their rows, so that a step writes only its own parts.
CREATE TABLE transcript_parts (
    agent TEXT NOT NULL REFERENCES agents (id) ON DELETE CASCADE,
    sequence BIGINT NOT NULL,
    place BIGINT NOT NULL,
    part TEXT NOT NULL,
    PRIMARY KEY (agent, sequence, place)
);

-- The conversation as the model sees it.
CREATE TABLE history (
    agent TEXT NOT NULL REFERENCES agents (id) ON DELETE CASCADE,
    place BIGINT NOT NULL,
    entry TEXT NOT NULL,
    PRIMARY KEY (agent, place)
);
