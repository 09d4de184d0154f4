"""Reads what deploy/ holds."""

import re
import subprocess
from typing import NamedTuple

import orjson
import yaml

from tests.services import ROOT

DEPLOY = ROOT / "deploy"


class Process(NamedTuple):
    arguments: list[str]
    variables: dict[str, str | None]  # None for a secret


def validator(*arguments):
    command = [ROOT / "scripts" / "validators", *arguments]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def read_yaml(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def compose_services():
    return read_yaml("compose.yaml")["services"]


def compose_processes():
    return {
        name: Process(service["command"], service["environment"])
        for name, service in compose_services().items()
        if "build" in service and "entrypoint" not in service
    }


def manifests():
    return [
        manifest
        for listing in sorted(DEPLOY.glob("kubernetes/**/kustomization.yaml"))
        for name in read_yaml(listing)["resources"]
        for manifest in yaml.safe_load_all((listing.parent / name).read_text())
    ]


def containers():
    return {
        container["name"]: container
        for manifest in manifests()
        if "template" in manifest["spec"]
        for container in manifest["spec"]["template"]["spec"]["containers"]
    }


def kubernetes_processes():
    return {
        name: Process(
            container["args"],
            {each["name"]: each.get("value") for each in container.get("env", [])},
        )
        for name, container in containers().items()
    }


def alert_rules():
    groups = read_yaml("prometheus/alerts.yml")["groups"]
    return {rule["alert"]: rule["expr"] for group in groups for rule in group["rules"]}


def dashboard_queries():
    """As Grafana sends them, with all models chosen."""
    dashboard = orjson.loads((DEPLOY / "grafana" / "dashboard.json").read_bytes())
    (chooser,) = (each for each in dashboard["templating"]["list"] if each["name"] == "model")
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", chooser["query"]).groups()
    return [f"count by ({label}) ({metric})"] + [
        target["expr"].replace("$model", chooser["allValue"]).replace("$__rate_interval", "20s")
        for panel in dashboard["panels"]
        for target in panel.get("targets", [])
    ]
