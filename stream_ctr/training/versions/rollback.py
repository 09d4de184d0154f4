"""Pins scorers to a kept version, and takes training back to it."""

from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any

from stream_ctr.config import KafkaSettings, describe_time
from stream_ctr.errors import ConfigError, CorruptModelError, ModelNotFoundError, UnavailableError
from stream_ctr.store import catalog
from stream_ctr.store.base import Store
from stream_ctr.store.history import make_version, read_head, sequence_of
from stream_ctr.store.journal import Journal, RefusedError
from stream_ctr.store.lease import Lease
from stream_ctr.store.serving import choose, read_serving
from stream_ctr.store.state import Span, State
from stream_ctr.training.model import Model
from stream_ctr.training.runtime import Runtime
from stream_ctr.training.session import holding
from stream_ctr.training.stored import StoredModel
from stream_ctr.training.versions.keeping import keep_version
from stream_ctr.training.versions.shelf import load_servable, load_whole


def roll_back(
    store: Store,
    given: str | None,
    to: str | None,
    *,
    rewind: bool,
    leave_out: Sequence[Span] = (),
    kafka: KafkaSettings | None = None,
) -> dict[str, Any]:
    """Pin the version asked for, or else the latest before the one in service."""
    (name, named), runtime = catalog.split_name(catalog.choose_model(store, given)), Runtime()
    if future := [end for _, end in leave_out if end > runtime.now()]:
        raise ConfigError(
            f"--leave-out ends in the future, at {describe_time(future[0])}, so new impressions "
            "would be skipped too. End it when the bad events stopped. Times are UTC by default."
        )
    wanted = to or named
    candidates = (
        [catalog.resolve(store, catalog.version_name(name, wanted))]
        if wanted
        else _earlier_versions(store, name, from_pin=rewind)
    )
    model = _first_clean(store, candidates, leave_out)
    version = model.version or ""
    if rewind and kafka and kafka.servers:
        _insist_that_kafka_has_the_rest(model.state, kafka)
    pins = {name: version}
    serving = choose(
        store, runtime.now(), lambda old: old.model_copy(update={"pins": old.pins | pins})
    )
    undo = None
    if rewind:
        undo = _rewind(store, load_whole(store, f"{name}@{version}"), leave_out, runtime)
    return {
        "model": name,
        "version": version,
        "learned": model.state.counters.learned,
        "served": serving.model == name,
        "rewound": rewind,
        "kept_before_rewind": undo,
    }


def unpin(store: Store, given: str | None) -> dict[str, Any]:
    name = catalog.split_name(catalog.choose_model(store, given))[0]
    if name not in read_serving(store).pins:
        raise ConfigError(f"The model {name!r} is not pinned: there is no rollback to end.")
    version = load_servable(store, name).version
    choose(store, Runtime().now(), lambda old: old.model_copy(update={"pins": old.unpinned(name)}))
    return {"model": name, "version": version}


def _earlier_versions(store: Store, name: str, *, from_pin: bool) -> list[str]:
    """Latest first. `from_pin` counts a pinned version itself among them."""
    head, pin = None, read_serving(store).pins.get(name)
    with suppress(CorruptModelError):  # then a version is the way to mend it
        head = read_head(store, name)
    versions = [kept for kept in catalog.kept_versions(store, name) if kept.lineage]
    if head is None and not versions:
        raise catalog.not_found(store, name)
    current = pin or (head and head.version)
    earlier = [
        kept.name
        for kept in versions
        if (head is None or kept.lineage == head.lineage)
        and (
            (from_pin and kept.version == pin)
            or (not kept.keeping.is_undone and (not current or kept.version < current))
        )
    ]
    if not earlier:
        raise ModelNotFoundError(
            f"No version of the model {name!r} is kept from before {current}. A trainer keeps one "
            "every hour by default, and `stream-ctr snapshot` keeps one now."
        )
    return sorted(earlier, reverse=True)


def _first_clean(store: Store, names: Sequence[str], spans: Sequence[Span]) -> StoredModel:
    """The first of these versions that has learned nothing of the spans."""
    for name in names:
        model = load_servable(store, name)
        learned_to = model.curve.points()[-1]["time"] or 0
        learned = [span for span in spans if span not in model.state.left_out]
        if all(learned_to < start for start, _ in learned):
            return model
    raise ConfigError(
        f"{name} has learned up to {describe_time(learned_to)}, so going back to it would not "
        "unlearn the --leave-out span. It takes a version from before then. If none is kept, build "
        "a new model with `stream-ctr replay --leave-out`, and promote it."
    )


def _insist_that_kafka_has_the_rest(state: State, kafka: KafkaSettings) -> None:
    from stream_ctr.sources.kafka.cluster import KafkaCluster
    from stream_ctr.sources.kafka.feed import find_gap

    with closing(KafkaCluster(kafka)) as cluster:
        for key, position in state.topics.items():
            role, _, topic = key.partition(":")
            is_source = role in ("impressions", "clicks")
            if is_source and find_gap(cluster, topic, position.topic_id, position.offsets):
                raise ConfigError(
                    f"Kafka no longer holds all of {topic!r} that came after that version, so it "
                    "could not be learned again. Choose a later version, or leave out --rewind."
                )


def _rewind(store: Store, model: Model, leave_out: Sequence[Span], runtime: Runtime) -> str | None:
    """Make a version the model's next commit. Returns the name of the commit that it replaced.

    Taking the lease fences a running trainer out. It stands by, and then loads what it finds.
    """
    name, target, replaced = model.state.model, model.version or "", None
    lease = Lease(store, name, runtime.random_id())
    lease.seize(runtime.now())
    with holding(lease, runtime):
        journal = Journal(store, name, lease.token)
        with suppress(CorruptModelError, ModelNotFoundError):  # then there is nothing to lose
            journal.refresh()
            replaced = keep_version(store, load_whole(store, name), runtime, is_automatic=False)
        versions = catalog.kept_versions(store, name)
        known = [*(kept.version for kept in versions), journal.head and journal.head.version]
        sequence = max(sequence_of(version or target) for version in known)
        model.state.left_out = sorted({*model.state.left_out, *leave_out})
        model.state.committed_at = runtime.now()
        try:
            next_version = make_version(sequence + 1, runtime.random_id())
            model.write_snapshot(journal, runtime.random_id(), next_version)
        except RefusedError:
            raise UnavailableError(
                f"The version is pinned, but {store.address} changed under the rewind. Run it again."
            ) from None
        for kept in versions:
            if kept.version >= target:
                keeping = kept.keeping.model_copy(update={"is_undone": kept.version > target})
                catalog.list_version(store, kept.name, keeping)
    catalog.list_model(store, name)
    return replaced
