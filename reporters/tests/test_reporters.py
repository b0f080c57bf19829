"""What every reporter must do, checked from outside over HTTP."""

import re
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest

from servers import APPLICATIONS, KEY, Answer, Application, Servers

ONE_OF_EACH = ["flask postgresql+psycopg2", "node pg-promise", "wordpress mysql"]
ID = "0123456789abcdef"


def only(*programs: str) -> pytest.MarkDecorator:
    names = [name for name in APPLICATIONS if name.startswith(programs)]
    return pytest.mark.parametrize("app", names, indirect=True)


def statements(answer: Answer) -> list[dict[str, Any]]:
    assert answer.status == 200
    assert (answer.report["v"], answer.report["complete"]) == (1, True), answer.report
    return [found for found in answer.report["statements"] if "items" in found["sql"]]


def ids(answer: Answer) -> list[int]:
    """The value in each statement, whether it is bound or stands in the text."""
    found = []
    for statement in statements(answer):
        match = re.search(r"id = (\$1|\?|\d+)", statement["sql"])
        assert match, statement
        found.append(int(match[1] if match[1].isdigit() else statement["params"][0]))
    return found


def reason(answer: Answer) -> str:
    assert answer.status == 200
    assert (answer.report["complete"], answer.report["statements"]) == (False, [])
    return str(answer.report["reason"])


def test_a_fill_reports_each_statement_once(app: Application) -> None:
    answer = app.get("/items/7,8,7")
    assert answer.body == "item 7,item 8,item 7"
    assert ids(answer) == [7, 8]


@pytest.mark.parametrize("key", [None, KEY[:-1], KEY + "x", KEY.upper(), "é" * len(KEY)])
def test_only_the_right_key_gets_a_report(app: Application, key: str | None) -> None:
    assert app.get("/items/7", key) == Answer(200, "item 7", None)


def test_the_application_never_sees_the_key_or_the_id(app: Application) -> None:
    echoed = app.get("/headers", id=ID).body
    assert "127.0.0.1" in echoed
    assert KEY not in echoed
    assert ID not in echoed
    assert ID not in app.get("/headers", key=None, id=ID).body


@pytest.mark.parametrize("path", ["/items/1", "/declared"])
def test_a_report_echoes_an_id_of_letters_and_digits(app: Application, path: str) -> None:
    for id in (ID, "Z" * 64):
        assert app.get(path, id=id).report["id"] == id
    for bad in (None, "Z" * 65, 'a"b', "é"):
        assert "id" not in app.get(path, id=bad).report


@pytest.mark.parametrize(
    ("sql", "wrote"),
    [
        ("select name as deleted from items where id = 0 for update", False),
        ("/* update */ -- a\n (SELECT 1)", False),
        ("with a as (select 1 as updated) select * from a", False),
        ("/* select */ UPDATE items set name = '' where id = 0", True),
        ("with a as (delete from items where id = 0 returning id) select * from a", True),
        ("call missing()", True),
    ],
)
def test_an_incomplete_report_says_if_it_wrote(app: Application, sql: str, wrote: bool) -> None:
    answer = app.get(f"/run/{sql.encode().hex()}")
    assert (reason(answer), answer.report.get("wrote")) == ("other", wrote or None)


@only("flask", "node pg-promise")
def test_a_write_may_follow_a_read_in_one_text(app: Application) -> None:
    assert app.get(f"/run/{b'select 1; delete from items where id = 0'.hex()}").report["wrote"]


@only("django", "flask", "fastapi")
def test_executemany_counts_as_a_write(app: Application) -> None:
    answer = app.get("/many")
    assert (reason(answer), answer.report["wrote"]) == ("other", True)


def test_a_database_that_the_user_vouched_for_is_not_named(app: Application) -> None:
    answer = app.get("/items/1")
    assert ids(answer) == [1]
    assert "database" not in answer.report


@only("django", "flask", "fastapi", "node")
def test_requests_that_wait_for_a_small_pool_keep_their_own_statements(app: Application) -> None:
    def check(first: int) -> None:
        own = [first, first + 100, first + 200]
        answer = app.get(f"/items/{','.join(map(str, own))}", KEY if first % 4 else None)
        assert answer.body == ",".join(f"item {id}" for id in own)
        assert ids(answer) == own if first % 4 else answer.report is None

    with ThreadPoolExecutor(12) as clients:
        list(clients.map(check, range(1, 49)))


@only("django", "flask", "fastapi postgresql+psycopg", "node")
def test_a_statement_that_lost_its_context_is_still_reported(app: Application) -> None:
    assert ids(app.get("/detached")) == [9]


