-- A transcript that is opened at its end has its missed messages, however old they are.
ALTER TABLE transcript_rows ADD COLUMN missed BIGINT NOT NULL DEFAULT 0;
UPDATE transcript_rows SET missed = 1 WHERE head LIKE '%"fate":"missed"%';
CREATE INDEX rows_missed ON transcript_rows (agent, sequence) WHERE missed = 1;
