-- One row for each run of a compiler.
CREATE TABLE builds (
  id           INTEGER PRIMARY KEY,
  finished     INTEGER NOT NULL,  -- milliseconds since 1970
  uid          INTEGER NOT NULL,
  key          TEXT NOT NULL,
  signature    TEXT NOT NULL,
  compiler     TEXT NOT NULL,
  cause        TEXT NOT NULL,     -- why no entry served
  result       TEXT NOT NULL,
  milliseconds INTEGER NOT NULL,
  peak_memory  INTEGER NOT NULL
) STRICT;

CREATE TABLE counters (
  uid   INTEGER NOT NULL,
  name  TEXT NOT NULL,
  value INTEGER NOT NULL,
  PRIMARY KEY (uid, name)
) STRICT, WITHOUT ROWID;
