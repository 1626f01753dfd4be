"""Installing beside a host's own packages."""

import tomllib
from importlib.metadata import version

from helpers import ROOT

from comfyui_mvedit import install
from comfyui_mvedit.version import VERSION


def test_the_two_statements_of_the_version_agree():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["version"] == VERSION


def test_a_wheel_holds_every_package_but_the_developers():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = [path.parent.relative_to(ROOT).parts for path in ROOT.glob("[!.]*/**/__init__.py")]
    shipped = [parts for parts in folders if parts[0] not in ("tools", "benchmarks")]
    assert set(listed[1:]) == {".".join(("comfyui_mvedit", *parts)) for parts in shipped}


def test_installing_refuses_to_change_a_package_of_the_host(capfd):
    assert f"transformers==={version('transformers')}" in install.pins()
    assert not [pin for pin in install.pins() if pin.startswith(("diffusers", "huggingface"))]
    assert not install.pip_install(["--dry-run", "--no-index", f"numpy!={version('numpy')}"])
    assert f"numpy==={version('numpy')}" in capfd.readouterr().err
