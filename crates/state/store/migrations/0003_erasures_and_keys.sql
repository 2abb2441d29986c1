-- Agents that were erased, and whose files may still exist. A server deletes an agent's files only if it is named
-- here, so that a store which is older than the files costs none of them.
CREATE TABLE erasures (
    agent TEXT PRIMARY KEY,
    place TEXT NOT NULL
);

-- The model keys that an agent took from a shell, encrypted. `address` is a digest of where the key may be sent.
CREATE TABLE model_keys (
    agent TEXT NOT NULL REFERENCES agents (id) ON DELETE CASCADE,
    address BYTEA NOT NULL,
    sealed TEXT NOT NULL,
    PRIMARY KEY (agent, address)
);

CREATE INDEX model_keys_by_address ON model_keys (address);
