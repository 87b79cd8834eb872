from tests.checks import projects

# Loading this environment's plugins would take most of each check's time.
FILES = projects.FILES | {"pytest.ini": "[pytest]\naddopts = --disable-plugin-autoload\n"}
