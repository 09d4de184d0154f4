"""Opens the logs, the store and the model for a replay."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from stream_ctr.backfill.file_log import open_files
from stream_ctr.backfill.logs import Log, Piece
from stream_ctr.backfill.run import Listener, OnProgress, Run
from stream_ctr.config import DEFAULT_STORE, Config, describe_time
from stream_ctr.errors import ConfigError
from stream_ctr.features.encoder import Encoded
from stream_ctr.store import open_store
from stream_ctr.store.state import Span
from stream_ctr.training.model import Model, OnLearned
from stream_ctr.training.rejects import rejects_file, rejects_path
from stream_ctr.training.runtime import Runtime
from stream_ctr.training.session import Trainer

Logs = tuple[Sequence[Log], Sequence[Log]]


def replay(
    config: Config,
    logs: Sequence[str],
    clicks: Sequence[str],
    *,
    kafka_range: tuple[int, int | None] | None = None,
    leave_out: Sequence[Span] = (),
    outputs: Sequence[Path] = (),
    on_learned: OnLearned | None = None,
    on_progress: OnProgress | None = None,
    runtime: Runtime | None = None,
) -> dict[str, Any]:
    """Learn the files, or else that range of the topics, and return the model's figures.

    They come with this run's `warnings`, and its `damaged_files`, of which the whole part is learned.
    `outputs` are files that the caller writes, which are no logs even if they lie among them.
    """
    runtime, address = runtime or Runtime(), config.store or DEFAULT_STORE
    rejects_at = rejects_path(config, address)
    outputs = [*outputs, rejects_at, Path(address)]
    files = None if kafka_range else open_files(config, logs, clicks, outputs)
    with ExitStack() as stack:
        store = stack.enter_context(open_store(address))
        rejects = stack.enter_context(closing(rejects_file(rejects_at)))
        store.fields("")  # a wrong address fails now, where a later outage is waited out
        session = stack.enter_context(
            Trainer(config, store, rejects, runtime, stand_by=False).session()
        )
        opened = files or _open_range(config, session.model, stack, *kafka_range or (0, None))

        def learn(_: Piece, encoded: Encoded) -> None:
            session.model.learn(encoded.examples, on_learned)

        run = Run(*session, config, leave_out, rejects, runtime, Listener(learn, on_progress))
        stack.enter_context(closing(run)).learn(*opened)
        return {**session.model.report(), "warnings": run.warnings, "damaged_files": run.damaged}


def _open_range(
    config: Config, model: Model, stack: ExitStack, start: int, end: int | None
) -> Logs:
    from stream_ctr.backfill.topic_log import open_topics
    from stream_ctr.sources.kafka.cluster import KafkaCluster

    if f"impressions:{config.kafka.impressions_topic}" in model.state.topics:
        raise ConfigError(
            f"The model {model.state.model!r} already trains live on that topic, and would learn the "
            "range twice. Replay it into a new model, with --model NAME."
        )
    join = model.state.settings.join
    ripe = Runtime().now() - join.window - join.grace
    end = ripe if end is None else min(end, ripe)
    if start >= end:
        raise ConfigError(
            f"There is nothing from {describe_time(start)} to {describe_time(end)}. --from must be "
            "before --to, and long enough ago for the clicks to have come."
        )
    cluster = stack.enter_context(closing(KafkaCluster(config.kafka)))
    model.state.topic_events = config.events
    return open_topics(config, join, cluster, (start, end))
