"""What a reporter adds to a request of 20 statements, each a look-up by primary key."""

import sys
import time
from contextlib import closing
from http.client import HTTPConnection
from statistics import median

from servers import APPLICATIONS, KEY, Servers

WARM_UP, ROUNDS = 200, 400


def milliseconds(connection: HTTPConnection, fill: bool) -> float:
    started = time.perf_counter()
    connection.request("GET", "/twenty", headers={"Seawall-Report": KEY} if fill else {})
    response = connection.getresponse()
    response.read()
    assert response.status == 200 and ("Seawall-Reads" in response.headers) == fill
    return (time.perf_counter() - started) * 1000


def main() -> None:
    print("| Application | Reporter off | A fill adds | Another request adds |\n|---|--:|--:|--:|")
    with Servers() as servers:
        servers.start_databases()
        for name in sys.argv[1:] or APPLICATIONS:
            with (
                servers.application(name, SEAWALL_REPORT_KEY="") as off,
                servers.application(name) as on,
                closing(HTTPConnection("127.0.0.1", off.port)) as to_off,
                closing(HTTPConnection("127.0.0.1", on.port)) as to_on,
            ):
                # Each process is asked in turn, so that neither is warmer or meets other noise.
                turns = [(to_off, False), (to_on, True), (to_off, False), (to_on, False)]
                rounds = [[milliseconds(*turn) for turn in turns] for _ in range(WARM_UP + ROUNDS)]
            base, fill, _, other = map(median, zip(*rounds[WARM_UP:], strict=True))
            added = [f"{ms - base:.2f} ms ({ms / base - 1:.1%})" for ms in (fill, other)]
            print(f"| {name} | {base:.2f} ms | {added[0]} | {added[1]} |", flush=True)


if __name__ == "__main__":
    main()
