"""A frozen model to be judged: one from the store, or a scratch one learned on the spot."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import orjson
from numpy.typing import NDArray

from stream_ctr.analysis.dataset import load_dataset
from stream_ctr.analysis.evaluation.memory import Memory
from stream_ctr.analysis.learning import new_learner
from stream_ctr.analysis.reading import Logs
from stream_ctr.config import Config, EventSettings, FeatureSettings, ModelSettings
from stream_ctr.examples import NO_POSITION, Examples
from stream_ctr.features.encoder import Encoder
from stream_ctr.features.records import pack
from stream_ctr.features.shapes import impression_shape
from stream_ctr.learner.frozen import Floats, Frozen
from stream_ctr.learner.learner import Learner
from stream_ctr.scoring.vocabulary import Vocabulary
from stream_ctr.store.base import Store
from stream_ctr.store.catalog import choose_model, load_model, model_names, version_name
from stream_ctr.store.serving import read_serving
from stream_ctr.store.state import State
from stream_ctr.training.model import Model
from stream_ctr.training.session import adopt_settings

SCRATCH_SHARE = 0.6


@dataclass(frozen=True)
class Subject:
    name: str
    version: str | None
    settings: ModelSettings
    frozen: Frozen
    reference_position: int
    memory: Memory | None = None  # of a stored model
    fields: frozenset[str] = frozenset()
    always_had: frozenset[str] = frozenset()
    warm_up: Sequence[int] = (0, 0, 0)
    scratch_rows: tuple[int, int] = (0, 0)  # of the first so many, it learned the earliest so many

    def logs_for(self, logs: Logs, found: Collection[str]) -> Logs:
        """With the model's own --item, if a table's columns were `found` on the other side."""
        events = logs.config.events
        sides = {"item": "context", "context": "item"}
        lacking = [name.partition(".") for name in self.fields if name not in found]
        is_swapped = any(f"{sides[side]}.{name}" in found for side, _, name in lacking)
        if not is_swapped or isinstance(events.item, str | dict) or events.context:
            return logs
        items = (name.removeprefix("item.") for name in self.fields if name.startswith("item."))
        events = events.model_copy(update={"item": tuple(sorted(items)) or None})
        return logs.changed(events=events)

    def odds(self, examples: Examples) -> Floats:
        """A row for each example, with each outcome's odds against having none."""
        alone = (self.frozen._replace(weights=row[None]) for row in self.frozen.weights)
        chances = np.column_stack([outcome.predict(examples) for outcome in alone])
        return chances / (1 - chances)

    def rank_scores(self, odds: Floats, positions: NDArray[np.int16]) -> Floats:
        """What a scorer gives these rows, which were predicted at their logged `positions`."""
        known, each = np.unique(np.append(positions, self.reference_position), return_inverse=True)
        events = [
            {"id": 1, "ts": 1_767_225_600}
            | ({} if position == NO_POSITION else {"position": position})
            for position in known.tolist()
        ]
        features = FeatureSettings(bits=self.settings.features.bits)
        batches = Encoder(features, impression_shape(EventSettings())).encode_all(
            pack([orjson.dumps(event) for event in events])
        )
        # A position is never crossed, so it only multiplies each outcome's odds.
        effects = np.concatenate([self.odds(batch.examples) for batch in batches])[each]
        return chance_of_any(odds * (effects[-1] / effects[:-1]))


def chance_of_any(odds: Floats) -> Floats:
    total: Floats = odds.sum(axis=1)
    return total / (1 + total)


def own_subject(store: Store, config: Config, *, as_served: bool) -> list[Subject]:
    """The model that the config means, or none if it names none and the store is empty.

    `as_served` takes the version that scorers are pinned to, if they are.
    """
    if not (config.model or model_names(store)):
        return []
    name = choose_model(store, config.model)
    pin = read_serving(store).pins.get(name) if as_served else None
    return [stored_subject(store, version_name(name, pin), config)]


def stored_subject(store: Store, name: str, config: Config) -> Subject:
    model = load_model(store, name, Model)
    state = model.state
    state.insist_on_both_labels()
    return Subject(
        name,
        model.version,
        adopt_settings(state.settings, ModelSettings(join=config.join), name),
        Learner(state.settings.learner, model.table, state.warm_up).freeze(),
        state.reference_position,
        Memory(model),
        frozenset(state.fields),
        Vocabulary.of(state).always,
        state.warm_up,
    )


def scratch_subject(logs: Logs, stored: Subject | None) -> Subject:
    """With the settings of the stored model that it stands in for, if there is one."""
    settings = stored.settings if stored else logs.config
    # `trees` fixes the features' base values, and chooses the leaves' own to suit them.
    warm_up = stored.warm_up if stored and settings.features.forest else (0, 0, 0)
    dataset, _ = load_dataset(logs, settings)
    earliest, _ = dataset.split(SCRATCH_SHARE)
    learner = new_learner(settings, warm_up)
    learner.learn(earliest.examples)
    positions, counts = np.unique(earliest.examples.rows["position"], return_counts=True)
    state = State(model="", lineage="", settings=settings)
    state.positions = dict(zip(positions.tolist(), counts.tolist(), strict=True))
    return Subject(
        "scratch",
        None,
        settings,
        learner.freeze(),
        state.reference_position,
        scratch_rows=(len(dataset), len(earliest)),
    )
