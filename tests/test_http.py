"""What the HTTP service answers, and what it refuses."""

import random
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import orjson
import pytest

from stream_ctr import Scorer
from tests.http_tools import REQUEST, answer_on, serving
from tests.services import ROOT
from tests.store_tools import ITEMS, USER, teaching

TOKEN = "a-token-for-tests"
MOST_BYTES, MOST_ITEMS = 200_000, 5000
BODY = orjson.dumps(REQUEST)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("http") / "store.db"
    with teaching(path) as teacher:
        teacher.teach(2000)
    return path


@pytest.fixture(scope="module")
def server(store):
    limits = "--max-body-bytes", MOST_BYTES, "--max-items", MOST_ITEMS
    with serving(store, *limits, token=TOKEN) as running:
        yield running


@pytest.mark.parametrize("count", [0, 1, 100, MOST_ITEMS])  # the last is scored in a thread
def test_scores_and_ranks_are_exactly_the_librarys(server, store, count):
    items = [{"id": name, "é": [1.5]} for name in random.Random(0).choices("abcdz", k=count)]
    request = {"context": USER, "items": items}
    with Scorer.open(store) as scorer:
        scores = scorer.score(USER, items).tolist()
        assert server.ok("/v1/score", request) == {"version": scorer.version, "scores": scores}
        for k in (None, 0, 3, 10**6):
            best = [{"index": r.index, "score": r.score} for r in scorer.rank(USER, items, k)]
            spaced = orjson.dumps({"k": k} | request, option=orjson.OPT_INDENT_2 * (count < 1000))
            assert server.ok("/v1/rank", spaced) == {"version": scorer.version, "ranked": best}
        kept = server.ok("/v1/rank", request | {"min_score": 0.3})["ranked"]
        assert kept == [ranked for ranked in best if ranked["score"] >= 0.3]


@pytest.mark.parametrize(
    "headers",
    [
        {"Content-Type": "application/x-www-form-urlencoded"},  # curl -d
        {"Content-Type": "Application/JSON; charset=UTF-8"},
        {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""},  # Java
    ],
)
def test_common_clients_defaults_work(server, headers):
    assert server.ok("/v1/score", BODY, headers=headers) == server.ok("/v1/score", BODY)


def test_a_body_may_come_in_chunks(server):
    assert server.ok("/v1/score", iter([BODY[:9], BODY[9:]])) == server.ok("/v1/score", BODY)


