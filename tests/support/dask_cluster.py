"""A Dask scheduler and simulation workers, started with abcboard's own commands."""

from contextlib import ExitStack

from abcboard_core.cluster import ClusterConnection, create_credentials
from tests.support.servers import COMMAND, Program, Server, find_free_port, wait_until


class DaskCluster(ExitStack):
    def __init__(self, directory, slot_counts, host="127.0.0.1", prefixes=None):
        """`prefixes` has a command prefix for each worker, such as that of a network namespace."""
        super().__init__()
        self.directory, self.slot_count, port = directory, sum(slot_counts), find_free_port()
        self.address = f"tls://{host}:{port}"
        self.credentials = create_credentials(directory / "cluster.pem")
        self.connection = ClusterConnection(self.address, self.credentials)
        self.scheduler = Program(
            [
                COMMAND,
                "scheduler",
                "--host",
                host,
                "--port",
                port,
                "--credentials",
                self.credentials,
            ],
            directory / "scheduler.log",
        )
        self.workers = [
            self.create_worker(count, prefix)
            for count, prefix in zip(slot_counts, prefixes or [[]] * len(slot_counts), strict=True)
        ]

    def create_worker(self, slot_count, prefix=(), env=None):
        options = ["--cores", slot_count, "--credentials", self.credentials]
        command = [*prefix, COMMAND, "simulation-worker", self.address, *options]
        return Program(command, self.directory / "simulation-workers.log", env)

    def __enter__(self):
        for program in (self.scheduler, *self.workers):
            self.enter_context(program)
        return self

    def start_server(self, *options):
        """Start `abcboard serve --dask`, and wait until it sees every slot."""
        options = ["--dask", self.address, "--credentials", self.credentials, *options]
        server = self.enter_context(Server(self.directory / "data", *options))
        wait_until(lambda: count_slots(server) == self.slot_count, 120, 0.2)
        return server


def get_cluster_status(server):
    return server.get("/workers")["workers"][0]["cluster"]


def count_slots(server):
    return sum(each["slots"] for each in (get_cluster_status(server) or {"workers": []})["workers"])
