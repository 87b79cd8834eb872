"""What the user's git history does not hold is private, wherever and whenever it was written."""

import os
import shutil
import threading

import pytest

import handrail
from handrail.cli import main
from handrail.secrets.redaction import MARK, Redactor
from handrail.site import private_secrets
from handrail.site.private_secrets import PrivateSecrets
from tests.scripting import FIX, PROJECT, bash, cli, model_flags, sent, write_script
from tests.servers import ScriptedServer
from tests.support import git, make_repo, need_program, write

SECRET = "Dummy7Hq1Zp0w"
FORMS = {
    ".env~": "DB_PASSWORD={}\n",
    "deploy/prod.sh": "#!/bin/sh\nexport PGPASSWORD='{}'\npsql\n",
    "deploy/run": "mysql --user me --password {} shop\n",
    "deploy/inline": "API_TOKEN={} ./run --fast\n",
    "deploy/Dockerfile.mine": "ENV API_SECRET {}\n",
    "deploy/vars.fish": "set -gx DB_PASSWORD {}\n",
    "deploy/pod.yaml": "env:\n  - name: DB_PASSWORD\n    value: {}\n",
    "deploy/args.yaml": "args:\n  - --api-key\n  - {}\n",
    "deploy/folded.yaml": "password: >-\n  {}\n",
    "deploy/role.sql": "CREATE ROLE app PASSWORD '{}';\n",
    "wp-config.php": "<?php\ndefine( 'DB_PASSWORD', '{}' );\n",
    "config.php": "<?php return ['password' => '{}'];\n",
    "local_settings.py": 'DATABASES = {{"default": {{"PASSWORD": "{}"}}}}\n',
    "typed.py": 'api_key: str | None = "{}"\n',
    "wrapped.py": 'SECRET_KEY = (\n    "{}"\n)\n',
    "environ.py": 'os.environ["DB_PASSWORD"] = "{}"\n',
    "default.py": 'os.getenv("DB_PASSWORD", "{}")\n',
    "fallback.js": 'const it = process.env.DB_PASSWORD || "{}";\n',
    "main.go": 'password := "{}"\n',
    ".mcp.json": '{{"args": ["serve", "--api-key", "{}"]}}\n',
    "pretty.json": '{{"args": [\n    "--api-key",\n    "{}"\n]}}\n',
    "joined.json": '{{"args": ["--token={}"]}}\n',
    "header.json": '{{"Authorization": "Bearer {}"}}\n',
    "book.ipynb": '{{"source": ["password = \\"{}\\"\\n"]}}\n',
    "app.xml": "<db><dbPassword>{}</dbPassword></db>\n",
    "web.config": '<add key="SmtpPassword" value="{}" />\n',
    "notes.md": "**Password:** {}\n",
    "prose.md": "The staging password is {}.\n",
    "typed.ts": "const apiKey: string =\n  '{}';\n",
    "main.rs": 'let password = String::from("{}");\n',
    "Db.java": 'ds.setPassword("{}");\n',
    "session.js": "app.use(session({{secret: ['{}']}}))\n",
    "postman.json": '{{"values":[{{"key":"api_token","value":"{}"}}]}}',
    "default.sh": "DB_PASSWORD=${{DB_PASSWORD:-{}}}\n",
    "redis.conf": "requirepass {}\n",
    "users.csv": "user,password\nguest,\nadmin,{}\n",
    "notes": "staging\npassword: {}\n",
    "out.log": "GET /a?user=me&access_token={}&b=1\n",
    "odbc.ini": "Server=db;Uid=me;Pwd={};Encrypt=yes\n",
    "url.txt": "postgres://app:{}@db/app\n",
    "odd\nname: é": "password={}\n",
    "late.txt": "filler\n" * 300_000 + "password = {}\n",
    "one-line.js": "a.key='b';" * 3000 + 'x={{password:"{}"}}',
    ".venv/bin/activate": "export DB_PASSWORD={}\n",
    "vendor/acme/.env": "DB_PASSWORD={}\n",
    "node_modules/acme/config.js": 'module.exports = {{ apiKey: "{}" }};\n',
    "a/b/c/d/e/f/g/anything.bin": "\0\1secret={}\n",
}


