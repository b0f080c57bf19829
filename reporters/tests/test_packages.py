"""The packages hold what they need."""

import os
import subprocess
import sys
from pathlib import Path

from servers import KEY, REPORTERS


def test_the_wheel_builds_from_the_sdist_and_imports(tmp_path: Path) -> None:
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", str(tmp_path)]
    subprocess.run([*build, REPORTERS / "python"], check=True)
    [wheel] = tmp_path.glob("seawall_reporter-*.whl")
    # -S leaves out every installed package.
    imports = [sys.executable, "-S", "-c", "from seawall_reporter import asgi, incomplete"]
    subprocess.run(imports, cwd=tmp_path, env={"PYTHONPATH": str(wheel)}, check=True)


def test_the_npm_package_installs_and_imports(tmp_path: Path) -> None:
    (tmp_path / "package.json").write_text("{}")
    subprocess.run(["npm", "pack", REPORTERS / "node"], cwd=tmp_path, check=True)
    [package] = tmp_path.glob("*.tgz")
    subprocess.run(["npm", "install", "--offline", "--no-audit", package], cwd=tmp_path, check=True)
    script = "import { incomplete } from 'seawall-reporter'; incomplete()"
    node = ["node", "--input-type=module", "--eval", script]
    subprocess.run(node, cwd=tmp_path, env={**os.environ, "SEAWALL_REPORT_KEY": KEY}, check=True)
