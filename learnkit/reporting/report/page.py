"""Fill in the page's template, and write it."""

import base64
import functools
import hashlib
import importlib.resources
import os
import shlex
import time
from collections.abc import Iterable
from pathlib import Path

import learnkit
from learnkit._support.arguments import checked
from learnkit._support.atomic import prepare_to_write, write_atomically
from learnkit._support.extras import import_extra
from learnkit._support.wording import count, show_number
from learnkit.errors import InputError
from learnkit.reporting.comparison import compare_results, compare_settings
from learnkit.reporting.diagnosis.findings import Finding
from learnkit.reporting.report import charts, sections
from learnkit.reporting.runs import choose_axis, open_runs
from learnkit.storage.ownership import refuse_to_replace

Place = str | os.PathLike[str]


@checked
def write_report(runs: Place | Iterable[Place], path: Place) -> dict[str, list[Finding]]:
    """Write a web page that shows the curves, layers, settings and faults of one run, or compares several.

    The page is one file, which needs no network. No config is run, and no data is read. It needs the extra ``report``.

    Args:
        runs: A run folder or a model file, or a list of them. A run may still be training.
        path: The file to write. Its name must end in ``.html``.

    Returns:
        What :func:`diagnose` finds in each run, by the run's name.
    """
    target = Path(path).expanduser()
    if target.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"A report is a web page, so its name must end in .html, which {path} does not.")
    jinja, plotly, _ = (
        import_extra(name, "report", "Writing a report") for name in ("jinja2", "plotly.offline", "matplotlib")
    )
    opened = open_runs([runs] if isinstance(runs, str | os.PathLike) else runs)
    if not opened:
        raise InputError("A report needs at least one run.")
    refuse_to_replace(target, "a report", lambda ends: b" learnkit report</title>" in ends)
    prepare_to_write(target)
    subjects = [sections.Subject(run, number) for number, run in enumerate(opened)]
    files = importlib.resources.files(__package__)
    template, style, script = ((files / f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js"))
    scripts = [plotly.get_plotlyjs(), script]
    environment = jinja.Environment(autoescape=True, undefined=jinja.StrictUndefined, trim_blocks=True)
    environment.filters |= {"count": count, "quote": shlex.quote, "number": functools.partial(show_number, digits=4)}
    drawn = charts.Charts([subject.case for subject in subjects])
    page = environment.from_string(template).render(
        runs=subjects,
        charts=drawn,
        axis=choose_axis(opened),
        results=compare_results(opened),
        settings=compare_settings(opened),
        layers=sections.gather_layers(subjects),
        style=style,
        scripts=scripts,
        # The browser is told to run these scripts and no other, whatever else may find its way into the page.
        hashes=[base64.b64encode(hashlib.sha256(each.encode()).digest()).decode() for each in scripts],
        version=learnkit.__version__,
        written=time.strftime("%Y-%m-%d %H:%M"),
    )
    with write_atomically(target) as file:
        file.write(page.encode(errors="replace"))
    return {subject.name: subject.findings for subject in subjects}
