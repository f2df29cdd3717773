"""Commits a row ten times a second through the Service, and in the end counts those that are missing."""

import itertools
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import psycopg2

DIARY = Path("/diary")


def execute(statement: str) -> list[tuple[int]] | None:
    """Returns None if it fails."""
    with (
        suppress(psycopg2.Error),
        closing(psycopg2.connect(host=sys.argv[1], user="postgres", connect_timeout=2, tcp_user_timeout=2000)) as link,
    ):
        link.autocommit = True
        cursor = link.cursor()
        cursor.execute(statement)
        return list(cursor) if cursor.description else []
    return None


def main() -> None:
    while not execute("select 1 from pg_stat_replication where state = 'streaming'"):
        time.sleep(0.5)
    execute("create table numbers (number int)")
    committed = set()
    with (DIARY / "commits").open("a", buffering=1) as commits:
        for number in itertools.takewhile(lambda _: not (DIARY / "end").exists(), itertools.count()):
            if execute(f"insert into numbers values ({number})") is not None:
                committed.add((number,))
                print(time.time(), file=commits)
            time.sleep(0.1)
    # With no handler, the replica takes over only when the leader's lease has run out.
    while (rows := execute("select number from numbers")) is None:
        time.sleep(0.5)
    (DIARY / "lost").write_text(str(len(committed - set(rows))))
    time.sleep(3600)


main()
