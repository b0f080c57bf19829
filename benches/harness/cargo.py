"""Builds what is measured."""

import os
import shutil
import subprocess
from pathlib import Path

from harness.lab import BENCHES, require


def release_build(*selection: str) -> Path:
    """Returns the folder that the build went to."""
    require(bool(shutil.which("cargo")), "this needs Rust")
    target = BENCHES.parent / os.environ.get("CARGO_TARGET_DIR", "target")
    build = ["cargo", "build", "--release", "--locked", "--target-dir", str(target), *selection]
    built = subprocess.run(build, cwd=BENCHES.parent, check=False)
    require(built.returncode == 0, "the release build failed")
    return target / "release"
