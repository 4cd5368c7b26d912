"""Run the daemon: read clicks from Kafka, keep their sessions valued, publish flags."""

import argparse

from kmcd import config


def configure(parser: argparse.ArgumentParser) -> None:
    config.add_options(parser, "brokers", "prefix", "data_dir", "http")


def run(args: argparse.Namespace) -> None:
    from kmcd.supervisor import supervise

    supervise(config.load(args))
