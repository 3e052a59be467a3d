"""Renders diagrams with PlantUML and Mermaid themselves, which `make acceptance` installs."""

import html
import json
import os
import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

TOOLS = Path(__file__).parents[2] / ".venv/renderers"
OFFLINE = "--disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"
PAGE = """<!doctype html><meta charset="utf-8"><body><script src="{script}"></script><script src="sources.js"></script>
<script>(async () => {{
  const drawn = [];
  mermaid.initialize({{startOnLoad: false}});
  for (const [number, source] of sources.entries()) {{
    const holder = document.body.appendChild(document.createElement("div"));
    try {{
      holder.innerHTML = (await mermaid.render(`diagram${{number}}`, source)).svg;
      drawn.push(new XMLSerializer().serializeToString(holder.firstElementChild));
    }} catch (error) {{
      drawn.push(`${{error}}`);
    }}
  }}
  document.body.dataset.drawn = JSON.stringify(drawn);
}})()</script>"""


def plantuml(sources, directory, *options):
    """An SVG for each source."""
    files = [directory / f"{number}.puml" for number in range(len(sources))]
    for file, source in zip(files, sources, strict=True):
        file.write_text(source)
    java = ["java", "-Djava.awt.headless=true", "-XX:TieredStopAtLevel=1", "-DPLANTUML_SECURITY_PROFILE=SANDBOX"]
    command = [*java, "-jar", TOOLS / "plantuml-mit.jar", "-charset", "UTF-8", "-tsvg", *options, *files]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [file.with_suffix(".svg").read_text() for file in files]


def mermaid(major, sources, directory, *options):
    """An SVG for each source, or the error in its place."""
    (directory / "sources.js").write_text(f"const sources = {json.dumps(sources)};")
    page = directory / "page.html"
    page.write_text(PAGE.format(script=(TOOLS / f"mermaid-{major}.js").as_uri()))
    command = ["chromium", "--headless", "--disable-gpu", *OFFLINE.split(), f"--user-data-dir={directory / 'profile'}"]
    command += ["--no-sandbox"] * (os.geteuid() == 0)
    command += ["--virtual-time-budget=600000", "--dump-dom", *options, page.as_uri()]
    done = subprocess.run(command, capture_output=True, text=True)
    drawn = re.search(r'data-drawn="([^"]*)"', done.stdout)
    assert drawn, done.stderr
    return json.loads(html.unescape(drawn[1]))


def text_of(svg):
    """All that a reader sees, without the white space, since the tools wrap lines where they like."""
    assert svg.startswith("<"), svg
    root = ElementTree.fromstring(svg)
    labels = [each for each in root.iter() if each.tag.rpartition("}")[2] in ("text", "foreignObject")]
    return "".join("".join(part for label in labels for part in label.itertext()).split())
