-- What each request came to under each of a user's tags.
CREATE TABLE tag_uses (
  id        INTEGER PRIMARY KEY,
  uid       INTEGER NOT NULL,
  tag       TEXT NOT NULL,
  key       TEXT NOT NULL,
  trace     TEXT NOT NULL,  -- with the key, it names an entry; all zeros if there was none
  signature TEXT NOT NULL,
  compiler  TEXT NOT NULL,
  hits      INTEGER NOT NULL,
  joined    INTEGER NOT NULL,
  compiles  INTEGER NOT NULL,
  uncached  INTEGER NOT NULL,
  failures  INTEGER NOT NULL,
  build_ms  INTEGER NOT NULL,
  saved_ms  INTEGER NOT NULL,
  detail    TEXT NOT NULL,
  UNIQUE (uid, tag, key, trace)
) STRICT;

CREATE INDEX tag_uses_by_age ON tag_uses (uid, id);
