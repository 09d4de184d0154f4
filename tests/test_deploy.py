"""deploy/ passes its own validators, and names only what exists."""

import re
import shlex
import tomllib
from pathlib import Path

import kubernetes_validate
import pytest
import typer.main
import yaml

from stream_ctr.cli.app import app
from stream_ctr.config import KafkaSettings, load_config
from stream_ctr.config.kafka import variable_of
from stream_ctr.http.settings import TOKEN_VARIABLE
from tests import deployment
from tests.deployment import DEPLOY, read_yaml, validator
from tests.services import ROOT

OLDEST_KUBERNETES = "1.27"
COMMANDS = typer.main.get_command(app).commands
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
OPERATIONS = (ROOT / "docs" / "operations.md").read_text()
BOTH = pytest.mark.parametrize(
    "processes",
    [deployment.compose_processes(), deployment.kubernetes_processes()],
    ids=["compose", "kubernetes"],
)


def parse(arguments):
    """The command's parameters. Raises if a flag does not exist or a value does not suit it."""
    name, *flags = arguments
    return COMMANDS[name].make_context(name, flags).params


def variables_of(command):
    flagless = (
        {TOKEN_VARIABLE} if command == "serve" else map(variable_of, KafkaSettings.model_fields)
    )
    return {*flagless} | {parameter.envvar for parameter in COMMANDS[command].params}


def test_compose_accepts_its_file_and_finds_what_it_mounts():
    validator("compose", "--file", DEPLOY / "compose.yaml", "config", "--quiet")
    services = deployment.compose_services().values()
    sources = [mount.split(":")[0] for service in services for mount in service.get("volumes", [])]
    assert [name for name in sources if name[0] == "." and not (DEPLOY / name).exists()] == []


def test_workers_are_off_until_asked_for_and_then_share_the_trainers_settings():
    for processes in (deployment.compose_processes(), deployment.kubernetes_processes()):
        assert "STREAM_CTR_EXAMPLES_TOPIC" not in processes["trainer"].variables
    files = "--file", DEPLOY / "compose.yaml", "--file", DEPLOY / "compose.workers.yaml"
    services = yaml.safe_load(validator("compose", *files, "config"))["services"]
    assert services["trainer"]["environment"] == services["worker"]["environment"]
    assert services["worker"]["environment"]["STREAM_CTR_EXAMPLES_TOPIC"]
    plain = deployment.compose_services()
    assert services["worker"]["deploy"]["replicas"] > plain["worker"]["deploy"]["replicas"] == 0

    (patch,) = read_yaml("kubernetes/workers/kustomization.yaml")["patches"]
    (added,) = yaml.safe_load(patch["patch"])["spec"]["template"]["spec"]["containers"]
    trainer, worker = (deployment.containers()[name] for name in (added["name"], "worker"))
    assert sorted(map(str, trainer["env"] + added["env"])) == sorted(map(str, worker["env"]))
    assert trainer["args"][1:] == worker["args"][1:]


def test_compose_pins_its_images_and_publishes_only_on_loopback():
    services = deployment.compose_services().values()
    assert {port.split(":")[0] for each in services for port in each.get("ports", [])} == {
        "127.0.0.1"
    }
    images = [service["image"] for service in services if "build" not in service]
    for image in (*images, re.search(r"^FROM (\S+)", DOCKERFILE, re.M)[1]):
        assert re.search(r":v?\d+\.\d+\.\d+", image)


def test_prometheus_and_the_health_checks_use_the_ports_that_compose_listens_on():
    services = deployment.compose_services()
    for job in read_yaml("prometheus/prometheus.yml")["scrape_configs"]:
        if "dns_sd_configs" in job:
            name, port = job["dns_sd_configs"][0]["names"][0], job["dns_sd_configs"][0]["port"]
        else:
            name, port = job["static_configs"][0]["targets"][0].split(":")
        given = parse(services[name]["command"])
        assert int(port) == given.get("port", given.get("metrics_port"))
        assert f":{port}/readyz" in services[name]["healthcheck"]["test"][-1]
        assert job["job_name"] == f"stream-ctr-{name}"


def test_the_manifests_fit_the_schemas_of_kubernetes():
    for manifest in deployment.manifests():
        kubernetes_validate.validate(manifest, OLDEST_KUBERNETES, strict=True)
    listed = {"kustomization.yaml", *read_yaml("kubernetes/kustomization.yaml")["resources"]}
    assert listed == {path.name for path in (DEPLOY / "kubernetes").glob("*.yaml")}
    assert load_config(DEPLOY / "kubernetes" / "config.toml", {}).kafka.dead_letter_topic


@pytest.mark.parametrize(
    ("name", "flag"), [("trainer", "metrics_port"), ("worker", "metrics_port"), ("scorer", "port")]
)
def test_pods_are_probed_on_the_port_that_they_listen_on(name, flag):
    container = deployment.containers()[name]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert ports[container[probe]["httpGet"]["port"]] == parse(container["args"])[flag]


@BOTH
def test_every_command_flag_and_variable_exists(processes, monkeypatch):
    given, read = set(), set()
    for arguments, variables in processes.values():
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value or "secret")
            parse(arguments)
        given |= variables.keys()
        read |= variables.keys() & variables_of(arguments[0])
    assert given == read != set()


def test_the_image_is_built_from_commands_extras_and_files_that_exist():
    parse(shlex.split(re.search(r"^RUN \S+ stream-ctr ([^\\\n]+)", DOCKERFILE, re.M)[1]))
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert set(re.search(r"stream-ctr\[(.+)\]", DOCKERFILE)[1].split(",")) <= extras.keys()
    copied = {
        name for line in re.findall(r"^COPY (.+) \S+$", DOCKERFILE, re.M) for name in line.split()
    }
    assert copied == set(re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.M))
    assert all((ROOT / name).exists() for name in copied)


def test_promtool_accepts_the_config_and_the_rules():
    validator("promtool", "check", "config", DEPLOY / "prometheus" / "prometheus.yml")
    validator("promtool", "check", "rules", DEPLOY / "prometheus" / "alerts.yml")


def test_promtool_accepts_the_relabelling_for_kubernetes():
    """Debian builds promtool without the discovery of pods, so that is left out."""
    (job,) = read_yaml("prometheus/kubernetes.yml")["scrape_configs"]
    del job["kubernetes_sd_configs"]
    Path("relabelling.yml").write_text(yaml.safe_dump({"scrape_configs": [job]}))
    validator("promtool", "check", "config", "relabelling.yml")


def test_every_alert_fires_when_it_should_and_not_before():
    cases = DEPLOY / "prometheus" / "alerts.test.yml"
    validator("promtool", "test", "rules", cases)
    assert (
        set(re.findall(r'alertname="(\w+)"', cases.read_text())) == deployment.alert_rules().keys()
    )


def test_the_dashboards_queries_parse():
    queries = deployment.dashboard_queries()
    rules = [{"record": f"query{number}", "expr": query} for number, query in enumerate(queries)]
    Path("queries.yml").write_text(yaml.safe_dump({"groups": [{"name": "all", "rules": rules}]}))
    assert f"{len(queries)} rules found" in validator("promtool", "check", "rules", "queries.yml")


def test_every_alert_has_its_section_in_the_manual():
    assert re.findall(r"^### (StreamCtr\w+)$", OPERATIONS, re.M) == list(deployment.alert_rules())
