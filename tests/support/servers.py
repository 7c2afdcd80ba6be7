"""Real processes for the tests and benchmarks: the server, workers and Redis."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from textwrap import dedent

import httpx
import psutil
from httpx_sse import connect_sse

from abcboard.worker_exit import read_worker_exit

COMMAND = str(Path(sys.executable).with_name("abcboard"))
TOKEN = "a-token-for-tests-9f2c41d7"
ENDED = ("finished", "failed", "cancelled")


def wait_until(predicate, timeout_s=60, poll_interval=0.01):
    """Poll `predicate` and return its first truthy value. Fail after `timeout_s`."""
    deadline = time.monotonic() + timeout_s
    while not (value := predicate()):
        assert time.monotonic() < deadline, f"The predicate was still false after {timeout_s} s."
        time.sleep(poll_interval)
    return value


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def filter_alive(processes):
    alive_processes = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive_processes.append(process)
    return alive_processes


def get_children(process):
    with suppress(psutil.NoSuchProcess):
        return filter_alive(process.children())
    return []


def kill_processes(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


class Program:
    """A subprocess that can be restarted after it has been stopped or killed."""

    def __init__(self, command, log, env=None):
        self.command = [str(part) for part in command]
        self.log = log
        inherited_env = {
            name: value for name, value in os.environ.items() if not name.startswith("ABCBOARD_")
        }
        self.env = inherited_env | (env or {})
        self.process = None

    def start(self):
        with self.log.open("ab") as log:
            self.process = psutil.Popen(
                self.command, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        return self

    def get_process_tree(self):
        """List the process and its live descendants."""
        with suppress(psutil.NoSuchProcess):
            return filter_alive([self.process, *self.process.children(recursive=True)])
        return []

    def get_descendants(self, depth):
        """List the descendants at `depth`: 1 for children, 2 for grandchildren, and so on."""
        processes = [self.process]
        for _ in range(depth):
            processes = [child for process in processes for child in get_children(process)]
        return processes

    def get_busy_processes(self):
        """List the processes that execute a run or job, identified by an open log.txt."""
        busy_processes = []
        for process in self.get_process_tree():
            with suppress(psutil.Error):
                if any(file.path.endswith("/log.txt") for file in process.open_files()):
                    busy_processes.append(process)
        return busy_processes

    def stop(self):
        process_tree = self.get_process_tree()
        if process_tree:
            self.process.terminate()
        try:
            self.process.wait(20)
        finally:
            kill_processes(process_tree)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()


class Server(Program):
    """`abcboard serve` on a free port. `api` is an httpx client for /api/v1, with the token."""

    def __init__(self, data_directory, *options, token=TOKEN, env=None, port=0):
        command = [
            COMMAND,
            "serve",
            "--data",
            data_directory,
            "--port",
            port,
            "--no-browser",
            *options,
        ]
        log = data_directory.with_name(f"{data_directory.name}-server.log")
        super().__init__(command, log, ({"ABCBOARD_TOKEN": token} if token else {}) | (env or {}))
        self.data = data_directory
        self.token = token
        self.api = None

    def start(self, wait_for_worker=True):
        super().start()
        try:
            self.url = wait_until(self.find_url)
            self.token = self.token or (self.data / "token").read_text().strip()
            self.reset_connections()
            self.wait_for_workers(int(wait_for_worker and "--no-worker" not in self.command))
        except BaseException as error:
            self.stop()
            error.add_note(self.log.read_text())
            raise
        return self

    def reset_connections(self):
        """Close all connections to the server, and create a new HTTP client."""
        if self.api:
            self.api.close()
        headers = {"Authorization": f"Bearer {self.token}"}
        self.api = httpx.Client(
            base_url=f"{self.url}/api/v1", headers=headers, timeout=120, trust_env=False
        )

    def find_url(self):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(FileNotFoundError):
            address = json.loads((self.data / "server.json").read_text())
            return address["pid"] == self.process.pid and address["url"]
        return None

    def wait_for_workers(self, count):
        def has_enough_workers():
            assert read_worker_exit(self.data) is None, self.log.read_text()
            return self.get("/health")["workers"] >= count

        wait_until(has_enough_workers, 240, 0.05)

    def get(self, path, **params):
        """Send a GET, assert success and return the JSON body."""
        return _parse_success_response(self.api.get(path, params=params or None))

    def post(self, path, body=None, **options):
        """Send a POST, assert success and return the JSON body."""
        return _parse_success_response(self.api.post(path, json=body, **options))

    def upload_model(self, source, name="model", **fields):
        return self.post("/models", {"name": name, "source": dedent(source), **fields})["id"]

    def upload_dataset(self, content, filename="data.csv"):
        return self.post("/datasets", files={"file": (filename, content)})["id"]

    def submit(self, **spec):
        """Queue a run and return its id. The default model is bivariate_normal."""
        model = {} if "candidates" in spec else {"model": "bivariate_normal"}
        return self.post("/runs", model | {"population_size": 100, "seed": 1} | spec)["id"]

    def wait(self, run_id, predicate=lambda run: run["status"] in ENDED, timeout_s=120):
        """Return the run once `predicate` holds, by default when the run has ended."""

        def poll_run():
            run = self.get(f"/runs/{run_id}")
            if predicate(run):
                return run
            assert run["status"] not in ENDED, f"{run['status']}: {run['error']}"
            return None

        return wait_until(poll_run, timeout_s, 0.02)

    def run_to_completion(self, **spec):
        """Submit a run and return it once it has finished."""
        return self.wait(self.submit(**spec), lambda run: run["status"] == "finished")

    def events(self, path):
        """Yield (event name, payload) for each server-sent event."""
        with connect_sse(self.api, "GET", path) as event_source:
            event_source.response.raise_for_status()
            for event in event_source.iter_sse():
                yield event.event, event.json()


class Worker(Program):
    def __init__(self, data_directory, broker, cores=1):
        command = [
            COMMAND,
            "worker",
            "--data",
            data_directory,
            "--broker",
            broker,
            "--cores",
            cores,
        ]
        super().__init__(command, data_directory.with_name(f"{data_directory.name}-workers.log"))


class Redis(Program):
    """A Redis server without persistence, which is empty after each start."""

    def __init__(self, directory):
        self.port = find_free_port()
        self.password = "a-password-for-tests"
        self.url = f"redis://:{self.password}@127.0.0.1:{self.port}/0"
        options = ["--bind", "127.0.0.1", "--port", self.port, "--dir", directory, "--save", ""]
        command = ["redis-server", *options, "--requirepass", self.password]
        super().__init__(command, directory / "redis.log")


def _parse_success_response(response):
    assert response.is_success, f"{response.status_code}: {response.text}"
    return response.json()
