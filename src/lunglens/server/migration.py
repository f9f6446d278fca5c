"""Bringing a store of schema version 1 up to date."""

import sqlite3

FROM_VERSION_1 = (
    "ALTER TABLE studies RENAME COLUMN pile TO triage",
    "ALTER TABLE studies RENAME COLUMN worry TO priority",
    "DROP INDEX studies_by_worry",
    "CREATE INDEX studies_by_priority ON studies (priority DESC, screened_at DESC)",
    # No upload from before the upgrade can be cancelled: what it added is not known.
    "ALTER TABLE jobs ADD COLUMN uploads INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE studies ADD COLUMN cancellable INTEGER NOT NULL DEFAULT 0",
)


def migrate(connection: sqlite3.Connection) -> None:
    """Turn version 1 into version 2, within the caller's transaction."""
    for statement in FROM_VERSION_1:
        connection.execute(statement)
