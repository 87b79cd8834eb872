"""Python imports this at its start. It adds our reporter to pytest or unittest when they load."""

import os
import sys


class _Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if "HANDRAIL_RESULTS" not in os.environ:
            return None
        if name == "_pytest":
            import handrail_events  # noqa: F401 (before the project can change the path)

            plugins = ["handrail_pytest", os.environ.get("PYTEST_PLUGINS")]
            os.environ["PYTEST_PLUGINS"] = ",".join(filter(None, plugins))
        if name != "unittest":
            return None
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name, path)
        load = spec.loader.exec_module

        def load_and_watch(module):
            load(module)
            import handrail_unittest

            handrail_unittest.install()

        spec.loader.exec_module = load_and_watch
        return spec


def _run_the_pythons_own():
    """Returns this module, which must outlive its place in sys.modules."""
    ours = sys.modules.pop(__name__)
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
    try:
        import sitecustomize  # noqa: F401
    except ImportError:
        sys.modules[__name__] = ours
    sys.path.append(here)
    return ours


_kept_alive = _run_the_pythons_own()
if sys.hexversion >= 0x03060000:  # A Python before 3.6 runs unwatched.
    sys.meta_path.insert(0, _Finder)
    if os.environ.get("HANDRAIL_LINES"):
        import handrail_lines  # noqa: F401
