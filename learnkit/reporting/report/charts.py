"""Which curves share a chart, and their records in the form that the page's script reads."""

import base64
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from learnkit.reporting.channels import group_channels, rank_dataset
from learnkit.reporting.diagnosis.case import Case
from learnkit.reporting.diagnosis.findings import Finding
from learnkit.reporting.plotting.drawings import COLOURS, Line
from learnkit.reporting.plotting.scales import thin
from learnkit.reporting.runs import choose_axis, choose_main_channels, list_channels
from learnkit.runs.curves import AXES

Chart = dict[str, Any]

_DASHES = ("solid", "dash", "dot", "dashdot")
_MOST_VALUES = 2_500_000
_FEWEST_PER_CURVE = 1000

# The channels of each chart of a layer. The groups are the matrix, if it has several, and the statistic.
_LAYER_CHARTS = {
    "norm of a unit's weights": r"{stem}((?:[WU]\w*_)?)(?:col|kernel|weight)_norms_(min|mean|max)",
    "output of a typical unit": r"(?:mf_)?{stem}()(?:p_)?(min|mean|max)_x[_.]mean_u",
    "probability of the likeliest class": r"{stem}()(min|mean|max)_max_class",
    "scale": r"{stem}()(?:gamma|weight)_(min|mean|max)",
}


def choose_colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


class Charts:
    """Of one run, each line of a chart has its own colour. Of several, each run has, and its lines differ in dash."""

    def __init__(self, cases: Sequence[Case]) -> None:
        self._cases = cases
        self._names = list_channels(case.run for case in cases)
        owners = {owner for members in group_channels(self._names, self._names).values() for owner in members}
        self._owners = sorted(
            owners, key=lambda owner: (not owner.startswith("train"), owner[:3] != "val", not owner, owner)
        )
        curves = sum(len(case.records) for case in cases)
        self._limit = max(_MOST_VALUES // max(curves, 1), _FEWEST_PER_CURVE)

    @property
    def is_thinned(self) -> bool:
        return any(len(curve.values) > self._limit for case in self._cases for curve in case.records.values())

    def for_results(self) -> list[Chart]:
        return self._by_quantity(choose_main_channels([case.run for case in self._cases]))

    def for_all(self) -> list[Chart]:
        return self._by_quantity(self._names)

    def for_finding(self, run: int, finding: Finding) -> Chart | None:
        lines = [
            {"run": run, "channel": name, "label": name, "colour": choose_colour(place), "dash": "solid"}
            for place, name in enumerate(finding.channels)
            if len(self._cases[run].records[name].values) > 1  # One point shows nothing.
        ]
        return {"title": "evidence", "lines": lines, "epoch": finding.epoch} if lines else None

    def for_layer(self, stem: str) -> list[Chart]:
        """The charts of one layer. Where several runs are compared, only the means are drawn."""
        charts = []
        for title, pattern in _LAYER_CHARTS.items():
            found = []
            for run, case in enumerate(self._cases):
                wanted = re.compile(re.escape(case.prefixes[0]) + pattern.format(stem=re.escape(stem)))
                matches = [match for name in case.records if (match := wanted.fullmatch(name))]
                matches = [match for match in matches if len(self._cases) == 1 or match[2] == "mean"]
                matches.sort(key=lambda match: (match[1], match[2]))
                found += [(run, match[0], f"{match[1]}{match[2]}".replace("_", " ")) for match in matches]
            if found:
                title = title if len(self._cases) == 1 else f"mean {title}"
                labels = list(dict.fromkeys(label for *_, label in found))
                charts.append(self._make(title, found, labels) | {"isLinear": "norm" not in title})
        return charts

    def pack(self) -> dict[str, Any]:
        """The records. Channels that were recorded at the same moments share a clock."""
        clocks: dict[bytes, int] = {}
        packed_clocks: list[dict[str, str]] = []
        runs = []
        for case in self._cases:
            channels = []
            for name, curve in case.records.items():
                moments = np.array([getattr(curve, axis) for axis in AXES])
                if (clock := clocks.setdefault(moments.tobytes(), len(clocks))) == len(packed_clocks):
                    packed_clocks.append({axis: _encode(each, "<f8") for axis, each in zip(AXES, moments, strict=True)})
                kept = thin(curve.values, self._limit // 2)
                places = None if len(kept) == len(curve.values) else _encode(kept, "<u4")
                packed = {"clock": clock, "values": _encode(curve.values[kept], "<f4"), "at": places}
                edges = Line("", curve.epochs, curve.values, spread=curve.spread).list_edges()
                channels.append([name, packed | {"edges": [_encode(edge.y[kept], "<f4") for edge in edges]}])
            runs.append(channels)
        return {"clocks": packed_clocks, "runs": runs, "axis": choose_axis([case.run for case in self._cases])}

    def _by_quantity(self, chosen: Iterable[str]) -> list[Chart]:
        charts = []
        for quantity, members in group_channels(chosen, self._names).items():
            owners = [owner for owner in self._owners if owner in members]
            found = [
                (run, members[owner], owner)
                for run, case in enumerate(self._cases)
                for owner in owners
                if members[owner] in case.records
            ]
            # Of several runs, the dataset that matters most is the one to draw solid.
            held_out_first = sorted(owners, key=rank_dataset)
            chart = self._make(quantity, found, self._owners if len(self._cases) == 1 else held_out_first)
            charts.append(chart | {"isLinear": quantity == "learning_rate" and len(self._cases) == 1})
        return charts

    def _make(self, title: str, found: list[tuple[int, str, str]], labels: list[str]) -> Chart:
        lines = []
        for run, channel, label in found:
            place = labels.index(label)
            if len(self._cases) == 1:
                look = {"label": label or channel, "colour": choose_colour(place if label else 0), "dash": "solid"}
            else:
                is_alone = len(labels) == 1 and label == "mean"
                text = f"{self._cases[run].run.name} {'' if is_alone else label}".strip()
                look = {"label": text, "colour": choose_colour(run), "dash": _DASHES[place % len(_DASHES)]}
            lines.append({"run": run, "channel": channel, **look})
        return {"title": title, "lines": lines, "epoch": None}


def _encode(values: np.ndarray, dtype: str) -> str:
    with np.errstate(over="ignore"):
        return base64.b64encode(values.astype(dtype).tobytes()).decode()
