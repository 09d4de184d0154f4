from typing import Annotated

import typer

from stream_ctr.cli import options
from stream_ctr.cli.options import setting
from stream_ctr.cli.output import print_report, print_result
from stream_ctr.errors import StoppedError

# It takes the same flags, so that one set of them serves a trainer and its workers.
JOIN_HELP = "Be one of a group of workers that encode impressions for `train --examples-topic`."


def train(
    context: typer.Context,
    kafka: options.Kafka = None,
    impressions_topic: options.ImpressionsTopic = None,
    clicks_topic: options.ClicksTopic = None,
    examples_topic: Annotated[
        str | None,
        setting("examples-topic", "NAME", "Where `join` workers publish encoded impressions."),
    ] = None,
    store: Annotated[str | None, setting("store", "URL|PATH", "A Redis URL or a file.")] = None,
    model: options.Model = None,
    config: options.ConfigFile = None,
    window: options.Window = None,
    grace: Annotated[
        str | None,
        setting("grace", "TIME", "How long events may take to reach Kafka. Default: 30s."),
    ] = None,
    until_caught_up: Annotated[
        bool, typer.Option("--until-caught-up", help="Take what the topics hold now, then exit.")
    ] = False,
    hold_limit: Annotated[
        str | None,
        setting(
            "hold-limit", "TIME", "With --until-caught-up, fail once learning is held this long."
        ),
    ] = None,
    rejects: options.RejectsFile = None,
    dead_letter_topic: Annotated[
        str | None, setting("dead-letter-topic", "NAME", "Send bad events here, not to a file.")
    ] = None,
    skip_gap: Annotated[
        bool, typer.Option("--skip-gap", help="Carry on past records that Kafka has deleted.")
    ] = False,
    metrics_port: Annotated[
        int | None,
        setting("metrics-port", "N", "Serve /metrics, /healthz and /readyz.", min=0, max=65535),
    ] = None,
    metrics_host: Annotated[
        str, setting("metrics-host", "HOST", "The address to serve them on. Default: 127.0.0.1.")
    ] = "127.0.0.1",
    no_guard: options.NoGuard = False,
    as_json: options.Json = False,
    log_format: options.LogFormat = None,
) -> None:
    """Learn from Kafka, exactly once, and keep the model in the store up to date."""
    from stream_ctr.cli.signals import stoppable_runtime

    runtime = stoppable_runtime()
    from stream_ctr.config import load_config
    from stream_ctr.training.live import run as live

    settings = {
        "store": store,
        "model": model,
        "rejects": rejects,
        "join.window": window,
        "join.grace": grace,
        **options.kafka_settings(kafka, impressions_topic, clicks_topic),
        "kafka.examples_topic": examples_topic,
        "kafka.dead_letter_topic": dead_letter_topic,
        "guard.enabled": False if no_guard else None,
        "guard.hold_limit": hold_limit,
    }
    loaded = load_config(config, settings)
    metrics_at = None if metrics_port is None else (metrics_host or "127.0.0.1", metrics_port)
    if context.info_name == "join":
        from stream_ctr.training.scale.working import work

        done = work(loaded, until_caught_up=until_caught_up, metrics_at=metrics_at, runtime=runtime)
        counts = done["worker"]
        text = f"Published {counts['examples']:,} examples in {counts['blocks']:,} blocks."
        print_result({"model": done["model"], **counts}, text, as_json=as_json)
    else:
        report = live.train(
            loaded,
            until_caught_up=until_caught_up,
            skip_gap=skip_gap,
            metrics_at=metrics_at,
            runtime=runtime,
        )
        print_report(report, as_json=as_json)
    if until_caught_up and runtime.stopping:
        raise StoppedError("Stopped before catching up. Run the same command to resume.")
