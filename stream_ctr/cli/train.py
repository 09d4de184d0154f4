"""`train` and `join` take the same flags, so that one set of them serves a trainer and its workers."""

from typing import Annotated

from stream_ctr.cli import flags as shared
from stream_ctr.cli.declare import setting, switch, within
from stream_ctr.cli.figures import figure_lines
from stream_ctr.cli.flags import Flags
from stream_ctr.cli.takes import takes
from stream_ctr.errors import StoppedError

_takes_live_flags = takes(
    *("window", "grace", "no_guard", "hold_limit", "rejects"),
    *(*shared.TOPICS, "examples_topic", "dead_letter_topic"),
    *shared.MODEL,
)
_LOOPBACK = "127.0.0.1"
_STOPPED = "Stopped before catching up. Run the same command to resume."

UntilCaughtUp = Annotated[
    bool, switch("until-caught-up", "Take what the topics hold now, then exit.")
]
SkipGap = Annotated[
    bool, switch("skip-gap", "Let the trainer pass records that Kafka has deleted.")
]
MetricsPort = Annotated[
    int | None,
    setting(
        "metrics-port", "N", "Serve /metrics, /healthz and /readyz.", callback=within(0, 65_535)
    ),
]
MetricsHost = Annotated[str, setting("metrics-host", "ADDRESS", "The address to serve them on.")]


@_takes_live_flags
def train(
    flags: Flags,
    until_caught_up: UntilCaughtUp = False,
    skip_gap: SkipGap = False,
    metrics_port: MetricsPort = None,
    metrics_host: MetricsHost = _LOOPBACK,
) -> None:
    """Learn from Kafka, exactly once, and keep the store up to date."""
    from stream_ctr.cli.signals import stoppable_runtime

    runtime, settings = stoppable_runtime(), flags.settings
    from stream_ctr.training.live import run as live

    report = live.train(
        settings,
        until_caught_up=until_caught_up,
        skip_gap=skip_gap,
        metrics_at=_address(metrics_host, metrics_port),
        runtime=runtime,
    )
    flags.print(report, figure_lines(report))
    if until_caught_up and runtime.stopping:
        raise StoppedError(_STOPPED)


@_takes_live_flags
def join(
    flags: Flags,
    until_caught_up: UntilCaughtUp = False,
    skip_gap: SkipGap = False,
    metrics_port: MetricsPort = None,
    metrics_host: MetricsHost = _LOOPBACK,
) -> None:
    """Encode impressions for a trainer, as one of its workers.

    Give it the trainer's flags, with --examples-topic among them.
    """
    from stream_ctr.cli.signals import stoppable_runtime

    runtime, settings = stoppable_runtime(), flags.settings
    from stream_ctr.training.scale.working import work

    metrics_at = _address(metrics_host, metrics_port)
    done = work(settings, until_caught_up=until_caught_up, metrics_at=metrics_at, runtime=runtime)
    counts = done["worker"]
    text = f"Published {counts['examples']:,} examples in {counts['blocks']:,} blocks."
    flags.print({"model": done["model"], **counts}, text)
    if until_caught_up and runtime.stopping:
        raise StoppedError(_STOPPED)


def _address(host: str, port: int | None) -> tuple[str, int] | None:
    return None if port is None else (host or _LOOPBACK, port)
