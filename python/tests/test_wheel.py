import json
import os
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import yaml

ROOT = Path(__file__).parents[2]


def run(*command):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    ran = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def test_the_wheel_alone_runs_the_examples_and_the_command():
    wheel = os.environ["ASHORE_TEST_WHEEL"]
    assert "-cp310-abi3-" in wheel
    run(sys.executable, "-m", "venv", "clean")
    run("clean/bin/pip", "install", "--no-index", wheel)
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert run("clean/bin/python", "-c", example) == "2\n"
    query = ["query", "sqlite:warehouse.db", "SELECT name FROM customers ORDER BY id", "--format", "csv"]
    assert run("clean/bin/ashore", *query) == "name\nAda\nGrace\n"

    guide = (ROOT / "docs/guides/python.md").read_text()
    [example] = re.findall(r"`visits.py`:\n\n```python\n(.*?)```", guide, re.DOTALL)
    assert run("clean/bin/python", "-c", example) == "3\n"
    assert subprocess.run(["clean/bin/ashore", "run"], capture_output=True).returncode == 2


def test_the_stub_is_true_to_the_native_module():
    subprocess.run([sys.executable, "-m", "mypy.stubtest", "ashore._native"], check=True)


def test_an_editor_gets_a_schema_that_takes_projects_and_refuses_mistakes():
    subprocess.run([sys.executable, "-m", "ashore", "init"], check=True)
    text = Path("ashore.yaml").read_text()
    schema = json.loads(Path(text.splitlines()[0].removeprefix("# yaml-language-server: $schema=")).read_text())
    validator = jsonschema.validators.validator_for(schema)
    validator.check_schema(schema)
    pages = [page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]]
    blocks = [block for page in pages for block in re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)]
    projects = [text, *(block for block in blocks if re.search("^(models|connections):", block, re.MULTILINE))]
    assert len(projects) > 5
    for project in projects:
        # A date is text to an editor.
        validator(schema).validate(json.loads(json.dumps(yaml.safe_load(project), default=str)))
    for target in [{"write_mod": "upsert"}, {"write_mode": "upset"}, {"truncate_table": [1]}]:
        assert not validator(schema).is_valid({"models": {"t": {"target": target}}})
