"""The fines with one guard changed: a payment that is at most 15 euros short settles the fine."""

from pathlib import Path
from runpy import run_path
from tempfile import TemporaryDirectory

SOURCE = (Path(__file__).parents[2] / "examples" / "fines" / "app.py").read_text()
GUARD, TOLERANCE = "payment.cents < ctx.data.outstanding", 1500

assert SOURCE.count(GUARD) == 1
with TemporaryDirectory() as directory:
    (changed := Path(directory, "lenient.py")).write_text(SOURCE.replace(GUARD, f"{GUARD} - {TOLERANCE}"))
    app = run_path(str(changed))["app"]