def test_a_failed_statement_is_reported(app: Application) -> None:
    answer = app.get("/failed")
    assert answer.body == "caught"
    assert "no_items" in statements(answer)[0]["sql"]


@pytest.mark.parametrize(
    ("path", "expected"),
    [("stream", "stream"), ("large", "size"), ("second", "databases"), ("declared", "other")],
)
def test_what_cannot_be_described_is_incomplete(app: Application, path: str, expected: str) -> None:
    answer = app.get(f"/{path}")
    assert (answer.body, reason(answer)) == ("item 1", expected)
    assert ids(app.get("/items/2")) == [2]


@only("django", "wordpress")
def test_the_frameworks_cache_is_an_unseen_input(app: Application) -> None:
    assert reason(app.get("/cached")) == "cache"


@only("django-wsgi")
def test_copy_is_an_unseen_input(app: Application) -> None:
    answer = app.get("/copy")
    assert (reason(answer), answer.report["wrote"]) == ("other", True)


@only("django")
def test_the_orms_values_are_spelt(app: Application) -> None:
    assert ids(app.get("/orm")) == [5]


@only("flask")
def test_a_session_that_outlives_its_request_is_a_cache(app: Application) -> None:
    assert ids(app.get("/kept-session")) == [3]
    assert reason(app.get("/kept-session")) == "cache"


@only("flask")
def test_a_transaction_that_outlives_its_request_may_read_old_rows(app: Application) -> None:
    assert ids(app.get("/kept-transaction")) == [4]
    assert reason(app.get("/kept-transaction")) == "other"


def check_left_open(app: Application, begin: str, end: str) -> None:
    assert ids(app.get(f"/steps/{begin},read")) == [4]
    assert reason(app.get("/steps/read")) == "other"
    assert reason(app.get(f"/steps/read,{end}")) == "other"
    assert ids(app.get("/steps/read")) == [4]


@only("django", "node pg-callback", "node pg-promise", "node mysql-callback", "node mysql-execute")
def test_a_transaction_that_another_request_left_open_may_read_old_rows(app: Application) -> None:
    for _ in range(2):
        check_left_open(app, "begin", "rollback")


@only("django", "node mysql-callback", "node mysql-execute")
def test_autocommit_that_another_request_left_off_may_read_old_rows(app: Application) -> None:
    for _ in range(2):
        check_left_open(app, "autocommit-off", "autocommit-on")


@only("node pg-promise")
def test_only_a_loader_that_requests_share_is_a_cache(app: Application) -> None:
    assert [ids(app.get("/own-loader")) for _ in range(2)] == [[6], [6]]
    assert ids(app.get("/shared-loader")) == [6]
    assert reason(app.get("/shared-loader")) == "cache"


@only("node pg-promise")
def test_pg_values_and_cursors(app: Application) -> None:
    params: list[object] = [None, True, 1.5, "9007199254740993", {}, {}, {}, [1, None], {}]
    assert statements(app.get("/values"))[0]["params"] == params
    assert ids(app.get("/cursor")) == [11]


@only("node mysql-callback")
def test_mysql2_expands_names_and_lists_in_the_text(app: Application) -> None:
    sql = "select `name` from items where id in (1, 2)"
    assert statements(app.get("/expanded")) == [{"sql": sql, "params": []}]


@only("node pg-promise")
def test_a_head_that_waits_for_its_body_gets_the_later_statements(app: Application) -> None:
    assert ids(app.get("/head-first")) == [12]


@only("wordpress")
def test_the_options_that_load_before_plugins_are_reported(app: Application) -> None:
    assert "autoload" in app.get("/items/1").report["statements"][0]["sql"]


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_short_key_turns_the_reporter_off(servers: Servers, name: str) -> None:
    with servers.application(name, SEAWALL_REPORT_KEY=KEY[:15]) as app:
        assert app.get("/items/1", KEY[:15]) == Answer(200, "item 1", None)


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_higher_limit_and_an_unnamed_database(servers: Servers, name: str) -> None:
    with servers.application(name, SEAWALL_REPORT_LIMIT="20000") as app:
        assert ids(app.get("/large")) == [1]
        assert app.get("/items/1").report["database"] == "shop"
        assert reason(app.get("/second")) == "databases"


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_vouching_for_one_database_does_not_cover_another(servers: Servers, name: str) -> None:
    with servers.application(name, SEAWALL_REPORT_DATABASE="other") as app:
        assert reason(app.get("/items/1")) == "databases"
