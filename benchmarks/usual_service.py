"""The usual scoring service: FastAPI and pydantic around a scikit-learn hasher and regression.

It is written with care: one batch for all items, an `async` route that needs no thread, and the
context's features made once. Its arguments are a model's file and a port.
"""

import pickle
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from sklearn.feature_extraction import FeatureHasher
from sklearn.linear_model import LogisticRegression

HASHER = FeatureHasher(input_type="string")  # its default of 2^20 slots


class Context(BaseModel):
    user: str
    country: str
    city: str
    device: str
    page: str
    referrer: str
    query: str
    age: int
    hour: int
    visits: int


class Item(BaseModel):
    id: str
    category: str
    brand: str
    stars: int
    reviews: int
    discount: float


class RankRequest(BaseModel):
    context: Context
    items: list[Item]
    k: int | None = None


class Ranked(BaseModel):
    index: int
    score: float


class RankResponse(BaseModel):
    version: str
    ranked: list[Ranked]


def features(
    context: dict[str, Any], items: Iterable[dict[str, Any]], crosses: bool
) -> Iterable[list[str]]:
    shared = [f"{name}={value}" for name, value in context.items()]
    for item in items:
        own = [f"{name}={value}" for name, value in item.items()]
        crossed = [f"{left}^{right}" for left in shared for right in own] if crosses else []
        yield shared + own + crossed


def fit(events: list[dict[str, Any]], labels: list[bool], crosses: bool, path: Path) -> None:
    rows = (row for event in events for row in features(event["context"], [event["item"]], crosses))
    model = LogisticRegression(solver="liblinear").fit(HASHER.transform(rows), labels)
    path.write_bytes(pickle.dumps((model, crosses)))


def make_app(model: LogisticRegression, crosses: bool) -> FastAPI:
    app = FastAPI()

    @app.post("/v1/rank")
    async def rank(request: RankRequest) -> RankResponse:
        rows = features(vars(request.context), map(vars, request.items), crosses)
        scores = model.predict_proba(HASHER.transform(rows))[:, 1]
        best = np.argsort(-scores, kind="stable")[: request.k].tolist()
        ranked = [Ranked(index=index, score=scores[index]) for index in best]
        return RankResponse(version="1", ranked=ranked)

    return app


if __name__ == "__main__":
    model_path, port = sys.argv[1:]
    service = make_app(*pickle.loads(Path(model_path).read_bytes()))
    uvicorn.run(service, port=int(port), access_log=False, log_level="warning")
