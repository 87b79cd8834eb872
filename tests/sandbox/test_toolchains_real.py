"""Small projects with real tools and dependencies: what passes offline outside passes inside.

Each project prints "answer 42", with its dependency's help, from a `41` in one source file.
"""

import functools
import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from handrail import Workspace
from handrail.config.settings import load_settings
from handrail.sandbox.diagnosis import why_it_cannot_run
from handrail.serving.episodes import open_episode
from tests.support import git, make_repo, need, need_program, write

pytestmark = pytest.mark.slow

IGNORED = ".venv node_modules __pycache__ .pytest_cache target build .gradle".replace(" ", "\n")
PYTHON = {
    "src/answer/__init__.py": "import six\n\nANSWER = six.text_type(41 + 1)\n",
    "tests/test_it.py": "import answer\n\ndef test_it():\n    print('answer', answer.ANSWER)\n",
}
JAVASCRIPT = "console.log('answer', require('is-number')(7) && String(41 + 1))"
JAVA = """public class Answer {
    public static void main(String[] arguments) {
        System.out.println(org.apache.commons.lang3.StringUtils.joinWith(" ", "answer", 41 + 1));
    }
}"""
RUSTUP_HOME = os.environ.get("RUSTUP_HOME", os.path.expanduser("~/.rustup"))
JAVA_SOURCE = "src/main/java/Answer.java"


@pytest.fixture(autouse=True)
def users_home(home, monkeypatch):
    monkeypatch.setenv("RUSTUP_HOME", RUSTUP_HOME)  # Rust itself stays in the real home
    (home / ".local/bin").mkdir(parents=True)
    monkeypatch.setenv("PATH", f"{home}/.local/bin:{os.environ['PATH']}")


@pytest.fixture
def repo(tmp_path):
    return tmp_path / "project"


@pytest.fixture
def install(home):
    """Links a tool into ~/.local/bin, as its installer would."""

    def link(name):
        folders = os.environ.get("HANDRAIL_TEST_TOOLS", "")
        program = shutil.which(name, path=f"{folders}:{os.environ['PATH']}")
        need(program, f"{name}, on PATH or in the folders of HANDRAIL_TEST_TOOLS")
        (home / ".local/bin" / name).symlink_to(program)

    return link


@pytest.fixture
def check(repo, home, bwrap, old_bubblewrap, monkeypatch, tmp_path_factory):
    def same_inside_as_outside(files, prepare, command, source):
        make_repo(repo, files | {".gitignore": IGNORED})
        outside(repo, prepare)
        git(repo, "add", "-A")
        offline = ["bwrap", "--unshare-net", "--dev-bind", "/", "/"]
        assert "answer 42" in outside(repo, command, offline)
        before = fingerprints(home), fingerprints(repo)
        for path in (os.environ["PATH"], f"{old_bubblewrap}:{os.environ['PATH']}"):
            monkeypatch.setenv("PATH", path)
            run = tmp_path_factory.mktemp("run") / "run"
            episode = open_episode("test", repo, load_settings("default", {}), "copy", run)
            try:
                site = episode.site
                assert "answer 42" in inside(site, command)
                assert not site.diff()
                inside(site, f"sed -i 's/41/50/' {source}")
                with episode.computer.checker.clean_site(site.checkpoint().tree) as clean:
                    assert "answer 51" in inside(clean, command)
            finally:
                episode.release()
        assert (fingerprints(home), fingerprints(repo)) == before

    return same_inside_as_outside


