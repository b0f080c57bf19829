"""Creates the tables and a conference, and prints the session key of each of eight users."""

import json
from typing import Any

import django
from django.apps import apps
from django.core.management import call_command
from django.test import Client

django.setup()
call_command("migrate", verbosity=0)
call_command("wafer_add_default_groups")


def create(model: str, **fields: object) -> Any:
    return apps.get_model(model).objects.create(**fields)


TEXT = "\n\n".join(["Words fill this *paragraph*. " * 12] * 3)

# With an address, a profile would ask DNS for its avatar's server.
users = [create("auth.User", username=f"user{n}", first_name=f"Name {n}") for n in range(1, 41)]
editors = create("auth.Group", name="Editors")
rights = ["add_talk", "change_talk", "add_talkurl"]
editors.permissions.set(apps.get_model("auth.Permission").objects.filter(codename__in=rights))
editors.user_set.set(users[:2])

types = [create("talks.TalkType", name=f"Type {n}", order=n) for n in range(3)]
tracks = [create("talks.Track", name=f"Track {n}", order=n) for n in range(4)]
for n in range(60):
    speaker = users[n % 40]
    fields = {"talk_type": types[n % 3], "track": tracks[n % 4], "corresponding_author": speaker}
    talk = create("talks.Talk", title=f"Talk {n + 1}", abstract=TEXT, status="A", **fields)
    talk.authors.add(speaker)
for n, slug in enumerate(["index", *(f"page-{n}" for n in range(1, 11))]):
    create(
        "pages.Page", name=slug, slug=slug, content=TEXT, include_in_menu=0 < n < 4, menu_order=n
    )
package = create("sponsors.SponsorshipPackage", name="Gold", price=1000, description=TEXT)
for n in range(1, 7):
    create("sponsors.Sponsor", name=f"Sponsor {n}", description=TEXT).packages.add(package)

browsers = [Client() for _ in range(8)]
for browser, user in zip(browsers, users, strict=False):
    browser.force_login(user)
print(json.dumps([browser.cookies["sessionid"].value for browser in browsers]))
