"""The library behind the book *From Forecasts to Portfolios*.

The public names are listed in ``__init__.pyi``. Each is imported on first use, so
a notebook pays for torch or PyMC only when it needs them.
"""

import atexit
import os
import shutil
import tempfile

import lazy_loader

# numba and PyTensor keep compiled code under the home folder, and fail if it is read-only.
if not os.access(os.path.expanduser("~"), os.W_OK):
    _caches = tempfile.mkdtemp(prefix="e2e-")
    atexit.register(shutil.rmtree, _caches, ignore_errors=True)
    os.environ.setdefault("XDG_CACHE_HOME", _caches)
    os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={_caches},{os.getenv('PYTENSOR_FLAGS', '')}"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