def outside(folder, command, prefix=()):
    argv = [*prefix, "bash", "-ec", command]
    done = subprocess.run(argv, cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def inside(site, command):
    done = site.run(command, 300, 6000)
    assert done.status == 0, done.output
    return done.output


def fingerprints(folder):
    def of(path):
        if path.is_symlink():
            return path.readlink()
        return path.stat().st_mode, path.is_file() and hashlib.sha256(path.read_bytes()).digest()

    return {path: of(path) for path in folder.rglob("*")}


def debian(path):
    """Where a registry is not at hand, a library comes from Debian's package of it."""
    found = sorted(Path("/usr/share").glob(path))
    need(found, f"/usr/share/{path}")
    return found[-1]


def python_project(requires, backend):
    return PYTHON | {
        "pyproject.toml": f"""
            [project]
            name = "answer"
            version = "1"
            description = ""
            requires-python = ">=3.11"
            dependencies = ["six", "pytest"]
            [build-system]
            requires = ["{requires}"]
            build-backend = "{backend}"
        """
    }


def test_pip(check):
    files = python_project("setuptools", "setuptools.build_meta")
    prepare = "python -m venv .venv; .venv/bin/pip install -e .; rm -r src/*.egg-info"
    check(files, prepare, ".venv/bin/pytest -s", "src/answer/__init__.py")


@pytest.mark.parametrize(
    "backend", [("hatchling", "hatchling.build"), ("flit_core", "flit_core.buildapi")], ids=min
)
def test_uv(check, install, backend):
    install("uv")
    check(python_project(*backend), "uv sync", "uv run pytest -s", "src/answer/__init__.py")


def test_uv_makes_an_environment_from_its_cache(check, install):
    install("uv")
    files = python_project("hatchling", "hatchling.build")
    command = "uv run --isolated pytest -s"
    check(files, command, f"UV_OFFLINE=1 {command}", "src/answer/__init__.py")


@pytest.mark.parametrize("command", ["uv run pytest", "cargo test"])
def test_a_package_that_is_in_no_store_is_explained(repo, install, bwrap, command):
    install(command.split()[0])
    files = python_project("hatchling", "hatchling.build") | {
        "Cargo.toml": '[package]\nname = "a"\nversion = "1.0.0"\n[dependencies]\nitoa = "1"',
        "src/lib.rs": "",
    }
    with Workspace(make_repo(repo, files), sandbox="bwrap") as ws:
        done = ws._episode.site.run(command, 300, 6000)
    assert "--setup" in why_it_cannot_run(done, has_network=False)


def test_poetry(check, install, repo):
    install("poetry")
    files = python_project("poetry-core", "poetry.core.masonry.api")
    check(files, "poetry install", "poetry run pytest -s", "src/answer/__init__.py")
    with Workspace(repo, sandbox="bwrap") as ws:
        assert "answer 42" in ws.run("pytest -s").text


def test_conda(check, install):
    install("conda")
    need_program("micromamba")
    files = {
        "environment.yml": "name: answer\nchannels: [conda-forge]\ndependencies: [python, six]\n",
        "main.py": "import six; print('answer', six.text_type(41 + 1))",
    }
    prepare = "micromamba create -qy -r ../mamba -p ~/.conda/envs/answer -f environment.yml"
    check(files, prepare, "conda run -n answer python main.py", "main.py")


def package(name, **fields):
    return json.dumps({"name": name, "version": "1.0.0", **fields})


def test_npm_workspaces(check):
    need_program("npm")
    files = {
        "package.json": package("all", workspaces=["app", "lib"]),
        "app/package.json": package(
            "app", dependencies={"lib": "*"}, scripts={"test": "node -r lib -e 0"}
        ),
        "lib/package.json": package("lib", dependencies={"is-number": "7.0.0"}),
        "lib/index.js": JAVASCRIPT,
    }
    check(files, "npm install", "npm ci --offline && npm test -w app", "lib/index.js")


def test_pnpm_by_corepack(check, install):
    install("corepack")
    files = {
        "web/package.json": package(
            "app",
            packageManager="pnpm@10.18.0",
            dependencies={"is-number": "7.0.0"},
            scripts={"test": "node index.js"},
        ),
        "web/index.js": JAVASCRIPT,
    }
    prepare = "corepack enable --install-directory ~/.local/bin pnpm; cd web; pnpm install"
    command = "(cd web && rm -r node_modules && pnpm install --offline && pnpm test)"
    check(files, prepare, command, "web/index.js")


def test_pre_commit(check, install, tmp_path):
    install("pre-commit")
    hook = {
        ".pre-commit-hooks.yaml": "- {id: add, name: add, entry: add, language: python}",
        "pyproject.toml": '[project]\nname = "add"\nversion = "1"\ndependencies = ["six"]\n'
        'scripts = {add = "add:main"}',
        "add.py": "import six\ndef main(): print('answer', int(open('number').read()) + 1)",
    }
    hooks = make_repo(tmp_path / "hooks", hook)
    commit = git(hooks, "rev-parse", "HEAD").decode().strip()
    config = {"repos": [{"repo": str(hooks), "rev": commit, "hooks": [{"id": "add"}]}]}
    files = {".pre-commit-config.yaml": json.dumps(config), "number": "41"}
    check(files, "pre-commit install-hooks; rm -rf ../hooks", "pre-commit run -av", "number")


def test_go(check, install, tmp_path):
    install("go")
    module = "github.com/google/uuid"
    library = debian(f"gocode/src/{module}")
    proxy = write(tmp_path / f"proxy/{module}/@v", {"v1.3.0.mod": f"module {module}\n"})
    with zipfile.ZipFile(proxy / "v1.3.0.zip", "w") as archive:
        for file in library.iterdir():
            archive.writestr(f"{module}@v1.3.0/{file.name}", file.read_bytes())
    files = {
        "go.mod": f"module answer\ngo 1.19\nrequire {module} v1.3.0\n",
        "a_test.go": f'package answer\nimport ("testing"; "{module}")\n'
        'func TestIt(t *testing.T) { t.Log("answer", 41+1, uuid.Nil) }',
    }
    prepare = f"GOPROXY=file://{tmp_path}/proxy GOSUMDB=off go mod tidy; rm -r ../proxy"
    check(files, prepare, "CGO_ENABLED=0 go test -v", "a_test.go")


def test_cargo(check, tmp_path):
    need_program("cargo")
    library = make_repo(shutil.copytree(debian("cargo/registry/itoa-*"), tmp_path / "itoa"), {})
    files = {
        "Cargo.toml": '[package]\nname = "answer"\nversion = "1.0.0"\nedition = "2021"\n'
        f'[dependencies]\nitoa = {{ git = "file://{library}" }}',
        "src/lib.rs": '#[test] fn it() { println!("answer {}", itoa::Buffer::new().format(41+1)) }',
    }
    check(files, "cargo fetch; rm -rf ../itoa", "cargo test --lib -- --nocapture", "src/lib.rs")


def test_cmake(check):
    need_program("cmake")
    debian("cmake/nlohmann_json")
    files = {
        "CMakeLists.txt": """
            cmake_minimum_required(VERSION 3.20)
            project(answer CXX)
            find_package(nlohmann_json REQUIRED)
            add_executable(answer main.cpp)
            target_link_libraries(answer nlohmann_json::nlohmann_json)
            enable_testing()
            add_test(NAME it COMMAND answer)
        """,
        "main.cpp": "#include <iostream>\n#include <nlohmann/json.hpp>\n"
        'int main() { std::cout << "answer " << nlohmann::json(41 + 1); }',
    }
    check(files, "cmake -B build", "cmake --build build && ctest --test-dir build -V", "main.cpp")


@pytest.fixture
def maven_repository(home, monkeypatch):
    """The URL of a server with Debian's Java libraries."""
    debian("maven-repo/org/apache/commons/commons-lang3")
    monkeypatch.setenv("MAVEN_OPTS", f"-Duser.home={home}")  # Java does not read HOME
    monkeypatch.setenv("GRADLE_USER_HOME", str(home / ".gradle"))
    handler = functools.partial(SimpleHTTPRequestHandler, directory=debian("maven-repo"))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_maven_with_a_mirror_that_has_a_password(check, home, maven_repository):
    need_program("mvn")
    settings = f"""<settings>
        <mirrors><mirror>
            <id>work</id><mirrorOf>*</mirrorOf><url>{maven_repository}</url>
        </mirror></mirrors>
        <servers><server><id>work</id><password>Zq81vLw7Kd93hTp2</password></server></servers>
    </settings>"""
    write(home, {".m2/settings.xml": settings})
    plugins = ""
    for name in ("maven-resources-plugin", "maven-compiler-plugin", "maven-surefire-plugin"):
        version = debian(f"maven-repo/org/apache/maven/plugins/{name}/*/*.jar").parent.name
        plugins += f"<plugin><artifactId>{name}</artifactId><version>{version}</version></plugin>"
    library = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>"
    files = {
        "pom.xml": f"""<project>
            <modelVersion>4.0.0</modelVersion>
            <groupId>a</groupId><artifactId>answer</artifactId><version>1</version>
            <properties>
                <forkCount>0</forkCount>
                <maven.compiler.source>11</maven.compiler.source>
                <maven.compiler.target>11</maven.compiler.target>
            </properties>
            <dependencies>
                {library.format("org.apache.commons", "commons-lang3", "debian")}</dependency>
                {library.format("junit", "junit", "4.x")}</dependency>
            </dependencies>
            <build><plugins>{plugins}</plugins></build>
        </project>""",
        JAVA_SOURCE: JAVA,
        "src/test/java/AnswerTest.java": "public class AnswerTest {"
        " @org.junit.Test public void it() { Answer.main(null); } }",
    }
    check(files, "mvn -q test", "mvn -q test", JAVA_SOURCE)


def test_gradle(check, install, maven_repository):
    install("gradle")
    files = {
        "build.gradle": f"""
            plugins {{ id 'application' }}
            repositories {{ maven {{ url = '{maven_repository}' }} }}
            dependencies {{ implementation 'org.apache.commons:commons-lang3:debian' }}
            application {{ mainClass = 'Answer' }}
        """,
        JAVA_SOURCE: JAVA,
    }
    check(files, "gradle --no-daemon -q run", "gradle --no-daemon -q run", JAVA_SOURCE)


def test_playwright_finds_its_browser(check):
    """The browser is Debian's, linked where Playwright would have put its own download."""
    start = "from playwright.sync_api import sync_playwright\np = sync_playwright().start()\n"
    files = {
        "where.py": f"{start}print(p.chromium.executable_path); p.stop()",
        "main.py": f"{start}page = p.chromium.launch(channel='chromium').new_page()\n"
        "print('answer', page.evaluate('41 + 1')); p.stop()",
    }
    prepare = (
        f"browser=$({sys.executable} where.py); mkdir -p $(dirname $browser); "
        f"ln -s {need_program('chromium')} $browser"
    )
    check(files, prepare, "python main.py", "main.py")
