"""Progressive loss on two public click logs, with each program's default settings.

The logs and their labels are by Criteo Labs (Display Advertising Challenge, 2014) and Avazu
(Click-Through Rate Prediction, 2014). They have their own terms and are not distributed here.
"""

import csv
import gzip
import json
import math
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from benchmarks import product, vowpal
from benchmarks.report import BenchmarkError, Row, Table, expect, progress
from benchmarks.timing import scratch, time_process

LABEL = "click"
VOWPAL_DEFAULTS = ("-b", "22", "--loss_function", "logistic")
_VOWPAL_SYNTAX = re.compile(r"[\s:|]")


@dataclass(frozen=True)
class Log:
    name: str
    file: str
    delimiter: str
    ignore: tuple[str, ...] = ()
    item: tuple[str, ...] = ()


AD_COLUMNS = tuple(f"C{number}" for number in range(14, 22))
LOGS = (
    Log("Criteo", "criteo.tsv.gz", "\t"),
    Log("Avazu", "avazu.csv.gz", ",", ("id", "hour")),
    Log("Avazu, C14-C21 as the item", "avazu.csv.gz", ",", ("id", "hour"), AD_COLUMNS),
)
FOLDER_HELP = (
    f"the folder with {' and '.join(dict.fromkeys(log.file for log in LOGS))}, "
    f"each with a header and a {LABEL} column of 0 and 1"
)


def write_for_vowpal(log: Log, source: Path, target: Path) -> Counter[str]:
    """Every value becomes a category. Returns how many rows have each label."""
    labels: Counter[str] = Counter()
    with gzip.open(source, "rt", newline="") as text, target.open("w") as out:
        for row in csv.DictReader(text, delimiter=log.delimiter):
            label = row.pop(LABEL, None)
            if label not in ("0", "1"):
                raise BenchmarkError(f"{source}: row {labels.total() + 1} has no {LABEL} of 0 or 1")
            labels[label] += 1
            context, item = [], []
            for name, value in row.items():
                if value and name not in log.ignore:
                    side = item if name in log.item else context
                    side.append(_VOWPAL_SYNTAX.sub("_", f"{name}={value}"))
            out.write(f"{2 * int(label) - 1} |c {' '.join(context)} |i {' '.join(item)}\n")
    return labels


def our_loss(log: Log, source: Path, labels: Counter[str]) -> float:
    command = [product.NAME, "replay", source, "--label", LABEL, "--json"]
    for flag, columns in (("--ignore", log.ignore), ("--item", log.item)):
        command += [flag, ",".join(columns)] if columns else []
    figures = json.loads(time_process(command).stdout)
    expect(f"Rows learned by {product.NAME}", figures["learned"], labels.total())
    expect(f"Clicks learned by {product.NAME}", figures["positives"], labels["1"])
    return figures["log_loss"]


def compare(log: Log, source: Path) -> list[Row]:
    progress(f"  {log.name}")
    peers = {vowpal.NAME: ()} | ({f"{vowpal.NAME}, -q ci": ("-q", "ci")} if log.item else {})
    with scratch() as folder:
        try:
            labels = write_for_vowpal(log, source, folder / "rows.vw")
        except (OSError, EOFError, UnicodeError, csv.Error) as error:
            raise BenchmarkError(f"Cannot read {source}: {error}") from error
        if len(labels) < 2:
            raise BenchmarkError(f"{source} needs rows both with and without a click")
        count = labels.total()
        losses = {product.NAME: our_loss(log, source, labels)}
        for name, options in peers.items():
            losses[name] = vowpal.learn(
                folder / "rows.vw", count, *VOWPAL_DEFAULTS, *options
            ).log_loss
    entropy = -sum(rows / count * math.log(rows / count) for rows in labels.values())
    return [
        {
            "log": log.name,
            "rows": count,
            "program": name,
            "log_loss": loss,
            "normalized_entropy": loss / entropy,
        }
        for name, loss in losses.items()
    ]


def run(data: Path) -> Table:
    return Table(
        "Accuracy with default settings",
        [row for log in LOGS for row in compare(log, data.resolve() / log.file)],
        "Losses are progressive, and lower is better. Avazu's id and hour are left out.\n"
        f"{vowpal.NAME} gets every value as a category, with {' '.join(VOWPAL_DEFAULTS)}.\n"
        "Logs and labels: Criteo Labs (Display Advertising Challenge, 2014) and\n"
        "Avazu (Click-Through Rate Prediction, 2014).",
    )
