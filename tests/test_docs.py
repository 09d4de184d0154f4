"""The manual's examples work, and it names all that there is and nothing else.

tests/manual/reader.py has the rules for which blocks are run, and how.
"""

import re
import shutil
import tomllib
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import redis
import typer.main
from kafka import KafkaAdminClient
from pydantic import BaseModel

from stream_ctr.cli.app import app
from stream_ctr.config import Config, FieldSettings, KafkaSettings
from stream_ctr.config.kafka import variable_of
from stream_ctr.http.settings import TOKEN_VARIABLE
from tests.manual.pages import PAGES, Block, steps
from tests.manual.reader import Reader
from tests.manual.shapes import assert_same_shape
from tests.services import ROOT

COMMANDS = typer.main.get_command(app).commands
FLAGS = {
    name: {flag for parameter in command.params for flag in parameter.opts} | {"--help"}
    for name, command in COMMANDS.items()
}
SECTIONS = {
    name: field.annotation
    for name, field in Config.model_fields.items()
    if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel)
}
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
SET_UP = [block for block in PAGES["start.md"].blocks if block.section == "Set up"]


def every_page(has=lambda page: True):
    chosen = {name: page for name, page in PAGES.items() if has(page)}
    return pytest.mark.parametrize("page", chosen.values(), ids=chosen)


def shell_commands(page):
    blocks = [block for block in page.blocks if block.language in ("sh", "console")]
    return [step.words for block in blocks for step in steps(block)]


def mentions(page):
    """Each piece of code in the text, and each command, as words."""
    return [span.split() for span in page.spans if span.strip()] + shell_commands(page)


@pytest.fixture(scope="module")
def after_set_up(services, tmp_path_factory):
    """The folder and the Redis keys that every guide starts from."""
    with pytest.MonkeyPatch.context() as patch, redis.Redis.from_url(services.redis) as client:
        client.flushall()
        patch.chdir(tmp_path_factory.mktemp("clone"))
        with Reader(services, patch) as reader:
            reader.follow(SET_UP)
        left = Path.cwd(), {key: client.dump(key) for key in client.scan_iter()}
    yield left
    with KafkaAdminClient(bootstrap_servers=services.kafka) as admin:
        admin.delete_topics([*{"impressions", "clicks", "examples"} & {*admin.list_topics()}])


@every_page(has=lambda page: any(block.language != "text" for block in page.blocks))
def test_the_examples_run_and_print_what_is_shown(
    page, after_set_up, services, redis_url, monkeypatch
):
    folder, keys = after_set_up
    shutil.copytree(folder, "trial")
    monkeypatch.chdir("trial")
    with redis.Redis.from_url(redis_url) as client:
        for key, value in keys.items():
            client.restore(key, 0, value)
    with Reader(services, monkeypatch) as reader:
        reader.use_services()
        reader.follow(block for block in page.blocks if block not in SET_UP)


@pytest.mark.parametrize(
    ("language", "text", "complaint"),
    [
        ("sh", "stream-ctr status --store redis://example.invalid/0", "No server"),
        ("python", "address = 'kafka1:9093'", "No server"),
        ("sh", "frobnicate", "No rule"),
        ("yaml", "a: 1", "yaml"),
        ("toml", "[join]\nwidow = '1m'", "widow"),
        (
            "json",
            '{"id": 1, "ts": 1767225600}\n{"impression": 1, "ts": 1767225601}',
            "not understood|click",
        ),
        ("python", ">>> print('Loss 0.5')\nCost 0.5", "Nothing was printed like"),
    ],
)
def test_a_bad_example_fails(language, text, complaint, services, monkeypatch):
    with pytest.raises(Exception, match=complaint):
        Reader(services, monkeypatch).follow([Block(language, [], text, "", "here")])


def test_output_may_differ_in_its_values_alone():
    assert_same_shape("1,200 read in 3.5s\n...\n-0.2  item.id=a", "+1  position=2\n7 read in 20ms")
    assert_same_shape('{"scores": [0.5, 0.1]}', '{"scores":[0.2]}')
    for shown, printed in [("1 read", "1 read, 2 late"), ('{"score": 0.5}', '{"scores": 0.5}')]:
        with pytest.raises(AssertionError):
            assert_same_shape(shown, printed)


