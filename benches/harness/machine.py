"""Says what the figures were measured on."""

import os
import platform
import re
import subprocess
from pathlib import Path


def describe(binary: Path) -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / (1 << 30)
    programs = {
        "Seawall": [str(binary), "--version"],
        "HAProxy": ["haproxy", "-v"],
        "nginx": ["nginx", "-v"],
        "Varnish": ["varnishd", "-V"],
        "Redis": ["redis-server", "--version"],
        "wrk": ["wrk", "--version"],
    }
    versions = ", ".join(f"{name} {_version(command)}" for name, command in programs.items())
    return (
        f"{os.cpu_count()} cores of {models[0] if models else platform.machine()}, "
        f"{memory:.0f} GiB, Linux {platform.release().partition('-')[0]}; {versions}"
    )


def _version(command: list[str]) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    found = re.search(r"\d+\.\d+\.\d+", done.stdout + done.stderr)
    return found[0] if found else "(unknown version)"
