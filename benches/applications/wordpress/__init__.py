"""Debian's WordPress on MariaDB, under nginx and PHP-FPM: its pages and its REST API."""

import json
import os
import shutil
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from applications.application import REPORTERS, Application, Instance
from applications.database import Database
from applications.workload import USERS, Draw, HttpWrite, Read
from harness.lab import Lab, configuration, free_port, wait_for_listener

HERE = Path(__file__).parent
API = "/wp-json/wp/v2"
POSTS, CATEGORIES, TAGS, PAGES = 100, 8, 20, 5


class WordPress(Application):
    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        self.database = Database(lab, "mysql")
        self._last_dates: Counter[str] = Counter()
        self.site = lab.directory("wordpress") / "site"
        shutil.copytree("/usr/share/wordpress", self.site, ignore_dangling_symlinks=True)
        shutil.copy(HERE / "wp-config.php", self.site)
        plugins = self.site / "wp-content" / "mu-plugins"
        plugins.mkdir(exist_ok=True)
        shutil.copy(REPORTERS / "wordpress" / "seawall-reporter.php", plugins)
        self.environment = {"DATABASE_PORT": str(self.database.port)}
        seed = ["php", str(HERE / "seed.php"), str(self.site)]
        self.run_to_end([*seed, "install"], self.environment)
        self.users = json.loads(self.run_to_end([*seed, "fill"], self.environment))

    def start(self, environment: Mapping[str, str]) -> Instance:
        instance, folder = Instance(), self.lab.directory("wordpress-server")
        fpm_port = free_port()
        head_bytes = int(os.environ.get("SEAWALL_REPORT_LIMIT", 3072)) + 1024
        values = {"port": instance.port, "fpm_port": fpm_port, "site": self.site}
        for name in ("wordpress-fpm.conf", "wordpress-nginx.conf"):
            (folder / name).write_text(configuration(name, **values, head_bytes=head_bytes))
        fpm = [str(max(Path("/usr/sbin").glob("php-fpm*"))), "-FRO", "-y", "wordpress-fpm.conf"]
        instance.process = self.lab.spawn(fpm, folder, True, {**self.environment, **environment})
        nginx = ["nginx", "-e", "stderr", "-p", str(folder), "-c", "wordpress-nginx.conf"]
        wait_for_listener(self.lab.spawn(nginx, folder), instance.port)
        wait_for_listener(instance.process, fpm_port)
        instance.access_log = folder / "access.log"
        return instance

    def credentials(self, user: int, path: str) -> dict[str, str]:
        """A browser's login cookie for pages, and an application password for the API."""
        name = "Authorization" if path.startswith(API) else "Cookie"
        return {name: self.users[user - 1][name]}

    def read(self, draw: Draw) -> Read:
        post = draw.zipf(POSTS)
        return draw.read(
            {
                "post": (35, f"/post-{post}/"),
                "home": (12, "/"),
                "older posts": (3, f"/page/{1 + draw.zipf(8)}/"),
                "category": (8, f"/category/category-{draw.zipf(CATEGORIES)}/"),
                "tag": (4, f"/tag/tag-{draw.zipf(TAGS)}/"),
                "page": (6, f"/page-{draw.zipf(PAGES)}/"),
                "search": (2, f"/?s=topic{draw.zipf(TAGS)}"),
                "feed": (3, "/feed/"),
                "API post": (12, f"{API}/posts/{1000 + post}"),
                "API posts": (6, f"{API}/posts?page={draw.zipf(5)}"),
                "API comments": (7, f"{API}/comments?post={1000 + post}"),
                "API categories": (2, f"{API}/categories"),
            }
        )

    def http_write(self, draw: Draw) -> HttpWrite:
        post, text, user = 1000 + draw.zipf(POSTS), draw.text(), draw.zipf(USERS)
        new = {"title": text, "content": text, "status": "publish"}
        writes: dict[str, tuple[int, tuple[str, Mapping[str, object]]]] = {
            "comment": (55, ("comments", {"post": post, "content": text})),
            "edit": (25, (f"posts/{post}", {"content": text})),
            "retag": (5, (f"posts/{post}", {"categories": [1 + draw.zipf(CATEGORIES)]})),
            "publish": (10, ("posts", new)),
            "profile": (5, ("users/me", {"name": text})),
        }
        _, (path, body) = draw.weighted(writes)
        if path in ("comments", "posts"):
            body = {**body, "date_gmt": self._next_date(path)}
        return HttpWrite("POST", f"{API}/{path}", user, body)

    def _next_date(self, collection: str) -> str:
        """Never the same second twice. Rows that tie in a list sorted by date come in any order."""
        second = max(int(time.time()), self._last_dates[collection] + 1)
        self._last_dates[collection] = second
        return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))

    def sql_write(self, draw: Draw) -> str:
        post, text = 1000 + draw.zipf(POSTS), draw.text()
        comments = f"where comment_post_ID = {post} order by comment_ID limit 1"
        tag = f"tag-{draw.zipf(TAGS)}"
        return draw.weighted(
            {
                "title": (40, f"update wp_posts set post_title = '{text}' where ID = {post}"),
                "moderate": (35, f"update wp_comments set comment_content = '{text}' {comments}"),
                "delete": (10, f"delete from wp_comments {comments}"),
                "tag": (10, f"update wp_terms set name = '{text}' where slug = '{tag}'"),
                "option": (
                    5,
                    f"update wp_options set option_value = '{text}'"
                    " where option_name = 'blogdescription'",
                ),
            }
        )[1]
