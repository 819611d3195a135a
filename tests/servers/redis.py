"""Redis, as Celery's broker."""

from contextlib import contextmanager

from tests.servers.conda import conda_bin
from tests.servers.process import Server, server_folder


class Redis(Server):
    def command(self):
        network = ["--bind", self.host, "--port", self.port]
        return [self.bin_dir / "redis-server", *network, "--save", ""]

    def url(self, number=0):
        return f"redis://{self.address}/{number}"


@contextmanager
def redis():
    bin_dir = conda_bin("redis-server")
    with server_folder("redis") as folder, Redis("redis", bin_dir, folder) as server:
        yield server
