"""Writes a new model that has trees, and has learned nothing."""

from stream_ctr.analysis.trees.study import Grown
from stream_ctr.config import Config
from stream_ctr.errors import ConfigError
from stream_ctr.store.base import Store
from stream_ctr.store.catalog import split_name
from stream_ctr.store.history import read_head
from stream_ctr.training.rejects import Rejects
from stream_ctr.training.runtime import Runtime
from stream_ctr.training.session import Trainer


def insist_on_new_name(store: Store, name: str) -> None:
    if split_name(name)[1]:
        raise ConfigError(f"--model should be a new name, and {name!r} names a kept version.")
    if read_head(store, name):
        raise ConfigError(
            f"{store.address} has a model {name!r} already, and its weights mean nothing with "
            "other trees. Choose a new name for --model, and promote it once it has learned."
        )


def plant(store: Store, name: str, config: Config, grown: Grown) -> None:
    config = config.model_copy(update={"model": name, "features": grown.features})
    trainer = Trainer(config, store, Rejects("nowhere", list.clear), Runtime(), stand_by=False)
    with trainer.session() as (model, committer):
        insist_on_new_name(store, name)  # under the lease, as fitting took a while
        model.state.warm_up, model.has_changed = grown.warm_up, True
        committer.commit()
