-- `record` is JSON. One that has been thinned keeps its row, which links the others and explains a refusal.
CREATE TABLE checkpoints (
    agent TEXT NOT NULL REFERENCES agents (id) ON DELETE CASCADE,
    number BIGINT NOT NULL,
    -- The id of the conversation's last row at that moment, or empty.
    last_row TEXT NOT NULL,
    in_conversation BIGINT NOT NULL,
    thinned BIGINT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (agent, number)
);

CREATE INDEX checkpoints_by_row ON checkpoints (agent, last_row);

-- The transcript as it was when a rewind left it, so that a later rewind can bring it back. `record` is JSON.
CREATE TABLE branches (
    agent TEXT NOT NULL REFERENCES agents (id) ON DELETE CASCADE,
    number BIGINT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (agent, number)
);

ALTER TABLE transcript_rows ADD COLUMN rewound BIGINT NOT NULL DEFAULT 0;
