# install-exec-hook links the shared library into the package. pip builds one of its own: see setup.py.
packagedir = $(pythondir)/plaitfs
dist_package_DATA = python/plaitfs/__init__.py python/plaitfs/_ring.py python/plaitfs/py.typed
EXTRA_DIST += MANIFEST.in pyproject.toml setup.py
