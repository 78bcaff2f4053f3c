"""Under steady reads and writes, the server, `publish` and `update` are killed in turn."""

import os
import random
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import folkrec
import httpx
import pandas as pd
from support import COMMAND, needs_linux, random_rows, triples, wait_for, write

KILLS = int(os.environ.get("FOLKREC_KILLS", "3"))


def night(folder, number):
    """Each night's items bear its number, and have that night's names, so that a mixture shows."""
    rows = [(user, f"n{number}-{item}", tag) for user, item, tag in random_rows(number, count=3000, items=300)]
    names = pd.DataFrame({"id": sorted({row[1] for row in rows})}).assign(name=lambda own: "name of " + own.id)
    names.to_csv(folder / f"names-{number}.csv", index=False)
    return write(folder / f"night-{number}.csv", rows), f"--item-names={folder}/names-{number}.csv", "--method=probs"


@needs_linux
def test_no_acknowledged_write_is_lost_and_no_answer_mixes_two_stores(tmp_path, serve):
    site, chance, stopped = tmp_path / "site", random.Random(0), threading.Event()
    acknowledged, nights_seen, restarting = set(), set(), threading.Event()

    def job(*arguments):
        return subprocess.Popen([*COMMAND, *map(str, arguments), "-q"], stdout=subprocess.DEVNULL)

    assert job("publish", site, *night(tmp_path, 0)).wait() == 0
    server = serve(site)

    def steadily(step):
        with server.client() as client:
            for number in count():
                if stopped.wait(0.01):
                    return
                was_restarting = restarting.is_set()
                try:
                    step(client, number)
                except httpx.TransportError:
                    assert was_restarting or restarting.is_set(), "a request was dropped"

    def post(client, number):
        client.post("/v1/posts", json=[{"user": f"w{number % 5}", "item": f"sent-{number}"}]).raise_for_status()
        acknowledged.add((f"w{number % 5}", f"sent-{number}", ""))

    def read(client, number):
        rows = client.get("/v1/recommend", params={"user": "u003", "n": 5 + number % 2 * 20}).raise_for_status().json()
        (own_night,) = {row["item"].split("-")[0] for row in rows}
        assert all(row["item_name"] == f"name of {row['item']}" for row in rows)
        nights_seen.add(own_night)

    with ThreadPoolExecutor(2) as pool:
        clients = [pool.submit(steadily, step) for step in (post, read)]
        try:
            for number in range(1, KILLS + 1):
                arguments = ("publish", site, *night(tmp_path, number)) if number % 2 else ("update", site)
                before, process = set(site.glob("night-*")), job(*arguments)
                wait_for(lambda: set(site.glob("night-*")) - before)  # noqa: B023
                time.sleep(chance.uniform(0, 0.7))
                if number % 3 == 0:
                    restarting.set()
                    server.process.kill(), server.process.wait(), server.start()
                    restarting.clear()
                else:
                    process.kill()
                assert process.wait() == 0 or job(*arguments).wait() == 0
            wait_for(lambda: f"n{KILLS - 1 + KILLS % 2}" in nights_seen or any(own.done() for own in clients))
        finally:
            stopped.set()
        for own in clients:
            own.result()
    folkrec.update(site, quiet=True)
    assert len(acknowledged) > 20 and acknowledged <= triples(site / "current/store.zarr") and len(nights_seen) > 1
