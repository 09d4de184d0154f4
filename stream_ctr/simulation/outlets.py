"""Where simulated traffic goes: a pair of log files, or a pair of Kafka topics."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from stream_ctr.config import KafkaSettings
from stream_ctr.errors import ConfigError
from stream_ctr.simulation.pacing import Chunk

Outlet = Callable[[Chunk], None]


def log_paths(folder: Path) -> tuple[Path, Path]:
    return folder / "impressions.jsonl", folder / "clicks.jsonl"


@contextmanager
def to_logs(folder: Path, *, overwrite: bool = False) -> Iterator[Outlet]:
    paths = log_paths(folder)
    try:
        if not overwrite and (taken := [path for path in paths if path.exists()]):
            raise ConfigError(f"{taken[0]} exists. Choose another folder, or add --overwrite.")
        folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            files = [stack.enter_context(path.open("wb" if overwrite else "xb")) for path in paths]

            def write(chunk: Chunk) -> None:
                for file, events in zip(files, chunk, strict=True):
                    file.write(b"\n".join([*events, b""]))

            yield write
    except OSError as error:
        reason = "it is not a folder" if folder.is_file() else error.strerror
        raise ConfigError(f"Cannot write logs in {folder}: {reason}.") from None


@contextmanager
def to_kafka(settings: KafkaSettings, *, partitions: int = 1) -> Iterator[Outlet]:
    """Creates the topics that are absent. Each chunk is delivered before the next is taken."""
    from stream_ctr.sources.kafka.cluster import KafkaCluster
    from stream_ctr.sources.kafka.publisher import Publisher

    if settings.impressions_topic == settings.clicks_topic:
        raise ConfigError(f"Impressions and clicks cannot share the topic {settings.clicks_topic}.")
    with closing(KafkaCluster(settings)) as cluster:
        cluster.create_topics([settings.impressions_topic, settings.clicks_topic], partitions)
    with Publisher(settings) as publisher:

        def publish(chunk: Chunk) -> None:
            for event in chunk.impressions:
                publisher.send(settings.impressions_topic, event)
            for event in chunk.clicks:
                publisher.send(settings.clicks_topic, event)
            publisher.flush()

        yield publish
