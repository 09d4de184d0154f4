"""`ranker.py URL` ranks for the simulated shop's users, so that the dashboard has calls to show."""

import json
import sys
import time
from itertools import cycle
from urllib.request import Request, urlopen

import numpy as np

from stream_ctr.simulation import Shop

shop = Shop()
items = shop.listings(np.arange(100))
for context in cycle(shop.contexts(np.arange(shop.users))):
    body = json.dumps({"context": context, "items": items, "k": 10}).encode()
    request = Request(f"{sys.argv[1]}/v1/rank", body, {"Content-Type": "application/json"})
    urlopen(request, timeout=5).close()
    time.sleep(0.2)
