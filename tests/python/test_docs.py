"""The Python examples of each page of the manual run, in order, as one script."""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLE = re.compile(r"^ *```python\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
IMPORTS_A_PEER = re.compile(
    r"^(import|from) (jax|diffrax|equinox|optax|numpyro|pychastic|gpytorch|torch)\b", re.MULTILINE
)


def script_of(page):
    return "\n".join(map(textwrap.dedent, EXAMPLE.findall(page.read_text())))


@pytest.mark.parametrize("page", [*filter(script_of, PAGES)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    script = script_of(page)
    (tmp_path / "examples.py").write_text(script)
    runner = ["-m", "ebbtide", "run"] if IMPORTS_A_PEER.search(script) else []
    command = [sys.executable, *runner, "examples.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []
