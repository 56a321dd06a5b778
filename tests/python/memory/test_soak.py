import subprocess
import sys
from pathlib import Path

import pytest

SOAK = Path(__file__).parents[3] / "scripts" / "soak.py"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_models_of_every_domain_leave_nothing_behind():
    command = [sys.executable, "-m", "ebbtide", "run", SOAK, "2000"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
