"""Which fields there are, by name, and how many examples had each."""

from collections import Counter

from stream_ctr.config import fold_case
from stream_ctr.features.plan import Plan, lineage
from stream_ctr.features.shapes import Shape
from stream_ctr.features.workspace import ROOT, Workspace, first_named_member

MAX_NAME_LENGTH = 300  # longer names are reported cut short


def field_names(work: Workspace, plan: Plan, shape: Shape) -> dict[int, str]:
    """The name of each member that has had a value since `present` was cleared."""
    members = work.members[: work.counts["members"][0]]
    first = first_named_member(plan)
    sources = dict(shape.fields)
    # Names are cut after their source is renamed, so that every shape cuts them alike.
    longest_path = MAX_NAME_LENGTH + max(map(len, sources), default=0)
    keys = work.keys[: work.counts["key_bytes"][0]].tobytes()
    paths, names = {ROOT: ""}, {}
    columns = members[["parent", "key_start", "key_end", "present"]][first:].tolist()
    for index, (parent, key_start, key_end, present) in enumerate(columns, first):
        key = keys[key_start:key_end].decode()
        path = paths[index] = (key if parent == ROOT else f"{paths[parent]}.{key}")[:longest_path]
        if present:
            source = next((above for above in lineage(path) if above in sources), "")
            below = path[len(source) :] if source else f".{path}"
            names[index] = fold_case(f"{sources.get(source)}{below}"[:MAX_NAME_LENGTH])
    return names


def take_census(work: Workspace, plan: Plan, shape: Shape) -> Counter[str]:
    """Count the fields of the examples written since the last census."""
    census: Counter[str] = Counter()
    present = work.members["present"]
    for index, name in field_names(work, plan, shape).items():
        census[name] += int(present[index])
    present[: work.counts["members"][0]] = 0
    return census
