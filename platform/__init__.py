"""Job entry points: `python -m platform.tune` and its siblings.

This folder has the name of a standard-library module, and hides it whenever the source tree is
first on the import path. So importing it hands back the real module, made into a package.
Nothing that is sent to Ray's workers may live here.
"""

import importlib.util
import os
import sys

_spec = importlib.util.spec_from_file_location(
    __name__,
    os.path.join(os.path.dirname(os.__file__), "platform.py"),
    submodule_search_locations=[os.path.dirname(__file__)],
)
sys.modules[__name__] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(sys.modules[__name__])
