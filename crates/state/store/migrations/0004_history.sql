-- From here on the history only grows. An entry names the one that it follows, so that it can branch.
ALTER TABLE history ADD COLUMN parent BIGINT;
UPDATE history SET parent = place - 1 WHERE place > 0;

-- The transcript row that shows the entry. NULL if none does, and for entries that an earlier release wrote.
ALTER TABLE history ADD COLUMN sequence BIGINT;
