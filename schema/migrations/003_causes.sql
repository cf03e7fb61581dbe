-- What it takes to say why a build was needed.
ALTER TABLE builds ADD COLUMN trace TEXT NOT NULL DEFAULT '';     -- with the key, it names an entry
ALTER TABLE builds ADD COLUMN uncached TEXT NOT NULL DEFAULT '';  -- why it could not be cached
ALTER TABLE builds ADD COLUMN rival TEXT NOT NULL DEFAULT '';     -- the trace that the cause is about
CREATE INDEX builds_by_key ON builds (key);

-- Each user's latest requests that had a result, to compare a miss with.
CREATE TABLE requests (
  id     INTEGER PRIMARY KEY,
  uid    INTEGER NOT NULL,
  key    TEXT NOT NULL,
  trace  TEXT NOT NULL,
  seen   INTEGER NOT NULL,  -- milliseconds since 1970
  recipe BLOB NOT NULL,     -- a Recipe, less its sources
  UNIQUE (uid, key, trace)
) STRICT;

CREATE INDEX requests_by_age ON requests (uid, id);

-- Entries that are gone, or never fitted.
CREATE TABLE removals (
  id    INTEGER PRIMARY KEY,
  time  INTEGER NOT NULL,
  key   TEXT NOT NULL,
  trace TEXT NOT NULL,
  fate  TEXT NOT NULL
) STRICT;

CREATE INDEX removals_by_key ON removals (key);
