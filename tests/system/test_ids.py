"""The ids that the kernel holds, and the memory that a server can write to."""

import ctypes
import os
import re
import struct
import threading
from pathlib import Path

import pytest

from harness import kernel, wait_until


def kernel_id(path):
    """The node id and generation, from the kernel's file handle."""
    handle = ctypes.create_string_buffer(struct.pack("Ii", 12, 0), 20)
    kernel.call("name_to_handle_at", -100, path, handle, ctypes.byref(ctypes.c_int()), 0)
    high, low, generation = struct.unpack_from("III", handle, 8)
    return high << 32 | low, generation


@pytest.mark.also_in_guest
def test_later_file_never_has_the_id_and_generation_of_an_earlier(mount):
    ids = []
    for _ in range(3):
        (mount / "file").touch()
        ids.append(kernel_id(mount / "file"))
        (mount / "file").unlink()
        wait_until(lambda: mount.status()["nodes"] == 1, "the kernel to forget the file")
    assert len({generation for _, generation in ids} - {0}) == 3


def test_mount_trusts_no_request_in_memory_that_the_server_can_write(lab, server):
    mount = lab.mount(server, lanes=1)
    # The pool is the one mapping that asks for huge pages. Requests use its low end.
    smaps = Path(f"/proc/{mount.pid}/smaps").read_text()
    pool, = (int(start, 16) for start, flags in
             re.findall(r"^([0-9a-f]+)-.*?^VmFlags:([^\n]*)", smaps, re.M | re.S) if " hg" in flags)
    done = threading.Event()

    def overwrite():
        with open(f"/proc/{mount.pid}/mem", "wb", buffering=0) as memory:
            while not done.is_set():
                os.pwrite(memory.fileno(), b"A" * 32768, pool)
    writer = threading.Thread(target=overwrite)
    writer.start()
    try:
        for number in range(1000):
            (mount / "old").write_text(str(number))
            (mount / "old").rename(mount / f"new{number}")
    finally:
        done.set()
        writer.join()
    assert {file.name: file.read_text() for file in server.directory.iterdir()} == {
        f"new{number}": str(number) for number in range(1000)}