def redactor_of(folder):
    redact = Redactor()
    redact.private[folder] = PrivateSecrets(folder)
    redact.private[folder].finish()
    return redact


@pytest.fixture
def checkout(tmp_path):
    return make_repo(tmp_path / "checkout", PROJECT | {"app.ini": "[db]\npassword =\n"})


@pytest.mark.parametrize("program", ["rg", "grep"])
def test_a_value_under_a_telling_name_is_learned_from_any_file(checkout, monkeypatch, program):
    need_program(program)
    if program == "grep":
        monkeypatch.setattr(shutil, "which", lambda name: None)
    values = {name: f"{SECRET}{number:02}" for number, name in enumerate(FORMS)}
    write(checkout, {name: form.format(values[name]) for name, form in FORMS.items()})
    redact = redactor_of(checkout)
    assert [name for name, value in values.items() if redact(f"({value})") != f"({MARK})"] == []


def test_no_action_runs_if_the_search_has_failed(checkout, bwrap, tmp_path, monkeypatch):
    write(tmp_path / "bin", {"rg": "#!/bin/sh\nexit 3\n"}).joinpath("rg").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    with handrail.Workspace(checkout) as ws, pytest.raises(handrail.SandboxError, match="search"):
        ws.run("cat app.ini")


def test_a_file_in_utf_16_is_read(checkout):
    need_program("rg")
    write(checkout, {"deploy.ps1": f'$Password = "{SECRET}"\r\n'.encode("utf-16")})
    assert redactor_of(checkout)(SECRET) == MARK


@pytest.mark.parametrize(
    "value",
    ["correcthorsebatterystaple", "sunflower", "SuperSecret123", "blue moon rising", "p@s$w;d!"],
)
def test_a_password_need_not_look_random(checkout, value):
    write(checkout, {"local_settings.py": f'DB_PASSWORD = "{value}"\n'})
    assert redactor_of(checkout)(f"denied for {value}") == f"denied for {MARK}"


@pytest.mark.parametrize("word", ["return", "postgres", "calculator", "internationalization"])
def test_a_common_word_is_redacted_only_beside_its_name(tmp_path, word):
    code = f"import {word}\n{word}.run(password, '{word}')\n"
    checkout = make_repo(tmp_path / "checkout", {"code.py": code})
    write(checkout, {"local.py": f'DB_PASSWORD = "{word}"\n'})
    redact = redactor_of(checkout)
    assert redact(code) == code
    assert redact(f'DB_PASSWORD = "{word}"') == f'DB_PASSWORD = "{MARK}"'


def test_uncommitted_code_stays_readable(checkout):
    code = """\
def log_in(password: str, token=None, api_key=default_api_key):
    secret = read_secret(path)
    password = hashed_password
    STORAGE_KEY = "user-settings"
    ACCESS_TOKEN = "access_token"
    fields = ["password", "username"]
    return {"password": "Enter your password", "key": "created_at", "token": f"{prefix}-a1"}
"""
    write(checkout, {"draft.py": code, "api.yml": "password:\n  type: string\n"})
    log = "--- PASS: TestLogIn2 (0.01s)\nPASS src/login2.test.js\n"
    write(checkout, {"tests.log": log})
    for text in (code, log, "type: string"):
        assert redactor_of(checkout)(text) == text


def test_a_packages_samples_and_names_stay_readable(checkout):
    code = 'SECRET_KEY = "AWS_SECRET_ACCESS_KEY"\npassword = "hunter"\nKeySpec = "RSA_4096"\n'
    write(checkout, {".venv/lib/site-packages/cloud/keys.py": code})
    assert redactor_of(checkout)(code) == code


