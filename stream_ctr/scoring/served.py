"""One whole version of a model, ready to score with. It never changes while a call holds it."""

from collections import deque
from dataclasses import replace

from stream_ctr.config import FeatureSettings, suggest
from stream_ctr.errors import RequestError, TooLargeError
from stream_ctr.features.problems import MAX_REQUEST_BYTES, MAX_REQUEST_ITEMS
from stream_ctr.learner.formulas import WIDTH, Rates, feature_values
from stream_ctr.learner.frozen import Frozen
from stream_ctr.scoring.desk import Desk, Result
from stream_ctr.scoring.explanation import Explanation, explain
from stream_ctr.scoring.exploration import level_deviations
from stream_ctr.scoring.kernel import Parameters
from stream_ctr.scoring.requests import EXPLORE_OPTION
from stream_ctr.scoring.tables import Patch, Tables, weights_shape
from stream_ctr.scoring.vocabulary import Vocabulary
from stream_ctr.store.frames import Frame
from stream_ctr.store.state import State, parse_state, read_weights


class Draft:
    """A version being put together from frames."""

    def __init__(self, state: State, tables: Tables | None = None) -> None:
        self.tables = tables or Tables.empty(state)
        self.version = ""
        self._rates = Rates.of(state.settings.learner)
        self._first, self._latest = state, memoryview(b"")  # parsed only when finished

    def apply(self, frame: Frame) -> None:
        self.patch(frame)

    def patch(self, frame: Frame) -> Patch:
        patch = Patch(*read_weights(frame, WIDTH * len(self.tables.weights)), self._rates)
        self.tables.apply(patch)
        self.version, self._latest = frame.version, frame.sections.get("state", self._latest)
        return patch

    def finish(self, previous: "Served | None") -> "Served":
        state = parse_state({"state": self._latest}, self._first) if self._latest else self._first
        return Served(self.version, state, self.tables, previous)


class Served:
    def __init__(
        self, version: str, state: State, tables: Tables, previous: "Served | None"
    ) -> None:
        weights = tables.weights
        if weights.shape != weights_shape(state):
            raise ValueError("the weights do not fit the settings")
        self.version, self.state, self.weights, self.tables = version, state, weights, tables
        self.frozen = Frozen(weights, *feature_values(*state.warm_up))
        is_additive = _is_additive(state.settings.features)
        self._parameters = Parameters(*self.frozen, state.reference_position, is_additive)
        self._uncertainty = tables.evidence, level_deviations(self.frozen.plain_value)
        self.vocabulary = Vocabulary.of(state)
        self._desks: deque[Desk] = deque()
        if previous and previous.vocabulary == self.vocabulary:
            self.vocabulary, self._desks = previous.vocabulary, previous._desks

    def score(
        self,
        request: bytes,
        most_items: int = MAX_REQUEST_ITEMS,
        explores: bool = False,
        picks: int = 0,
    ) -> Result:
        """With the items' doubts, if the caller `explores` or the request has that option."""
        desk = self._take_desk(len(request))
        try:
            result = desk.score(request, most_items, self._parameters, picks)
            if explores or result.option_starts[EXPLORE_OPTION]:
                result.doubts = desk.doubts(len(result.scores), *self._uncertainty)
            return result
        finally:
            self._desks.append(desk)

    def explain(self, request: bytes, outcome: str | None = None) -> Explanation:
        """Of a request with one item."""
        model = self.of_outcome(outcome)
        desk, position = self._take_desk(len(request)), self.state.reference_position
        try:
            result = desk.score(request, 1, self._parameters)
            score, check = result.scores.item(), result.check
            why = explain(desk.trace(position), model, score, check, position, self.version)
        finally:
            self._desks.append(desk)
        names = self.vocabulary.outcomes
        return replace(why, outcome=outcome or names[0]) if len(names) > 1 else why

    def of_outcome(self, outcome: str | None) -> Frozen:
        """With the weights of one outcome alone: by default the first."""
        names = list(self.vocabulary.outcomes)
        if outcome is not None and outcome not in names:
            raise RequestError(f"The model has no outcome {outcome!r}. {suggest(outcome, names)}")
        row = 0 if outcome is None else names.index(outcome)
        return self.frozen._replace(weights=self.weights[row : row + 1])

    def _take_desk(self, size: int) -> Desk:
        if size > MAX_REQUEST_BYTES:
            raise TooLargeError(
                f"The call is over the limit of {MAX_REQUEST_BYTES:,} bytes as JSON."
            )
        # Taking and returning a desk are atomic, so calls need no lock.
        try:
            desk = self._desks.pop()
        except IndexError:
            return Desk(self.vocabulary, size)
        return desk if desk.capacity >= size else Desk(self.vocabulary, size)


def _is_additive(features: FeatureSettings) -> bool:
    """Trees, features for missing fields and crosses within the item need all its values at once."""
    return not (
        features.forest
        or any(field.missing for field in features.fields.values())
        or any(all(name.startswith("item") for name in pair) for pair in features.crosses)
    )
