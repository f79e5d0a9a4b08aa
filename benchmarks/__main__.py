"""Run the benchmarks one after another, and put their tables in docs/benchmarks.md.

    python -m benchmarks                               every section
    python -m benchmarks speed files                   some sections
    python -m benchmarks speed --only KDD "frame:"     some rows of the speed table, leaving the others as they are

To try a section at another size without touching the page, run its own module, as in `python -m benchmarks.speed`.
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from benchmarks.markdown import with_rows
from benchmarks.timing import BUDGET, megabytes_in

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
SECTION = re.compile(r"(<!-- (\w+) -->\n)(.*?)(<!-- end -->)", re.DOTALL)
CEILING = 1.25 * BUDGET  # a section is stopped here, before it can bring the machine down


def megabytes_used(folder: str) -> float:
    """The whole machine's memory outside its file cache, and the files in `folder`. Hard links count once."""
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                status = Path(parent, name).stat()
                sizes[status.st_ino] = status.st_size
    return megabytes_in("/proc/meminfo", "AnonPages") + sum(sizes.values()) / 1e6


def echoed(child: subprocess.Popen[str]) -> str:
    lines = []
    for line in child.stdout:
        print(line, end="", flush=True)
        lines.append(line)
    return "".join(lines).strip()


def run(name: str, arguments: list[str]) -> tuple[str, bool]:
    """A section's tables, and whether it ran to its end. Its time and peak of memory go to standard error."""
    command, start, peak = [sys.executable, "-u", "-m", f"benchmarks.{name}", *arguments], time.monotonic(), 0.0
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as reader:
        before, environment = megabytes_used(folder), os.environ | {"TMPDIR": folder}
        child = subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8", env=environment, process_group=0)
        tables = reader.submit(echoed, child)
        try:
            while child.poll() is None and peak < CEILING:
                time.sleep(0.5)
                peak = max(peak, megabytes_used(folder) - before)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
        ending = "ended" if child.wait() == 0 else "was stopped for its memory" if peak >= CEILING else "failed"
    minutes = (time.monotonic() - start) / 60
    print(f"{name} {ending} after {minutes:.1f} minutes, with at most {peak / 1e3:.1f} GB in use.", file=sys.stderr)
    return tables.result(), child.returncode == 0


def write(name: str, tables: str, is_part: bool) -> None:
    def replaced(at: re.Match[str]) -> str:
        if at[2] != name:
            return at[0]
        return f"{at[1]}\n{with_rows(at[3].strip(), tables) if is_part else tables}\n\n{at[4]}"

    PAGE.write_text(SECTION.sub(replaced, PAGE.read_text("utf-8")), "utf-8")


def main() -> None:
    known = [section[2] for section in SECTION.finditer(PAGE.read_text("utf-8"))]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(known)}")
    parser.add_argument("--only", nargs="+", metavar="PATTERN", help="rows of the speed table")
    options = parser.parse_args()
    if strangers := set(options.sections) - set(known):
        parser.error(f"there is no section {strangers.pop()!r}")
    if options.only and options.sections != ["speed"]:
        parser.error("--only goes with the speed section alone")
    failed = []
    for name in options.sections or known:
        tables, is_whole = run(name, ["--only", *options.only] if options.only else [])
        # Each row of the speed table stands alone, so those that were finished are kept even after a failure.
        if is_whole or (name == "speed" and tables.count("\n") > 1):
            write(name, tables, is_part=bool(options.only) or not is_whole)
        failed += [name] * (not is_whole)
    if failed:
        raise SystemExit(f"These sections did not finish: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