@every_page()
def test_every_command_parses_even_if_it_is_not_run(page):
    for words in shell_commands(page):
        # A container is given the arguments after its image's name.
        starts = [i for i, word in enumerate(words) if re.fullmatch(r"stream-ctr(:.+)?", word)]
        if words[0] == "stream-ctr" or words[:2] == ["docker", "run"]:
            name, *flags = words[starts[0] + 1 :]
            flags = [word for word in flags if word != "&"]
            COMMANDS[name].make_context(name, flags[:-2] if ">" in flags else flags)


@every_page()
def test_the_flags_settings_variables_extras_and_files_that_it_names_exist(page):
    variables = {p.envvar for command in COMMANDS.values() for p in command.params}
    variables |= {*map(variable_of, KafkaSettings.model_fields), TOKEN_VARIABLE}
    variables |= {"STREAM_CTR_SERVICES"}
    files = [
        f"/{path.relative_to(ROOT)}"
        for top in ("benchmarks", "deploy", "docs", "scripts", "stream_ctr", "tests")
        for path in (ROOT / top).rglob("*")
    ]
    unknown = []
    for words in mentions(page):
        if words[0] == "stream-ctr" and words[1:] and not words[1].startswith("-"):
            words = words[1:]
            unknown += {words[0]} - COMMANDS.keys()
        is_ours = words[0].startswith("--") and page.path.name != "performance.md"  # it has peers'
        if words[0] in FLAGS or is_ours:
            known = FLAGS.get(words[0]) or set().union(*FLAGS.values())
            unknown += {word for word in words if re.fullmatch(r"--[\w-]+", word)} - known
        for word in words:
            unknown += set(re.findall(r"STREAM_CTR_\w*[A-Z]\b", word)) - variables
            if extras := re.fullmatch(r"""["']?\.\[(.+)\]["']?""", word):
                unknown += set(extras[1].split(",")) - EXTRAS.keys()
            elif re.fullmatch(r"(deploy|scripts|tests)/[\w./-]+|[\w/]+\.py", word):
                ending = f"/{word.rstrip('/')}"
                unknown += [] if any(file.endswith(ending) for file in files) else [word]
            elif (setting := re.fullmatch(r"(\w+)\.(\w+)", word)) and setting[1] in SECTIONS:
                is_file = setting[2] in ("jsonl", "toml")
                is_known = is_file or setting[2] in SECTIONS[setting[1]].model_fields
                unknown += [] if is_known else [word]
    assert unknown == []


@every_page()
def test_links_lead_somewhere(page):
    broken = []
    for link in map(urlsplit, page.links):
        target = page.path.parent / link.path if link.path else page.path
        if not link.scheme and not (
            target.exists() and (not link.fragment or link.fragment in PAGES[target.name].anchors)
        ):
            broken.append(link.geturl())
    assert broken == []


def test_the_readme_links_to_every_page():
    linked = {Path(urlsplit(link).path).name for link in PAGES["README.md"].links}
    assert PAGES.keys() - linked == {"README.md"}


def test_every_command_is_shown():
    shown = {
        words[1] if words[0] == "stream-ctr" and words[1:] else words[0]
        for name, page in PAGES.items()
        if name not in ("README.md", "architecture.md")
        for words in mentions(page)
    }
    assert COMMANDS.keys() - shown == set()


def test_every_setting_is_listed_with_its_flag_and_default():
    rows = [
        (section.strip("[]").lower(), row)
        for name in ("configuration.md", "connections.md")
        for section, row in PAGES[name].rows
        if "Setting" in row
    ]
    listed = set()
    for section, row in rows:
        names = re.findall(r"`(\w+)", row["Setting"])
        listed |= {(section, name) for name in names}
        # A default that is one plain value, and not a sentence.
        if len(names) == 1 and re.fullmatch(r"`[^`]+`|[\d.,]+", row["Default"]):
            assert_is_default(section, names[0], row["Default"].strip("`"))
    models = {**SECTIONS, "top level": Config}
    assert listed == {
        (section, name)
        for section, model in models.items()
        for name, field in model.model_fields.items()
        if not field.exclude and not (model is Config and name in SECTIONS)
    }
    assert all(name in PAGES["events.md"].path.read_text() for name in FieldSettings.model_fields)


def assert_is_default(section, name, text):
    model = SECTIONS.get(section, Config)
    try:
        value = tomllib.loads(f"value = {re.sub(r'(?<=[0-9]),', '_', text)}")["value"]
    except tomllib.TOMLDecodeError:
        value = text
    if model.model_fields[name].default is not None:  # None is worked out from other settings
        assert getattr(model.model_validate({name: value}), name) == getattr(model(), name), name
