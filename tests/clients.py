"""The libraries of the `clients` dependency group, which a checkout may lack."""

import importlib
import importlib.util

from tests.harness import need


def need_library(name):
    package = name.partition(".")[0]
    found = importlib.util.find_spec(package) and importlib.util.find_spec(name)
    need(found, f"{name}: pip install --group clients")


def library(name):
    need_library(name)
    return importlib.import_module(name)
