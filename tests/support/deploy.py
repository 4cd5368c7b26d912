"""What the files under deploy/ hold."""

import json

import yaml
from jsonschema import Draft202012Validator

from tests.support.programs import ROOT

DEPLOY = ROOT / "deploy"


def alerts():
    groups = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"]
    return [rule for group in groups for rule in group["rules"]]


def dashboard():
    return json.loads((DEPLOY / "grafana/dashboards/kmcd.json").read_text())


def panels():
    return [panel for panel in dashboard()["panels"] if panel["type"] != "row"]


def validator(name):
    schema = json.loads((DEPLOY / f"schemas/{name}.v1.json").read_text())
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)
