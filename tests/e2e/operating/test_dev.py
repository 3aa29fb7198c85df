"""What `./dev` says on releases that it cannot build on."""

import os
import subprocess

import pytest

from local_worker import ROOT
from support.namespaces import ISOLATED, needs_namespaces


@needs_namespaces
@pytest.mark.parametrize(
    ("name", "codenames", "is_too_old"),
    [
        ("Debian GNU/Linux 11 (bullseye)", "VERSION_CODENAME=bullseye", True),
        ("Ubuntu 22.04.5 LTS", "VERSION_CODENAME=jammy\nUBUNTU_CODENAME=jammy", True),
        ("Linux Mint 21.3", "VERSION_CODENAME=virginia\nUBUNTU_CODENAME=jammy", True),
        ("Debian GNU/Linux 13 (trixie)", "VERSION_CODENAME=trixie", False),
        ("Ubuntu 24.04.1 LTS", "VERSION_CODENAME=noble\nUBUNTU_CODENAME=noble", False),
    ],
)
def test_an_old_release_is_told_before_anything_is_installed(tmp_path, name, codenames, is_too_old):
    (tmp_path / "os-release").write_text(f'PRETTY_NAME="{name}"\n{codenames}\n')

    # No package is there, and the first attempt to install one ends the run.
    for program in "dpkg-query", "apt-get":
        (tmp_path / program).write_text("#!/bin/sh\nexit 100\n")
        (tmp_path / program).chmod(0o755)

    script = 'mount --bind os-release /etc/os-release && exec "$0" build'
    result = subprocess.run(
        [*ISOLATED, "sh", "-c", script, ROOT / "dev"],
        cwd=tmp_path,
        env={"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )

    assert (f"{name} are too old. Use Debian 12" in result.stderr) == is_too_old
    assert ("dev: installing" in result.stderr) != is_too_old
    assert result.returncode == (1 if is_too_old else 100)
