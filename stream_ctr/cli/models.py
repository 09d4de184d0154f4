"""The commands that list, keep, move and delete models."""

from pathlib import Path
from typing import Annotated, Any

from stream_ctr.cli import flags as shared
from stream_ctr.cli.declare import argument, option, setting, switch
from stream_ctr.cli.flags import Flags
from stream_ctr.cli.output import columns
from stream_ctr.cli.takes import takes
from stream_ctr.errors import ConfigError

Name = Annotated[str, argument("MODEL[@VERSION]", "As `stream-ctr models` lists it.")]


@takes("store")
def models(flags: Flags) -> None:
    """List the store's models, and the versions kept of each."""
    from stream_ctr.training.versions.shelf import list_models

    with flags.open_store() as store:
        found = list_models(store)
    rows = [row for model in found["models"] for row in _rows(model)]
    titles = "model", "version", "committed", "learned", "log loss", "size", ""
    flags.print(
        found, columns([titles, *rows], "<<<>>><") if rows else f"{store.address} has no models."
    )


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


@takes(*shared.MODEL)
def snapshot(flags: Flags) -> None:
    """Keep a model's latest commit as a version to roll back to."""
    from stream_ctr.training.versions import shelf

    with flags.open_store() as store:
        kept = shelf.snapshot(store, flags.settings.model)
    flags.print(kept, f"Kept {kept['model']}@{kept['version']}.")


@takes(*shared.MODEL)
def export(
    flags: Flags,
    file: Annotated[Path, argument("FILE", "The file to write.")],
    overwrite: shared.Overwrite = False,
) -> None:
    """Write a whole model to a file, which is itself a store."""
    from stream_ctr.store import open_store
    from stream_ctr.training.versions.shelf import copy_model

    with flags.open_store() as store:
        output = flags.output(file, overwrite)
        with output.draft() as draft, open_store(draft) as target:
            copied = copy_model(store, flags.settings.model, target, None)
    del copied["served"]
    text = f"Wrote {output}, with the model {copied['model']!r} at version {copied['version']}."
    flags.print(copied | {"file": str(output)}, text)


@takes("store")
def import_(
    flags: Flags,
    source: Annotated[str, argument("URL|PATH", "An export, or any store.")],
    from_model: Annotated[
        str | None, option("NAME", "Which of its models. Default: the served one.")
    ] = None,
    model: Annotated[
        str | None, setting("model", "NAME", "The copy's name. Default: the same.")
    ] = None,
) -> None:
    """Copy a model into the store, from an export or another store."""
    from stream_ctr.store import open_store
    from stream_ctr.training.versions.shelf import copy_model

    with flags.open_store(may_be_new=True) as target, open_store(source) as found:
        if shared.is_absent(source):
            raise ConfigError(f"There is no file {source} to import. Check the path.")
        copied = copy_model(found, from_model, target, flags.settings.model)
    text = f"Imported {copied['model']}, version {copied['version']}, into {target.address}."
    if not copied["served"]:
        text += f" To serve it: stream-ctr promote {copied['model']}"
    flags.print(copied, text)


@takes("store")
def delete(
    flags: Flags,
    name: Name,
    force: Annotated[bool, switch("force", "Even if it is the served one.")] = False,
) -> None:
    """Delete a model with all its versions, or one version, for good."""
    from stream_ctr.training.versions import shelf

    with flags.open_store() as store:
        shelf.delete(store, name, force=force)
    flags.print({"deleted": name}, f"Deleted {name}.")
