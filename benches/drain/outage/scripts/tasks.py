"""A Celery app with one task that takes a while. Run as a program, it keeps two thirds of a worker busy."""

import itertools
import os
import time
from pathlib import Path

from celery import Celery, signals

DIARY = Path("/diary")
QUEUE = os.environ["QUEUE"]
TASK_SECONDS = float(os.environ["TASK_SECONDS"])

app = Celery("tasks", broker=os.environ["BROKER"])
app.conf.task_default_queue = QUEUE


def note(what: str, number: int) -> None:
    with (DIARY / f"{QUEUE}.{what}").open("a") as diary:
        print(number, file=diary)


def work(number: int) -> None:
    note("begun", number)
    time.sleep(TASK_SECONDS)
    note("done", number)


def become_ready(**_: object) -> None:
    Path("/tmp/ready").touch()


def send() -> None:
    while not (DIARY / "begin").exists():
        time.sleep(0.2)
    for number in itertools.takewhile(lambda _: not (DIARY / "end").exists(), itertools.count()):
        task.delay(number)
        note("sent", number)
        time.sleep(TASK_SECONDS * 0.75)
    time.sleep(3600)


task = app.task(name="work")(work)
signals.worker_ready.connect(become_ready)

if __name__ == "__main__":
    send()
