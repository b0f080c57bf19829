"""wafer, a Django application that runs conferences, on PostgreSQL: its pages and its API."""

import json
from collections.abc import Mapping
from pathlib import Path

from applications.application import INSTALLED, REPORTERS, Application, Instance
from applications.database import Database
from applications.workload import Draw, HttpWrite, Read
from harness.lab import Lab, wait_for_listener

HERE = Path(__file__).parent
PYTHON = str(INSTALLED / "wafer" / "bin" / "python")
TALKS, SPEAKERS, PAGES, SPONSORS, EDITORS = 60, 40, 10, 6, 2
CSRF_SECRET = "c" * 32


class Wafer(Application):
    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self.database = Database(lab, "postgres")
        self.environment = {
            "DATABASE_PORT": str(self.database.port),
            "DJANGO_SETTINGS_MODULE": "wafer_settings",
            "PYTHONPATH": f"{HERE}:{REPORTERS / 'python'}",
        }
        seed = [PYTHON, str(HERE / "seed.py")]
        self.sessions = json.loads(self.run_to_end(seed, self.environment))

    def start(self, environment: Mapping[str, str]) -> Instance:
        instance, folder = Instance(), self.lab.directory("wafer")
        command = [PYTHON, "-m", "gunicorn", "--threads=4", f"--bind={instance.address}"]
        command += ["--access-logfile=access.log", "--no-control-socket", "wafer.wsgi"]
        instance.process = self.lab.spawn(
            command, folder, True, {**self.environment, **environment}
        )
        instance.access_log = folder / "access.log"
        wait_for_listener(instance.process, instance.port)
        return instance

    def credentials(self, user: int, path: str) -> dict[str, str]:
        return {"Cookie": f"sessionid={self.sessions[user - 1]}; csrftoken={CSRF_SECRET}"}

    def read(self, draw: Draw) -> Read:
        talk = draw.zipf(TALKS)
        return draw.read(
            {
                "talk": (30, f"/talks/{talk}-talk-{talk}/"),
                "home": (12, "/"),
                "page": (14, f"/page-{draw.zipf(PAGES)}/"),
                "talks": (6, "/talks/"),
                "speakers": (2, "/talks/speakers/"),
                "profile": (12, f"/users/user{draw.zipf(SPEAKERS)}/"),
                "sponsors": (3, "/sponsors/"),
                "sponsor": (3, f"/sponsors/{draw.zipf(SPONSORS)}/"),
                "API talk": (14, f"/talks/api/talks/{talk}/"),
                "API talks": (4, f"/talks/api/talks/?limit=10&offset={10 * (draw.zipf(6) - 1)}"),
            }
        )

    def http_write(self, draw: Draw) -> HttpWrite:
        talk, text, speaker = (
            f"/talks/api/talks/{draw.zipf(TALKS)}/",
            draw.text(),
            draw.zipf(SPEAKERS),
        )
        link = {"description": text, "url": "https://example.com/slides"}
        new = {"title": text, "abstract": text, "talk_type": 1, "status": "S"}
        new |= {"authors": [speaker], "corresponding_author": speaker}
        writes: dict[str, tuple[int, tuple[str, str, object]]] = {
            "edit": (50, ("PATCH", talk, {"abstract": text})),
            "link": (20, ("POST", f"{talk}urls/", link)),
            "speakers": (15, ("PATCH", talk, {"authors": [speaker]})),
            "submit": (15, ("POST", "/talks/api/talks/", new)),
        }
        _, (method, path, body) = draw.weighted(writes)
        return HttpWrite(method, path, draw.zipf(EDITORS), body, {"X-CSRFToken": CSRF_SECRET})

    def sql_write(self, draw: Draw) -> str:
        text, talk, user = draw.text(), draw.zipf(TALKS), draw.zipf(SPEAKERS)
        page = f"where slug = 'page-{draw.zipf(PAGES)}'"
        flip = "case status when 'A' then 'C' else 'A' end"
        return draw.weighted(
            {
                "bio": (30, f"update users_userprofile set bio = '{text}' where user_id = {user}"),
                "name": (20, f"update auth_user set last_name = '{text}' where id = {user}"),
                "page": (25, f"update pages_page set _content_rendered = '{text}' {page}"),
                "cancel": (25, f"update talks_talk set status = {flip} where talk_id = {talk}"),
            }
        )[1]
