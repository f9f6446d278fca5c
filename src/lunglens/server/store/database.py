"""The store's SQLite database: its schema, its version and its transactions."""

import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lunglens.errors import UsageError
from lunglens.server.store.migration import migrate

SCHEMA_VERSION = 2
DATABASE_FILE = "lunglens.sqlite"

SCHEMA = f"""
BEGIN;
CREATE TABLE secrets (patient_key BLOB NOT NULL);  -- keys the patient pseudonyms in exports
INSERT INTO secrets VALUES (randomblob(32));

CREATE TABLE jobs (  -- one upload, one received image or one received CT series
    id TEXT PRIMARY KEY,
    channel TEXT NOT NULL,  -- http or dicom
    folder TEXT,  -- under images/; NULL once its images have been removed
    kind TEXT,  -- what the sender said that the images are
    names TEXT NOT NULL,  -- JSON: the files and folders in it, in the order sent
    lane TEXT NOT NULL,
    state TEXT NOT NULL,  -- waiting, running or done
    revision INTEGER NOT NULL DEFAULT 1,  -- goes up when the job has to be screened again
    attempts INTEGER NOT NULL DEFAULT 0,  -- starts in a row that it may have cut short itself
    total INTEGER,  -- studies found in it
    left_out TEXT NOT NULL DEFAULT '[]',
    received_at REAL NOT NULL,
    due_at REAL NOT NULL,
    uploads INTEGER NOT NULL DEFAULT 0,  -- identical ones that share it and are not cancelled
    stack TEXT,  -- Instance.stack, if it is a received CT series
    missing TEXT NOT NULL DEFAULT '[]'  -- JSON: sentences on what its transfers left out
);
CREATE INDEX jobs_in_line ON jobs (state, lane, due_at);
CREATE INDEX jobs_by_age ON jobs (received_at) WHERE folder IS NOT NULL;
CREATE INDEX jobs_by_stack ON jobs (stack) WHERE stack IS NOT NULL;

CREATE TABLE instances (  -- DICOM objects that have been acknowledged
    job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    name TEXT NOT NULL,
    sha256 TEXT NOT NULL,
    series TEXT NOT NULL DEFAULT '',  -- these three as in Instance
    uid TEXT NOT NULL DEFAULT '',
    position TEXT NOT NULL DEFAULT '',
    PRIMARY KEY (job, name)
);
CREATE INDEX instances_by_series ON instances (series, job);
CREATE INDEX instances_by_uid ON instances (uid);

CREATE TABLE studies (
    id TEXT PRIMARY KEY,
    job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    key TEXT NOT NULL,  -- tells it from the job's other studies, in every revision
    revision INTEGER NOT NULL,
    position INTEGER NOT NULL,
    kind TEXT,
    triage TEXT NOT NULL,
    priority REAL NOT NULL,
    screened_at REAL NOT NULL,
    reading TEXT,  -- the label that a person gave
    read_at REAL,
    words TEXT NOT NULL,  -- what a search looks in
    entry TEXT NOT NULL,  -- JSON: its row in the worklist
    result TEXT NOT NULL,  -- JSON
    files TEXT NOT NULL,  -- JSON: paths within the job's folder
    cancellable INTEGER NOT NULL DEFAULT 0,  -- the job's latest upload added it
    part_reading TEXT,  -- the reading of an earlier part of it, which it replaced
    UNIQUE (job, key)
);
CREATE INDEX studies_by_priority ON studies (priority DESC, screened_at DESC);

CREATE TABLE evidence (
    study TEXT PRIMARY KEY REFERENCES studies ON DELETE CASCADE,
    content BLOB NOT NULL
);

CREATE TABLE deliveries (  -- results on their way to the PACS
    study TEXT PRIMARY KEY REFERENCES studies ON DELETE CASCADE,
    state TEXT NOT NULL,  -- waiting, sent or failed
    attempts INTEGER NOT NULL DEFAULT 0,
    due_at REAL NOT NULL,
    problem TEXT
);
CREATE INDEX deliveries_in_line ON deliveries (state, due_at);

CREATE TABLE reports (  -- those that the PACS holds of a CT series, which a later one must name
    job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    screened_at REAL NOT NULL,
    files TEXT NOT NULL,  -- these two as its study had them
    uids TEXT NOT NULL,  -- JSON: of its study, its series and itself
    confirmed INTEGER NOT NULL,  -- 0 if the PACS's answer never came
    PRIMARY KEY (job, screened_at, uids)
);
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""


class Database:
    """One connection that all threads share, and that keeps other processes out."""

    def __init__(self, store: Path) -> None:
        self.lock = threading.RLock()
        # Lets the web app ask cheaply whether anything is new, also across a restart.
        self.changes = time.time_ns() // 1000
        try:
            store.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._connection = sqlite3.connect(
                store / DATABASE_FILE, timeout=2, isolation_level=None, check_same_thread=False
            )
        except (OSError, sqlite3.Error) as error:
            raise UsageError(f"{store}: cannot keep a store here: {error}") from error
        self._connection.row_factory = sqlite3.Row
        try:
            self._prepare(store)
        except BaseException as error:
            self._connection.close()
            if not isinstance(error, sqlite3.Error):
                raise
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise UsageError(f"{store}: another LungLens server uses this store.") from error
            raise UsageError(f"{store / DATABASE_FILE} cannot be opened: {error}") from error

    def _prepare(self, store: Path) -> None:
        self._connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        version = self.value("PRAGMA user_version")
        if version > SCHEMA_VERSION:
            raise UsageError(
                f"{store}: schema version {version} is newer than this LungLens reads "
                f"({SCHEMA_VERSION}). Upgrade LungLens."
            )
        # The server clears away images that its database does not know.
        if version == 0 and any((store / "images").glob("*")):
            raise UsageError(f"{store} holds images/ but no LungLens database. Use another folder.")
        self._connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;"
            "PRAGMA fullfsync = ON; BEGIN EXCLUSIVE; COMMIT;" + ("" if version else SCHEMA)
        )
        if 0 < version < SCHEMA_VERSION:
            with self.transaction() as connection:
                migrate(connection, store)
                connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")

    @contextmanager
    def transaction(self, *, durable: bool = True) -> Iterator[sqlite3.Connection]:
        """Commit all of the block or none. Any commit outlasts a killed process; a durable one
        also outlasts a power cut, which work that can be done again does not need."""
        with self.lock:
            connection = self._connection
            connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            before = connection.total_changes
            with connection:
                connection.execute("BEGIN")
                yield connection
            self.changes += connection.total_changes != before

    def rows(
        self, query: str, parameters: Sequence[object] | Mapping[str, object] = ()
    ) -> list[sqlite3.Row]:
        with self.lock:
            return self._connection.execute(query, parameters).fetchall()

    def value(self, query: str, parameters: Sequence[object] = ()) -> Any:
        """Return the first column of the first row, or None."""
        rows = self.rows(query, parameters)
        return rows[0][0] if rows else None

    def forget_deleted(self) -> None:
        """Empty the write-ahead log, which still holds copies of deleted rows."""
        self.rows("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        with self.lock:
            self._connection.close()
