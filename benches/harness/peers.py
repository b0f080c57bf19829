"""HAProxy, nginx and Varnish, each from its file in `conf`, and the servers of `floor.rs`."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness import bodies, cargo
from harness.client import get
from harness.lab import LOOPBACK, Lab, configuration, free_port, wait_for_listener
from harness.origins import Origin
from harness.proxy import Proxy

# A small response takes a 4 KiB page of tmpfs, and 128 bytes of nginx's key zone.
NGINX_ZONE_KIB_PER_MIB = 32


@dataclass(frozen=True)
class Tuning:
    memory_mib: int = 256
    origin_limit: int = 0
    """The most connections to the origin, or 0 for no limit."""
    large_bodies: bool = False
    varnish_threads: int = 200
    certificate: Path | None = None
    """Serve TLS, in HAProxy and nginx."""
    nginx_key: str = ""
    """Variables that nginx adds to its cache key."""


USUAL = Tuning()


@dataclass
class Nginx(Proxy):
    cache: Path

    def memory_bytes(self) -> int:
        """Counts the cache's files, which are in memory too."""
        size = super().memory_bytes()
        for file in self.cache.iterdir():
            with suppress(FileNotFoundError):
                size += file.stat().st_blocks * 512
        return size


def haproxy(lab: Lab, origin: Origin, tuning: Tuning = USUAL) -> Proxy:
    directory, port = lab.directory("haproxy"), free_port()
    tls = f"ssl crt {tuning.certificate}" if tuning.certificate else ""
    buffer_bytes = 131072 if tuning.large_bodies else 16384
    _configure(directory / "haproxy.cfg", port, origin, tuning, buffer_bytes=buffer_bytes, tls=tls)
    process = lab.spawn(["haproxy", "-db", "-f", "haproxy.cfg"], directory, under_test=True)
    wait_for_listener(process, port)
    return Proxy("HAProxy", process, port)


def nginx(lab: Lab, origin: Origin, tuning: Tuning = USUAL) -> Proxy:
    directory, port = lab.directory("nginx"), free_port()
    cache = lab.directory("nginx-cache", in_memory=True) / "cache"
    pem = tuning.certificate
    _configure(
        directory / "nginx.conf",
        port,
        origin,
        tuning,
        cache_directory=cache,
        zone_kib=tuning.memory_mib * NGINX_ZONE_KIB_PER_MIB,
        sendfile="on" if tuning.large_bodies else "off",
        ssl="ssl" if pem else "",
        tls=f"ssl_certificate {pem}; ssl_certificate_key {pem}.key;" if pem else "",
    )
    command = ["nginx", "-e", "stderr", "-p", str(directory), "-c", "nginx.conf"]
    process = lab.spawn(command, directory, under_test=True)
    wait_for_listener(process, port)
    return Nginx("nginx", process, port, cache)


def varnish(lab: Lab, origin: Origin, tuning: Tuning = USUAL, vcl: str = "varnish.vcl") -> Proxy:
    # Its log belongs on tmpfs, but shares a folder with compiled VCL, which must be executable.
    executable_tmpfs = not os.statvfs("/dev/shm").f_flag & os.ST_NOEXEC
    directory, port = lab.directory("varnish", in_memory=executable_tmpfs), free_port()
    _configure(directory / vcl, port, origin, tuning)
    command = ["varnishd", "-j", "none", "-F", "-T", "none", "-a", f"{LOOPBACK}:{port}"]
    command += ["-n", str(directory / "state"), "-f", str(directory / vcl)]
    command += ["-s", f"malloc,{tuning.memory_mib}m"]
    for line in configuration("varnish.params", **vars(tuning)).splitlines():
        if line and not line.startswith("#"):
            command += ["-p", line]
    process = lab.spawn(command, directory, under_test=True)
    wait_for_listener(process, port)
    get(port, "/pass/ready")
    return Proxy("Varnish", process, port)


def all_three(lab: Lab, origin: Origin, tuning: Tuning = USUAL) -> list[Proxy]:
    return [start(lab, origin, tuning) for start in (haproxy, nginx, varnish)]


def floor(lab: Lab, mode: str) -> Proxy:
    program, port = cargo.release_build("--example", "floor") / "examples" / "floor", free_port()
    command = [str(program), mode, str(port), bodies.SMALL.decode()]
    process = lab.spawn(command, lab.directory("floor"), under_test=True)
    wait_for_listener(process, port)
    return Proxy(f"Only {mode}", process, port)


def _configure(file: Path, port: int, origin: Origin, tuning: Tuning, **more: object) -> None:
    values = {"port": port, "origin": origin.address, **vars(tuning), **more}
    file.write_text(configuration(file.name, **values))
