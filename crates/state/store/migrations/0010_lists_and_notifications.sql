-- What lists are filtered by, copied out of an agent's JSON. `status` is NULL until the server has filled these in.
ALTER TABLE agents ADD COLUMN status TEXT;
ALTER TABLE agents ADD COLUMN repository BYTEA;
ALTER TABLE agents ADD COLUMN attention BIGINT NOT NULL DEFAULT 0;
ALTER TABLE agents ADD COLUMN archived BIGINT NOT NULL DEFAULT 0;

-- The revision up to which `words` has the agent's, and whether there may be more.
ALTER TABLE agents ADD COLUMN indexed_to BIGINT NOT NULL DEFAULT 0;
ALTER TABLE agents ADD COLUMN unindexed BIGINT NOT NULL DEFAULT 1;

-- The narrowest comes last, since SQLite takes the last of several that fit equally well.
CREATE INDEX agents_by_archived ON agents (account, archived, number);
CREATE INDEX agents_by_repository ON agents (account, archived, repository, number);
CREATE INDEX agents_by_status ON agents (account, archived, status, number);
CREATE INDEX agents_by_attention ON agents (account, archived, attention, number);
CREATE INDEX agents_to_index ON agents (account, unindexed, number) WHERE unindexed = 1;

-- The index for searches.
CREATE TABLE words (
    agent BIGINT NOT NULL REFERENCES agents (number) ON DELETE CASCADE,
    word BYTEA NOT NULL,
    -- 1 if it is from a text that can still be changed: the title, or a message that has not been heard.
    editable BIGINT NOT NULL,
    PRIMARY KEY (agent, word, editable)
);

CREATE INDEX agents_by_word ON words (word, agent);

-- Those that are not yet delivered. They outlast their agents, which a script may erase as soon as a turn has ended.
CREATE TABLE notifications (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL,
    destination TEXT NOT NULL,
    body TEXT NOT NULL,
    attempts BIGINT NOT NULL,
    due_at BIGINT NOT NULL
);

CREATE INDEX notifications_by_time ON notifications (destination, due_at, number);

-- Whether the work that `applied` names was pushed, and not applied.
ALTER TABLE workspaces ADD COLUMN is_pushed BIGINT NOT NULL DEFAULT 0;
