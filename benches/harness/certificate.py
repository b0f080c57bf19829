"""A self-signed certificate for the rows with TLS."""

import subprocess
from pathlib import Path

from harness.lab import Lab


def self_signed(lab: Lab) -> Path:
    """A P-256 certificate. Its key is beside it, with `.key` added to the name."""
    file = lab.directory("certificate") / "localhost.pem"
    command = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec"]
    command += ["-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-subj", "/CN=localhost", "-out", str(file), "-keyout", f"{file}.key"]
    subprocess.run(command, check=True, capture_output=True)
    return file
