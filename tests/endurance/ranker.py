"""A process that ranks until its input is closed, and then prints how that went."""

import logging
import random
import select
import subprocess
import sys
import time

import orjson

from stream_ctr import Scorer
from tests.endurance.shop import request


def main(address):
    logging.disable(logging.WARNING)  # outages are what these runs are for
    chance, calls, in_outage, slowest, versions, version = random.Random(0), 0, 0, 0.0, 0, None
    with Scorer.open(address, wait=600) as scorer:
        print(flush=True)
        while not select.select([sys.stdin], [], [], 0.01)[0]:
            context, items = request(chance)
            started = time.perf_counter()
            ranked = scorer.rank(context, items)
            slowest = max(slowest, time.perf_counter() - started)
            assert 1 > ranked[0].score >= ranked[-1].score > 0
            calls += 1
            in_outage += bool(scorer.stats()["store_problem"])
            versions, version = versions + (ranked[0].version != version), ranked[0].version
        wanted, deadline = sys.stdin.read(), time.monotonic() + 60
        while scorer.version != wanted and time.monotonic() < deadline:
            time.sleep(0.01)
    figures = {"calls": calls, "in_outage": in_outage, "slowest": slowest, "versions": versions}
    print(orjson.dumps({**figures, "caught_up": scorer.version == wanted}).decode())


class Ranker:
    def __init__(self, rig):
        arguments = [sys.executable, "-m", __name__, rig.services.redis]
        self.process = rig.start(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def has_model(self):
        return bool(select.select([self.process.stdout], [], [], 0)[0])

    def finish(self, version):
        """Prints its figures, and returns whether it answered every call and reached the version."""
        output = self.process.communicate(version.encode())[0]
        if self.process.returncode:
            return False
        figures = orjson.loads(output)
        print(
            "The scorer answered {calls:,} calls from {versions:,} versions, {in_outage:,} while "
            "Redis was away. The slowest took {slowest:.3f} s.".format(**figures)
        )
        return figures["calls"] > 0 and figures["caught_up"]


if __name__ == "__main__":
    main(sys.argv[1])
