"""The self-test's report, which users paste into public bug reports."""

import os
import platform
import re
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from ...version import VERSION

PACKAGES = "torch", "warp-lang", "numpy", "transformers", "diffusers", "huggingface-hub", "xatlas"


@dataclass(frozen=True)
class Outcome:
    """How one check ended."""

    check: str
    passed: bool
    text: str
    seconds: float


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "absent"


def without_user_name(text: str) -> str:
    """Returns `text` without the user's name, which error messages give away in their paths."""
    # Windows may spell the folder by its short name.
    text = re.sub(r"(?i)([\\/](?:users|home)[\\/]+)[^\\/\n]+(?=[\\/])", r"\1<user>", text)
    names = {Path.home().name, os.environ.get("USERNAME", ""), os.environ.get("USER", "")} - {""}
    for name in sorted(names, key=len, reverse=True):
        text = re.sub(rf"(?i)(?<![^\W_]|<){re.escape(name)}(?![^\W_])", "<user>", text)
    return text


def report(host: str, outcomes: list[Outcome]) -> str:
    """Returns the report on `outcomes`, under the versions of all that bears on them."""
    failed = sum(not outcome.passed for outcome in outcomes)
    lines = [
        f"ComfyUI-MVEdit {VERSION} self-test: "
        + (f"{failed} of {len(outcomes)} checks FAILED" if failed else "passed"),
        f"{platform.system()} {platform.release()} {platform.machine()}, Python {platform.python_version()}",
        host,
        ", ".join(f"{package} {_version(package)}" for package in PACKAGES),
    ]
    for outcome in outcomes:
        verdict = "ok" if outcome.passed else "FAILED"
        lines += ["", f"{outcome.check}: {verdict}, {outcome.seconds:.0f} s"]
        lines += [f"  {line}" for line in without_user_name(outcome.text).splitlines()]
    return "\n".join(lines)
