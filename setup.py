"""Builds the Python package with its own copy of libplaitfs, which it loads through ctypes."""

import re
import sys
from pathlib import Path

from setuptools import Extension, setup

LIBRARY = Extension(
    "plaitfs._library", ["src/lib/queues.c", "src/lib/setup.c"], include_dirs=["src"],
    define_macros=[("_GNU_SOURCE", None), ("_FILE_OFFSET_BITS", "64")],
    extra_compile_args=["-std=gnu11"], extra_link_args=["-Wl,--version-script,src/lib/symbols.map"])

setup(version=re.findall(r"AC_INIT\(\[plaitfs\], \[(.*)\]\)", Path("configure.ac").read_text())[0],
      ext_modules=[LIBRARY] if sys.platform == "linux" else [],
      options={"build": {"build_base": "build-python"}})
