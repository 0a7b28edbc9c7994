"""The examples in the README and the docs run as written."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from postgres import new_database

import csls_rerank

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def run(arguments, folder):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def database(monkeypatch):
    """Where `psycopg.connect()` goes."""
    with new_database() as address:
        from psycopg import conninfo, pq

        variables = {
            option.keyword.decode(): option.envvar for option in pq.Conninfo.get_defaults()
        }
        for keyword, value in conninfo.conninfo_to_dict(address).items():
            if variables[keyword]:
                monkeypatch.setenv(variables[keyword].decode(), value)
        yield


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_examples(page, tmp_path, request):
    script = "\n".join(blocks(page, "python"))
    if "sentence_transformers" in script and not importlib.util.find_spec("sentence_transformers"):
        pytest.skip("needs the encode extra, which brings torch")
    for package in ("langchain_community", "llama_index"):
        if f"from {package}." in script and not importlib.util.find_spec(package):
            pytest.skip(f"needs {package}, from the test extra")
    if "psycopg.connect(" in script:
        request.getfixturevalue("database")
    (tmp_path / "example.py").write_text(script)
    run(["example.py"], tmp_path)
    for line in "".join(blocks(page, "sh")).splitlines():
        if line.startswith("csls-rerank "):
            run(["-m", "csls_rerank", *line.split()[1:]], tmp_path)


def test_the_readme_shows_what_the_demo_prints(tmp_path):
    shown = blocks(ROOT / "README.md", "text")[0]
    assert shown.strip() in run(["-m", "csls_rerank", "demo"], tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(<?(?!https?:)([^)#>]*)#?([^)>]*)>?\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs" / "api.md").read_text()
    members = [name for name in dir(csls_rerank.CSLSIndex) if not name.startswith("_")]
    missing = [n for n in [*csls_rerank.__all__, *members] if not re.search(rf"\b{n}\b", reference)]
    assert not missing