def test_what_the_history_holds_is_not_private(tmp_path):
    test = f'log_in(password="{SECRET}")\nlog_in(password="hunter")\n'
    checkout = make_repo(tmp_path / "checkout", {"test_a.py": test})
    write(checkout, {"test_a.py": test + "more()\n", "build/test_a.py": test})
    assert redactor_of(checkout)(test) == test


def test_without_a_history_all_is_private_but_the_projects_own_words(tmp_path):
    code = 'connect("db://scott:tiger@host")\nrefresh_token(password="password")\n'
    write(tmp_path, {f"test_{number}.py": code for number in range(4)})
    write(tmp_path, {"a.py": f'API_KEY = "{SECRET}"\nSECRET = "refresh_token"\nDB_PASS = "sunny"'})
    redact = redactor_of(tmp_path)
    assert redact(code) == code
    assert redact(f"{SECRET} DB_PASS=sunny") == f"{MARK} DB_PASS={MARK}"


def test_an_ignored_repository_is_no_part_of_the_history(checkout):
    write(checkout, {".gitignore": "deploy\n"})
    make_repo(checkout / "deploy", {"vars.yml": f"password: {SECRET}\n"})
    make_repo(checkout / "library", {"test.yml": f"password: a{SECRET[::-1]}\n"})
    assert redactor_of(checkout)(f"{SECRET} a{SECRET[::-1]}") == f"{MARK} a{SECRET[::-1]}"


HIDING = {
    "uncommitted": [],
    "skip-worktree": ["update-index --skip-worktree app.ini"],
    "assume-unchanged": ["update-index --assume-unchanged app.ini"],
    "staged": ["add app.ini", "restore --source=HEAD app.ini"],
    "stashed": ["stash"],
    "dropped": ["stash", "gc -q", "stash drop"],
    "reset": ["commit -am Oops", "reset --hard HEAD~"],
}
READ_ALL = "cat app.ini; git cat-file --batch-all-objects --batch | grep -a '^password'"


def hide(checkout, how):
    write(checkout, {"app.ini": f"[db]\npassword = {SECRET}\n"})
    for command in HIDING[how]:
        git(checkout, *command.split())


@pytest.mark.parametrize("how", HIDING)
def test_a_tracked_files_private_line(checkout, how):
    hide(checkout, how)
    assert redactor_of(checkout)(SECRET) == MARK


@pytest.mark.parametrize("how", ["skip-worktree", "stashed"])
def test_the_provider_gets_none(checkout, bwrap, tmp_path, how):
    hide(checkout, how)
    names = [".env~", "deploy/prod.sh", "wp-config.php", ".mcp.json"]
    write(checkout, {name: FORMS[name].format(f"{SECRET[::-1]}{len(name)}") for name in names})
    write(checkout, {".gitignore": "\n".join(names)})
    actions = [f"({READ_ALL}) | cut -d= -f2", f"cat {' '.join(names)}", FIX, "submit", "submit"]
    with ScriptedServer("chat", list(map(bash, actions))) as server:
        flags = [f"--repo={checkout}", f"--out={tmp_path}/run", f"--sandbox={bwrap}"]
        assert main(["fix", "issue", *flags, *model_flags(server)]) == 0
    last = sent(server, len(server.requests) - 1)
    assert last.count(MARK) >= 1 + len(names)
    assert SECRET not in last
    assert SECRET[::-1] not in last


@pytest.mark.parametrize("name", ["app.ini", "new.txt", "small/new.txt", "large/deep/new.txt"])
def test_a_secret_that_is_written_during_a_session(checkout, bwrap, name):
    write(checkout, {".gitignore": "small\nlarge\n"} | {f"large/{n}": "" for n in range(250)})
    with handrail.Workspace(checkout, sandbox=bwrap) as ws:
        ws.run("true")
        write(checkout, {name: f"password = {SECRET}\n"})
        if not name.startswith("large"):
            assert ws.run(f"cut -d' ' -f3 {name}").text == MARK
        assert ws.run(f"cat {name}").text == f"password = {MARK}"


