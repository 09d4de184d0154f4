"""The commands that list, keep, move and delete models."""

from pathlib import Path
from typing import Annotated, Any

import typer

from stream_ctr.cli import options
from stream_ctr.cli.columns import columns
from stream_ctr.cli.output import print_json, print_result
from stream_ctr.cli.stores import opened
from stream_ctr.errors import ConfigError

Name = Annotated[str, typer.Argument(metavar="MODEL[@VERSION]", show_default=False)]


def models(
    store: options.Store = None, config: options.ConfigFile = None, as_json: options.Json = False
) -> None:
    """List the store's models, and the versions kept of each."""
    from stream_ctr.training.versions.shelf import list_models

    with opened(config, store) as (found, _):
        listed = list_models(found)
    if as_json:
        print_json(listed)
    elif not listed["models"]:
        print(f"{found.address} has no models.")
    else:
        rows = [("MODEL", "VERSION", "COMMITTED", "LEARNED", "LOG LOSS", "SIZE", "")]
        rows += [row for model in listed["models"] for row in _rows(model)]
        print("\n".join(columns(rows, "<<<>>><")))


def _rows(model: dict[str, Any]) -> list[Any]:
    def row(name: str, entry: dict[str, Any], **notes: object) -> tuple[str, ...]:
        said = ", ".join(note.replace("_", " ") for note, holds in notes.items() if holds)
        if entry["learned"] is None:
            return name, "lost or damaged", "", "", "", "", said
        loss = "" if entry["log_loss"] is None else f"{entry['log_loss']:.4f}"
        figures = f"{entry['learned']:,}", loss, f"{entry['bytes'] / 1e6:,.1f} MB"
        return name, entry["version"], entry["committed_at"], *figures, said

    pin, served = model["pinned_version"], model["served"]
    rows = [row(model["model"], model, served=served and not pin, training=model["trainer"])]
    for kept in model["versions"]:
        pinned, on_demand = kept["version"] == pin, not kept["automatic"]
        notes = {"pinned": pinned, "on_demand": on_demand, "undone_by_a_rewind": kept["undone"]}
        rows.append(row("", kept, served=served and pinned, **notes))
    return rows


def snapshot(
    store: options.Store = None,
    model: options.Model = None,
    config: options.ConfigFile = None,
    as_json: options.Json = False,
) -> None:
    """Keep a model's latest commit as a version to roll back to, until it is deleted."""
    from stream_ctr.training.versions import shelf

    with opened(config, store, model) as (found, name):
        kept = shelf.snapshot(found, name)
    print_result(kept, f"Kept {kept['model']}@{kept['version']}.", as_json=as_json)


def export(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A new file.", show_default=False)],
    store: options.Store = None,
    model: options.Model = None,
    config: options.ConfigFile = None,
    as_json: options.Json = False,
) -> None:
    """Write a whole model to a file, which is itself a store."""
    from stream_ctr.training.versions.shelf import export_model

    with opened(config, store, model) as (found, name):
        copied = export_model(found, name, file)
    text = f"Wrote {copied['model']}, version {copied['version']}, to {file}."
    print_result(copied, text, as_json=as_json)


def import_(
    source: Annotated[
        str,
        typer.Argument(metavar="FILE", help="An export, or any store.", show_default=False),
    ],
    from_model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Which of its models. Default: the served one."),
    ] = None,
    store: options.Store = None,
    model: Annotated[
        str | None, options.setting("model", "NAME", "The copy's name. Default: the same.")
    ] = None,
    config: options.ConfigFile = None,
    as_json: options.Json = False,
) -> None:
    """Copy a model into the store, from an export or from another store."""
    from stream_ctr.store import is_url, open_store
    from stream_ctr.training.versions.shelf import copy_model

    with opened(config, store, model) as (target, name), open_store(source) as found:
        if not (is_url(source) or Path(found.address).exists()):
            raise ConfigError(f"There is no file {found.address} to import.")
        copied = copy_model(found, from_model, target, name)
    text = f"Imported {copied['model']}, version {copied['version']}, into {target.address}."
    if not copied["is_served"]:
        text += f" To serve it: stream-ctr promote {copied['model']}"
    print_result(copied, text, as_json=as_json)


def delete(
    name: Name,
    force: Annotated[bool, typer.Option("--force", help="Even if it is the served one.")] = False,
    store: options.Store = None,
    config: options.ConfigFile = None,
    as_json: options.Json = False,
) -> None:
    """Delete a model with all its versions, or one version, for good."""
    from stream_ctr.training.versions import shelf

    with opened(config, store) as (found, _):
        shelf.delete(found, name, force=force)
    print_result({"deleted": name}, f"Deleted {name}.", as_json=as_json)
