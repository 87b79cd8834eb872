import json
import os
import re
import shutil
import signal
import subprocess
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pexpect
import pytest

from handrail.cli import main
from tests.analysis.samples import data_of_page, swe_agent
from tests.analysis.serving import serving
from tests.analysis.test_export import KEYS
from tests.scripting import HANDRAIL
from tests.support import eventually


def get(url, path, host=None):
    connection = HTTPConnection(url.split("/")[2], timeout=20)
    connection.request(
        "GET", urlsplit(url).path.removesuffix("/") + path, headers={"Host": host} if host else {}
    )
    response = connection.getresponse()
    return response.status, response.read().decode()


def only_id(url):
    (row,) = json.loads(get(url, "/data/runs")[1])["rows"]
    return row["id"]


def test_the_command_serves_on_loopback_until_ctrl_c(tmp_path, capsys):
    command = [*HANDRAIL, "view", swe_agent(tmp_path / "a.traj")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url, port = re.search(
                r"(http://127\.0\.0\.1:(\d+)/\S+)", process.stdout.readline()
            ).groups()
            assert json.loads(get(url, "/data/runs")[1])["rows"][0]["name"] == "a"
            assert main(["view", str(tmp_path), "--port", port]) == 2
            assert f"cannot use port {port}" in capsys.readouterr().err
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:9", 200), ("example.com", 403), ("localhost.example.com", 403)],
)
def test_the_host_header(tmp_path, host, status):
    with serving(swe_agent(tmp_path / "a.traj")) as url:
        assert [get(url, path, host)[0] for path in ("/", f"/data/run/{only_id(url)}")] == [
            status
        ] * 2


def test_only_the_given_runs_are_served(tmp_path):
    other = swe_agent(tmp_path / "b.traj")
    paths = ["/b.traj", "/data/run/2", "/data/run/../b.traj", f"/data/run/{other}", "/app.js"]
    with serving(swe_agent(tmp_path / "a.traj")) as url:
        assert {get(url, path)[0] for path in paths} == {404}
        version = json.loads(get(url, f"/data/run/{only_id(url)}")[1])["version"]
        assert get(url, f"/data/run/{only_id(url)}?known={version}")[0] == 204
        (tmp_path / "a.traj").unlink()
        assert get(url, f"/data/run/{only_id(url)}?known={version}")[0] == 409


def test_a_run_from_elsewhere_reaches_no_other_file(tmp_path, real):
    run = shutil.copytree(real[0], tmp_path / "run")
    (tmp_path / "private").write_text("private words")
    (run / "patch.diff").unlink()
    (run / "patch.diff").symlink_to(tmp_path / "private")
    with serving(run) as url:
        body = get(url, f"/data/run/{only_id(url)}")[1]
        assert "private words" not in body
        baseline = json.loads(body)["turns"][0]["baseline"]
        assert (
            "no such checkpoint" in get(url, f"/data/diff/{only_id(url)}/{baseline}/--output=x")[1]
        )


def test_a_shared_page_holds_no_secret_and_no_path_of_the_runs(tmp_path):
    swe_agent(tmp_path / "runs/a.traj", [("env", KEYS[0])], issue=KEYS[1], diff=KEYS[2])
    (tmp_path / "runs/bad.traj").touch()
    assert main(["view", str(tmp_path / "runs"), "--html", str(tmp_path / "page.html")]) == 0
    text = data_of_page(tmp_path / "page.html")
    assert text.count("[redacted]") >= 3
    assert not any(private in text for private in [*KEYS, str(tmp_path)])


def test_nothing_is_served_without_the_token(tmp_path):
    run = swe_agent(tmp_path / "a.traj")
    with serving(run) as url, serving(run) as other:
        host = url.rsplit("/", 2)[0]
        for wrong in (host, host + urlsplit(other).path, url[:-2], f"{host}/%C3%A9"):
            for path in ("/", "/data/runs", f"/data/run/{only_id(url)}"):
                assert get(wrong, path) == (403, "Open the address that handrail view printed.")
        assert [get(url, path)[0] for path in ("", "/", "/data/runs")] == [302, 200, 200]


def test_the_token_is_not_on_the_command_line_of_the_browser(tmp_path):
    browser, told = tmp_path / "browser", tmp_path / "told"
    browser.write_text(f'#!/bin/sh\necho "$@" > {told}.new; mv {told}.new {told}\n')
    browser.chmod(0o755)
    arguments = [*HANDRAIL[1:], "view", str(swe_agent(tmp_path / "a.traj"))]
    variables = os.environ | {"DISPLAY": "none", "BROWSER": str(browser)}
    with pexpect.spawn(HANDRAIL[0], arguments, env=variables, encoding="utf-8") as child:
        child.expect(r"(http://\S+) ")
        assert eventually(told.exists)
        opened = Path(told.read_text().strip().removeprefix("file://"))
        assert child.match[1] in opened.read_text()
        assert opened.stat().st_mode & 0o777 == 0o600
        child.sendintr()
        child.expect(pexpect.EOF)
    assert not opened.exists()