def test_a_late_setting_that_is_shown_among_code(checkout):
    redact = redactor_of(checkout)
    write(checkout, {"new.sh": "DB_PASSWORD=sunflower\n"})
    assert redact("def add(a):\nDB_PASSWORD=sunflower") == f"def add(a):\nDB_PASSWORD={MARK}"


def test_a_stash_that_is_made_during_a_session(checkout, bwrap):
    with handrail.Workspace(checkout, sandbox=bwrap) as ws:
        ws.run("true")
        hide(checkout, "stashed")
        assert f"password = {MARK}" in ws.run(READ_ALL).text


def test_the_diff_of_a_session(tmp_path, bwrap, sockets):
    checkout = make_repo(tmp_path / "checkout", {".env.test": "DEBUG=1\n"})
    id = cli("session", "start", f"--repo={checkout}", f"--sandbox={bwrap}").stdout.strip()
    try:
        write(checkout, {".env.test": f"DEBUG=1\nAPI_TOKEN={SECRET}\n"})
        diff = cli("session", "diff", id).stdout
        seen = cli("session", "run", id, "cat .env.test").stdout
    finally:
        cli("session", "stop", id)
    assert f"+API_TOKEN={MARK}" in diff
    assert f"API_TOKEN={MARK}" in seen


@pytest.mark.parametrize("sandbox", ["bwrap", "host"])
def test_the_model_can_read_a_password_that_it_made_up(checkout, bwrap, sandbox):
    line = f'log_in(password="{SECRET}")'
    with handrail.Workspace(checkout, sandbox=sandbox) as ws:
        ws.run(f"echo '{line}' > test_new.py")
        write(checkout, {"test_new.py": f"{line}\nmore()\n"})
        assert ws.run("head -1 test_new.py").text == line


@pytest.mark.parametrize("secret_is", ["written later", "deleted since"])
def test_exports_and_pages(checkout, bwrap, tmp_path, secret_is):
    if secret_is == "deleted since":
        write(checkout, {"mine.txt": f"password={SECRET}\n"})
        action = "cut -d= -f2 mine.txt > copied.txt"
    else:
        action = f"echo {SECRET} > copied.txt"
    model = write_script(tmp_path / "script.traj", action, "submit", "submit")
    run = tmp_path / "run"
    flags = [f"--repo={checkout}", f"--out={run}", f"--sandbox={bwrap}", f"--model={model}"]
    assert main(["fix", "issue", *flags]) == 0
    assert SECRET in (run / "patch.diff").read_text()
    write(checkout, {"mine.txt": f"password={SECRET}\n" if secret_is == "written later" else ""})
    assert main(["export", str(run), "--format=atif", f"--out={tmp_path}/made/atif"]) == 0
    assert main(["view", str(run), f"--html={tmp_path}/made/page.html"]) == 0
    made = [file.read_text() for file in (tmp_path / "made").rglob("*") if file.is_file()]
    assert len(made) == 2
    assert [text for text in made if SECRET in text] == []


def test_while_the_search_is_overdue_every_new_named_value_is_a_secret(tmp_path, monkeypatch):
    checkout = make_repo(tmp_path / "checkout", {"a.ini": "password = Committed123\n"})
    reached = threading.Event()
    released = threading.Event()

    def slow_disk(*_):
        reached.set()
        return released.wait()

    monkeypatch.setattr(private_secrets, "is_worth_searching", slow_disk)
    monkeypatch.setattr(private_secrets, "_MOST_WAIT_SECONDS", 0)
    redact = Redactor()
    redact.private[checkout] = PrivateSecrets(checkout)
    reached.wait()
    try:
        assert redact(f"password = {SECRET}") == f"password = {MARK}"
        assert redact("it is Committed123") == "it is Committed123"
    finally:
        released.set()


def test_a_pipe_and_a_loop_of_links_do_not_stop_the_search(checkout):
    os.mkfifo(checkout / "password.txt")
    (checkout / "loop").symlink_to(checkout)
    (checkout / "broken").symlink_to("nowhere")
    write(checkout, {"z": f"password={SECRET}"})
    assert redactor_of(checkout)(SECRET) == MARK
