"""What a server says that it holds."""

import re

from harness import plaitfs


def server_gauges(server):
    sample = rf'^plaitfsd_(\w+){{state_dir="{re.escape(str(server.state_dir))}"}} (\d+)$'
    found = {name: int(value)
             for name, value in re.findall(sample, plaitfs("metrics").stdout, re.MULTILINE)}
    assert "sessions" in found
    return found
