-- From here on, accounts.github_token is encrypted. The server, which has the key, encrypts those that it finds.

-- Has a row until the file has been rewritten without the remains of plain tokens.
CREATE TABLE pending_scrub (one BIGINT PRIMARY KEY);
INSERT INTO pending_scrub SELECT one FROM deployment;

-- The keys that replicas share, encrypted under the owner's token. Empty on SQLite.
CREATE TABLE keyrings (
    -- Tells which token, without giving it away.
    wrapper TEXT PRIMARY KEY,
    wrapped TEXT NOT NULL,
    -- The fingerprints of the keys inside, with spaces between them.
    key_ids TEXT NOT NULL
);

-- The commits that an agent's pushes have left at the tip of its branch.
CREATE TABLE pushes (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    agent TEXT NOT NULL REFERENCES agents (id) ON DELETE CASCADE,
    tip TEXT NOT NULL,
    -- The newest commit in the tip's history that someone else pushed.
    protected TEXT
);

CREATE INDEX pushes_by_agent ON pushes (agent, number);

-- Agents that may have pushed before pushes were recorded.
CREATE TABLE unrecorded_pushers (agent TEXT PRIMARY KEY REFERENCES agents (id) ON DELETE CASCADE);
INSERT INTO unrecorded_pushers SELECT id FROM agents;

-- The console's sessions, and the sign-in links that have not been used yet.
CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    account TEXT NOT NULL REFERENCES accounts,
    is_link BIGINT NOT NULL,
    sealed TEXT NOT NULL,
    expires_at BIGINT NOT NULL
);

CREATE INDEX sessions_by_account ON sessions (account, is_link, expires_at);
