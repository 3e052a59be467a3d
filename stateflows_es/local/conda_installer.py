"""A script that installs conda-forge packages into the working directory. Run by `conda.py`."""

import argparse
import asyncio
import os
from pathlib import Path
from tempfile import TemporaryDirectory

from rattler import Client, Gateway, VirtualPackage, install, solve
from rattler.install import InstallerReporter


class _Reporter(InstallerReporter):
    def __init__(self, packages: int) -> None:
        self._packages = packages
        self._installed = 0
        self._downloads: list[int] = []
        self._last_line = ""

    def on_download_start(self, cache_entry: int) -> int:
        self._downloads.append(0)
        return len(self._downloads) - 1

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._downloads[download_idx] = progress
        self._report()

    def on_link_complete(self, index: int) -> None:
        self._installed += 1
        self._report()

    def _report(self) -> None:
        line = f"{sum(self._downloads) / 1e6:.0f} MB, {self._installed} of {self._packages} packages"
        if line != self._last_line:
            self._last_line = line
            print(f"progress: {line}", flush=True)


async def _install(specs: list[str], prefix: Path, *, with_dependencies: bool) -> None:
    client = Client.default_client()
    # In the prefix, so that files are linked, not copied, and an interruption leaves nothing elsewhere.
    with TemporaryDirectory(dir=prefix) as scratch:
        print("progress: reading the package index", flush=True)
        records = await solve(
            ["conda-forge"],
            specs,
            gateway=Gateway(cache_dir=Path(scratch, "index"), client=client),
            virtual_packages=VirtualPackage.detect(),
        )
        if not with_dependencies:
            names = {spec.split()[0] for spec in specs}
            records = [record for record in records if record.name.normalized in names]
        await install(
            records,
            prefix,
            cache_dir=Path(scratch, "packages"),
            client=client,
            show_progress=False,
            reporter=_Reporter(len(records)),  # type: ignore[abstract]  # Its empty methods are defaults.
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specs", nargs="+", help="each a name, then a space and the versions allowed")
    parser.add_argument("--no-dependencies", action="store_true")
    arguments = parser.parse_args()
    asyncio.run(_install(arguments.specs, Path.cwd(), with_dependencies=not arguments.no_dependencies))
    # py-rattler's threads can still call into Python while it shuts down, which aborts the process.
    os._exit(0)
