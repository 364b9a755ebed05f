"""What the names of apps, services, endpoints and labels may be."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ._errors import Error, quote

_APP = re.compile(r"[A-Za-z0-9._-]{1,64}")
_SERVICE = re.compile(r"[A-Za-z0-9._-]{1,128}")
_ENDPOINT = re.compile(r"(?:(?![/*])[!-~]){1,254}")
_LABEL_NAME = re.compile(r"[A-Za-z0-9._/-]{1,63}")
_LABEL_VALUE = re.compile(r"[A-Za-z0-9._/+-]{1,128}")


def _check(pattern: re.Pattern[str], name: str, what: str, rule: str) -> None:
    if not isinstance(name, str) or not pattern.fullmatch(name):
        raise Error("bad_request", f"{quote(name)} is not {what}: use 1 to {rule}")


def check_app(name: str) -> None:
    _check(_APP, name, "an app's name", "64 ASCII letters, digits, '.', '_' and '-'")


def check_service(name: str) -> None:
    _check(_SERVICE, name, "a service's name", "128 ASCII letters, digits, '.', '_' and '-'")


def check_labels(labels: Mapping[str, str], limit: int) -> None:
    if len(labels) > limit:
        raise Error("bad_request", f"{len(labels)} labels are over the limit of {limit}")
    for name, value in labels.items():
        _check(_LABEL_NAME, name, "a label's name", "63 ASCII letters, digits and '._-/'")
        _check(_LABEL_VALUE, value, "a label's value", "128 ASCII letters, digits and '._-/+'")


def split_address(address: str, *, wildcard: bool = False) -> tuple[str, str]:
    """Splits APP or NAME@APP into the endpoint, which may be empty, and the app."""
    if not isinstance(address, str):
        raise TypeError(f"an app's name is a str, not {type(address).__name__}")
    endpoint, at, app = address.rpartition("@")
    check_app(app)
    if at and not (wildcard and endpoint == "*"):
        rule = "254 visible ASCII characters other than '/' and '*'"
        _check(_ENDPOINT, endpoint, "an endpoint's name", rule)
    return endpoint, app


def split_endpoint_address(address: str) -> tuple[str, str]:
    endpoint, app = split_address(address)
    if not endpoint:
        raise Error("bad_request", f"{quote(address)} is not an endpoint's address, NAME@APP")
    return endpoint, app