@pytest.mark.parametrize(
    ("body", "status", "where"),
    [
        (b"", 400, "line 1, column 1"),
        (b'{\n"items": [}', 400, "line 2, column 11"),
        (b'{"items": [{"id": "\xff"}]}', 400, "line 1, column 1"),
        (b'{"items": [{"id": NaN}]}', 400, "line 1, column 19"),
        (b"[]", 422, "body"),
        ({"item": ITEMS}, 422, "items"),
        ({"items": {"id": "a"}}, 422, "items"),
        ({"items": [{"id": "a"}, "b"]}, 422, "items[1]"),
        ({"items": [{"sku": "a"}]}, 422, "items"),
        ({"items": ITEMS, "context": "u1"}, 422, "context"),
        *(({"items": ITEMS, "k": k}, 422, "k") for k in (-1, 1.5, "3", True, [])),
        ({"items": ITEMS, "min_score": 1.5}, 422, "min_score"),
        ({"items": ITEMS, "explore": 11}, 422, "explore"),
        ({"items": ITEMS, "seed": "x"}, 422, "seed"),
        ({"items": ITEMS, "worth": {"cart": 1}}, 422, "worth"),
        ({"items": ITEMS, "bids": [1]}, 422, "bids"),
        (b'{"items": [{"id": %s}]}' % (b"[" * 100 + b"]" * 100), 422, "body"),
        ({"items": [{"id": "a"}] * (MOST_ITEMS + 1)}, 413, "items"),
        (BODY.ljust(MOST_BYTES + 1), 413, "body"),
        (BODY.ljust(100 * MOST_BYTES), 413, "body"),  # still being sent when it is refused
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_body_is_refused_with_what_and_where(server, body, status, where):
    found, answer = server.send("/v1/rank", body)
    assert (found, answer["where"]) == (status, where)
    assert answer["error"].endswith(".")


@pytest.mark.parametrize(
    ("method", "path", "headers", "status", "where"),
    [
        ("POST", "/v1/rank", {"Content-Type": "application/xml"}, 415, "Content-Type"),
        ("POST", "/v1/rank", {"Content-Encoding": "gzip"}, 415, "Content-Encoding"),
        ("PUT", "/v1/rank", {}, 405, "method"),
        ("POST", "/healthz", {}, 405, "method"),
        ("POST", "/v1/rank/", {}, 404, "path"),
        ("GET", "/docs/../../__init__.py", {}, 404, "path"),
    ],
)
def test_a_bad_envelope_is_refused(server, method, path, headers, status, where):
    found, answer = server.send(path, BODY, method=method, headers=headers)
    assert (found, answer["where"]) == (status, where)


def test_a_body_of_exactly_the_limit_is_taken(server):
    server.ok("/v1/score", BODY.ljust(MOST_BYTES))


def test_a_long_body_is_refused_before_it_is_sent(server):
    with server.begin(f"Content-Length: {MOST_BYTES + 1}") as connection:
        assert answer_on(connection)[0] == 413


def test_an_endless_body_is_refused_and_cut_off(server):
    chunk = b"%x\r\n%s\r\n" % (MOST_BYTES, b" " * MOST_BYTES)
    with server.begin("Transfer-Encoding: chunked") as connection:
        connection.sendall(2 * chunk)
        assert answer_on(connection)[0] == 413
        with suppress(ConnectionResetError):
            assert connection.recv(1) == b""


def test_a_client_that_leaves_halfway_harms_nothing(server):
    with server.begin("Content-Length: 100") as connection:
        connection.sendall(b"{")
    server.ok("/v1/score", BODY)


def test_damaged_bodies_never_fail_the_service(server):
    chance, whole = random.Random(1), orjson.dumps(REQUEST | {"k": 2})
    pieces = [b"", b'"', b"\\", b"\0", b"1e999", b"-", b"[", b"}", b'"items":[],', b'"k":null,']
    statuses = set()
    for _ in range(500):
        at = chance.randrange(len(whole))
        body = whole[:at] + chance.choice(pieces) + whole[at + chance.randrange(3) :]
        statuses.add(server.send("/v1/rank", body)[0])
    assert statuses == {200, 400, 422}


@pytest.mark.parametrize("given", ["", TOKEN, f"Basic {TOKEN}", f"Bearer {TOKEN[:-1]}", "Bearer é"])
def test_the_token_guards_v1_and_nothing_else(server, given):
    headers = {"Authorization": given}
    for path, body in (("/v1/rank", BODY), ("/v1/stats", None), ("/%761/score", BODY)):
        status, answer = server.send(path, body, headers=headers)
        assert (status, answer["where"]) == (401, "Authorization")
    for path in ("/healthz", "/readyz", "/metrics", "/docs", "/openapi.json"):
        server.ok(path, headers=headers)


def test_unknown_paths_share_one_label(server):
    server.send("/secret-1")
    paths = {key[1] for key in server.metrics() if key[0] == "stream_ctr_http_requests_total"}
    assert "other" in paths and "/secret-1" not in paths


def test_the_page_needs_no_other_host(server):
    links = re.findall(r'(?:src=|href=|url: )"(.*?)"', server.ok("/docs").decode())
    assert len(links) == 4
    for link in links:
        server.ok(f"/{link}")
    for stock in ("index.html", "swagger-initializer.js", "oauth2-redirect.html", ""):
        assert server.send(f"/docs/{stock}")[0] == 404


def test_a_body_that_is_no_object_is_told_so(server):
    assert server.send("/v1/rank", b"[]")[1]["error"].startswith("The body should be a JSON object")


def test_refused_calls_are_not_counted_as_scored(server):
    before = server.ok("/v1/stats")["usage"]
    for wrong in ({"k": -1}, {"bids": [1]}, {"items": None}, {"items": [{"sku": "a"}]}):
        assert server.send("/v1/rank", REQUEST | wrong)[0] == 422
    assert server.ok("/v1/stats")["usage"] == before
    server.ok("/v1/rank", REQUEST)
    assert server.ok("/v1/stats")["usage"]["calls"] == before["calls"] + 1


def test_schemathesis_finds_no_fault(server):
    program = Path(sys.executable).with_name("schemathesis")
    settings = ["--config-file", ROOT / "tests" / "schemathesis.toml"]
    options = ["--seed", "1", "--max-examples", "15", "-H", f"Authorization: Bearer {TOKEN}"]
    arguments = [program, *settings, "run", f"{server.url}/openapi.json", *options]
    finished = subprocess.run(arguments, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout
    assert "Tested: 6" in finished.stdout
