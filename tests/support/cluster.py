"""A server, Redis and separate workers that share a data directory."""

from contextlib import ExitStack

from tests.support.servers import Redis, Server, Worker, find_free_port


class Cluster(ExitStack):
    def __init__(self, directory, workers, cores):
        super().__init__()
        self.redis = Redis(directory)
        data_directory = directory / "data"
        self.server = Server(
            data_directory, "--no-worker", "--broker", self.redis.url, port=find_free_port()
        )
        self.workers = [Worker(data_directory, self.redis.url, cores) for _ in range(workers)]
        self.parts = [self.redis, *self.workers, self.server]

    def __enter__(self):
        try:
            for component in self.parts:
                self.enter_context(component)
            self.server.wait_for_workers(len(self.workers))
        except BaseException:
            self.close()
            raise
        return self
