"""The service's OpenAPI description, and the page that shows it with no other host's help."""

import re
from typing import Any

from stream_ctr.features.problems import MAX_DEPTH
from stream_ctr.http.admission import BODY_SECONDS
from stream_ctr.http.settings import ServeSettings
from stream_ctr.scoring.requests import MOST_STRENGTH

Schema = dict[str, Any]

PAGE = """<!doctype html>
<meta charset="utf-8">
<title>stream-ctr</title>
<link rel="icon" href="docs/favicon-32x32.png">
<link rel="stylesheet" href="docs/swagger-ui.css">
<div id="api"></div>
<script src="docs/swagger-ui-bundle.js"></script>
<script>SwaggerUIBundle({url: "openapi.json", dom_id: "#api", validatorUrl: null})</script>
"""
ASSETS = frozenset(re.findall(r'"docs/(.+?)"', PAGE))

_TEXT = {"type": "string"}
_SCORE = {"type": "number", "minimum": 0, "maximum": 1, "description": "The chance of a click."}
_VERSION = _TEXT | {"description": "Of the model. Log it with the impression, under `served`."}
_EXAMPLE = {
    "context": {"user": "u7", "country": "JP"},
    "items": [{"id": "sku9", "price": 19.9}, {"id": "sku4", "price": 5.0}],
}


def describe(settings: ServeSettings) -> Schema:
    locked = {"401": _refusal("The bearer token is missing or wrong.")} if settings.token else {}
    security: Schema = {"security": [{"token": []}]} if settings.token else {}
    waiting = {"503": _refusal("The service is starting, and has no model yet.")}
    refusals = {
        "400": _refusal("The body is not JSON."),
        **locked,
        "408": _refusal(f"The body took over {BODY_SECONDS} seconds to come."),
        "413": _refusal(f"Over {settings.max_body_bytes:,} bytes or {settings.max_items:,} items."),
        "415": _refusal("The body is compressed, or of another type than JSON."),
        "422": _refusal("The JSON has the wrong shape, or fields that the model cannot score."),
        **waiting,
    }

    def post(name: str, summary: str, example: Schema) -> Schema:
        body = {"schema": _named(f"{name.title()}Request"), "example": example}
        operation = {
            "operationId": name,
            "summary": summary,
            "requestBody": {"required": True, "content": {"application/json": body}},
            "responses": {"200": _json("Scored.", _named(f"{name.title()}Response")), **refusals},
        }
        return {"post": operation | security}

    def get(name: str, summary: str, responses: Schema, **others: Any) -> Schema:
        return {"get": {"operationId": name, "summary": summary, "responses": responses, **others}}

    stats = {"200": _json("As `Scorer.stats()`.", {"type": "object"}), **locked, **waiting}
    metrics = {"description": "Totals over all workers.", "content": {"text/plain": {}}}
    return {
        "openapi": "3.0.3",
        "info": {"title": "stream-ctr", "version": "1", "description": "Predicts clicks."},
        "servers": [{"url": "."}],
        "paths": {
            "/v1/rank": post("rank", "The best items, best first", _EXAMPLE | {"k": 10}),
            "/v1/score": post("score", "Every item's score, in the order given", _EXAMPLE),
            "/v1/stats": get("stats", "The model, its use and any shadow", stats, **security),
            "/healthz": get("health", "Liveness", {"200": _json("Alive.", _named("Health"))}),
            "/readyz": get(
                "readiness", "Readiness", {"200": _json("Ready.", _named("Readiness")), **waiting}
            ),
            "/metrics": get("metrics", "Prometheus metrics", {"200": metrics, **waiting}),
        },
        "components": {
            "schemas": _schemas(settings.max_items),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _schemas(max_items: int) -> Schema:
    fields = {
        "type": "object",
        "additionalProperties": True,
        "description": f"The fields that impressions log: any JSON, up to {MAX_DEPTH} levels deep.",
    }
    request = {
        "context": fields | {"nullable": True},
        "items": _list(fields) | {"maxItems": max_items},
    }
    amount = {"type": "number", "minimum": -1e100, "maximum": 1e100}
    amounts = {"anyOf": [amount, _list(amount)]}
    options: dict[str, Schema] = {
        "k": {"type": "integer", "minimum": 0, "description": "Default: all."},
        "min_score": _SCORE | {"description": "Items that score below it are left out."},
        "worth": {
            "type": "object",
            "additionalProperties": amounts,
            "minProperties": 1,
            "description": "Ranks by expected value: each outcome's worth, or one for each item.",
        },
        "bids": {
            "anyOf": [amount | {"nullable": True}, _list(amount)],
            "description": "One for each item, to multiply its score or expected value by.",
        },
        "explore": {
            "anyOf": [
                {"type": "boolean", "nullable": True},
                {"type": "number", "minimum": 0, "maximum": MOST_STRENGTH},
            ],
            "description": "Gives little-known items a chance. A number is a strength; true is 1.",
        },
        "seed": {
            "type": "integer",
            "description": "Makes exploring repeatable. Vary it by request.",
        },
    }
    options = {name: schema | {"nullable": True} for name, schema in options.items()}
    score = _SCORE | {"description": "The chance of a click. Log it under `served`."}
    index = {"type": "integer", "minimum": 0, "description": "The item's place in the request."}
    value = {
        "type": "number",
        "description": "What it was ranked by, given worth, bids or explore.",
    }
    outcomes = {
        "type": "object",
        "additionalProperties": _list(_SCORE),
        "description": "From a model with several outcomes: each one's chance of being the furthest.",
    }
    return {
        "RankRequest": _object(**request, **options) | {"required": ["items"]},
        "ScoreRequest": _object(**request) | {"required": ["items"]},
        "Ranked": _object(index=index, score=score, value=value) | {"required": ["index", "score"]},
        "RankResponse": _object(version=_VERSION, ranked=_list(_named("Ranked"))),
        "ScoreResponse": _object(version=_VERSION, scores=_list(_SCORE), outcomes=outcomes)
        | {"required": ["version", "scores"]},
        "Health": _object(status=_TEXT | {"enum": ["ok"]}),
        "Readiness": _object(
            status=_TEXT | {"enum": ["ok", "stale"], "description": "Stale: the store is away."},
            model=_TEXT,
            version=_VERSION,
            age={"type": "number", "description": "Seconds since the version was made."},
        ),
        "Error": _object(
            error=_TEXT | {"description": "What is wrong."},
            where=_TEXT | {"description": "A header, a place in the body, or a field."},
        ),
    }


def _object(**properties: Schema) -> Schema:
    return {"type": "object", "required": list(properties), "properties": properties}


def _list(element: Schema) -> Schema:
    return {"type": "array", "items": element}


def _named(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _json(description: str, schema: Schema) -> Schema:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _refusal(description: str) -> Schema:
    return _json(description, _named("Error"))
