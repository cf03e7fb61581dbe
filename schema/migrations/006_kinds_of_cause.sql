-- What `cause` and `uncached` say in words, in a form that builds can be grouped by.
ALTER TABLE builds ADD COLUMN cause_kind INTEGER NOT NULL DEFAULT 0;  -- a MissCause plus one, or zero
ALTER TABLE builds ADD COLUMN reason INTEGER NOT NULL DEFAULT 0;      -- a Reason
