"""Builds the manual as a site: build_docs.py FOLDER.

The reference comes from the docstrings and the C headers. A broken link is an error.
"""

import inspect
import re
import shutil
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from list_names import listing
from public_interface import callables_of, own_docstring, public_modules
from sphinx.cmd.build import build_main

ROOT = Path(__file__).parent.parent
SETTINGS = """
project = html_title = "Ebbtide"
extensions = ["myst_parser"]
myst_heading_anchors = 4
html_theme = "furo"
html_show_copyright = False
html_static_path, html_css_files = ["wide.css"], ["wide.css"]
"""
WIDE_ENOUGH_FOR_CODE = "@media (min-width: 82em) { .content { width: 56em; } }"


class _Shown(str):
    def __repr__(self) -> str:
        return str(self)


def signature_of(member: Any) -> str:
    """Without annotations, and with functions among the defaults shown by name."""
    try:
        signature = inspect.signature(member)
    except (TypeError, ValueError):
        return "(...)"

    def plain(parameter: inspect.Parameter) -> inspect.Parameter:
        default = parameter.default
        if default is not parameter.empty and re.search(" at 0x|<factory>", repr(default)):
            default = _Shown(getattr(default, "__name__", "..."))
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = [plain(p) for name, p in signature.parameters.items() if name != "self"]
    return str(inspect.Signature(parameters))


def as_markdown(docstring: str) -> str:
    """Outside code, what Markdown would take for emphasis, links or tags stays text."""
    parts = re.split(r"(`[^`]*`|^ {4}.*$)", docstring, flags=re.MULTILINE)
    parts[::2] = [re.sub(r"([*_<>\[\]#\\|$])", r"\\\1", part) for part in parts[::2]]
    return "".join(parts)


def entry(name: str, member: Any) -> Iterator[str]:
    call = textwrap.fill(name + signature_of(member), 80, subsequent_indent="    ")
    yield f"## `{name}`\n\n```text\n{call}\n```\n\n{as_markdown(own_docstring(member))}"
    for own, method in vars(member).items() if isinstance(member, type) else ():
        if own.startswith("_") or not (inspect.isroutine(method) or isinstance(method, property)):
            continue
        shown = own if isinstance(method, property) else own + signature_of(getattr(member, own))
        text = as_markdown(inspect.cleandoc(method.__doc__ or ""))
        yield f"- `{shown}`\n\n{textwrap.indent(text, '  ')}"


def reference_pages() -> Iterator[tuple[str, str]]:
    for module in public_modules():
        parts = [f"# {module.__name__}", as_markdown(inspect.getdoc(module) or "")]
        parts += [text for pair in callables_of(module).items() for text in entry(*pair)]
        yield f"python/{module.__name__}", "\n\n".join(parts)
    for header in sorted(ROOT.glob("include/ebbtide/*.h")):
        yield f"c/{header.stem}", f"# ebbtide/{header.name}\n\n```c\n{header.read_text()}```"


def contents(pages: list[str], *options: str) -> str:
    return "\n".join(["", "```{toctree}", *options, "", *pages, "```", ""])


def write_sources(folder: Path) -> None:
    for name in ("docs", "examples"):
        shutil.copytree(ROOT / name, folder / name)
    for page in [*ROOT.glob("*.md"), ROOT / "LICENSE"]:
        shutil.copy(page, folder)
    for name, text in reference_pages():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / f"{name}.md").write_text(text)
    for part, title in (("python", "Python reference"), ("c", "C reference")):
        links = contents([f"{part}/*"], ":glob:", ":maxdepth: 1")
        (folder / f"{part}.md").write_text(f"# {title}\n{links}")
    (folder / "names.md").write_text(f"# The peers' names\n{listing()}")
    # The README's table of the manual gives the order of the pages.
    readme = (folder / "README.md").read_text()
    pages = dict.fromkeys(re.findall(r"\]\(([\w/-]+)\.md\)", readme.partition("## Manual")[2]))
    (folder / "index.md").write_text(
        readme + contents([*pages, "python", "c", "names"], ":hidden:")
    )
    (folder / "README.md").unlink()
    (folder / "wide.css").write_text(WIDE_ENOUGH_FOR_CODE)
    (folder / "conf.py").write_text(SETTINGS)


def main() -> int:
    with tempfile.TemporaryDirectory() as sources:
        write_sources(Path(sources))
        return build_main(
            ["-q", "-W", "-j", "auto", "-d", f"{sources}/_cache", sources, sys.argv[1]]
        )


if __name__ == "__main__":
    sys.exit(main())
