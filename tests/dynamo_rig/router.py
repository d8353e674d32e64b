"""Starts Dynamo's router in a process of its own, and asks where it would send a prompt."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.dynamo_rig import PYTHON

MODEL = "model"
PICKS = 40  # Dynamo breaks a tie at random, so one of two equal workers gets them all once in 2^39 times.


class Router:
    def __init__(self, process, log_path):
        self._process, self._log_path = process, log_path

    def add_worker(self, worker_id, url, events_url, page_tokens):
        """The router subscribes to `events_url`. It only names `url` in its answers, and never calls it."""
        self._call(
            "upsert_worker",
            worker_id=worker_id,
            endpoint=url,
            kv_events_endpoint=events_url,
            block_size=page_tokens,
            max_num_batched_tokens=8192,
        )

    def picks(self, prompt):
        """The workers that it chooses when it is asked many times. Asking books no load."""
        return {self._call("select", token_ids=prompt)["worker_id"] for _ in range(PICKS)}

    def pages(self, worker_id, prompt):
        """How many leading pages it believes that the worker has, in each tier together with the faster ones."""
        rows = self._call("overlap_scores", token_ids=prompt)["workers"]
        (row,) = [row for row in rows if row["worker_id"] == worker_id]
        return {tier: row[f"{tier}_blocks"] for tier in ("device", "host_pinned", "disk")}

    def _call(self, method, **argument):
        print(json.dumps([method, {"model_name": MODEL, **argument}]), file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        assert answer, f"Dynamo's router has ended. Its log:\n{self._log_path.read_text()}"
        return json.loads(answer)


@contextmanager
def routing(folder):
    # These variables could point Dynamo at other hosts.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("DYN_", "OTEL_"))}
    command, log_path = [PYTHON, "-I", Path(__file__).with_name("driver.py")], folder / "dynamo.log"
    with (
        log_path.open("w") as log,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, env=env, text=True) as own,
    ):
        try:
            yield Router(own, log_path)
        finally:
            own.kill()
