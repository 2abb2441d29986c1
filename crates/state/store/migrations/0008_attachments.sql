-- Its bytes are in a workspace of its own.
CREATE TABLE attachments (
    id TEXT PRIMARY KEY,
    account TEXT NOT NULL REFERENCES accounts,
    -- NULL while it is being stored or removed.
    record TEXT,
    -- In epoch milliseconds. From then on it is removed, unless an agent uses it.
    expires_at BIGINT NOT NULL
);

CREATE INDEX attachments_by_account ON attachments (account);

CREATE TABLE attachment_uses (
    attachment TEXT NOT NULL REFERENCES attachments,
    agent TEXT NOT NULL REFERENCES agents (id) ON DELETE CASCADE,
    PRIMARY KEY (agent, attachment)
);

CREATE INDEX uses_by_attachment ON attachment_uses (attachment);
