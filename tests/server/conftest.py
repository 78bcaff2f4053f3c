import os
import socket
import subprocess
import time

import httpx
import pytest
from support import COMMAND, TOKEN


class Server:
    """`folkrec serve` on loopback, in a process of its own."""

    def __init__(self, store, *options):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url, self.command = (
            f"http://127.0.0.1:{self.port}",
            [*COMMAND, "serve", store, f"--port={self.port}", "-q", *options],
        )
        self.start()

    def start(self):
        self.process = subprocess.Popen(self.command, env=os.environ | {"FOLKREC_TOKEN": TOKEN})
        deadline = time.monotonic() + 200
        with self.client() as client:
            while self.process.poll() is None and time.monotonic() < deadline:
                try:
                    return client.get("/healthz").raise_for_status()
                except httpx.TransportError:
                    time.sleep(0.05)
        raise AssertionError("the server did not start")

    def client(self):
        return httpx.Client(
            base_url=self.url, headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False, timeout=120
        )


@pytest.fixture
def serve():
    servers = []
    yield lambda *arguments: servers.append(Server(*arguments)) or servers[-1]
    for server in servers:
        server.process.terminate()
        server.process.wait(60)
