"""Faults that show in the course of the loss."""

import re

import numpy as np

from learnkit._support.wording import count, show_number
from learnkit.reporting.diagnosis import remedies
from learnkit.reporting.diagnosis.case import Case, Loss
from learnkit.reporting.diagnosis.findings import Finding, Remedy
from learnkit.reporting.diagnosis.weights import measure_norms
from learnkit.runs.curves import Curve


def find_divergence(case: Case) -> Finding | None:
    """The run ended in numbers that are not finite, after which the other signs mean nothing."""
    failure = re.search(r"The parameter .+ is no longer finite, in epoch (\d+)\.", str(case.run.summary.get("reason")))
    evidence, epoch = ([failure[0]], int(failure[1])) if failure else ([], None)
    if loss := case.loss:
        values = loss.curve.values
        is_finite = np.isfinite(loss.curve.values)
        if is_finite[0] and not is_finite[-1]:
            epoch = loss.curve.get_epoch(int(np.flatnonzero(is_finite)[-1]) + 1)
            evidence.append(f"{loss.name} has been {values[-1]} since epoch {epoch}.")
        if evidence and is_finite[0] and (peak := values[is_finite].max()) > loss.first:
            evidence.append(f"Before that, {loss.name} rose from {show_number(loss.first)} to {show_number(peak)}.")
    if not evidence:
        return None
    channels = tuple(loss.name for loss in case.losses[:1])
    if case.losses and np.isnan(case.losses[0].first):
        evidence.append(f"{channels[0]} was nan before the first step.")
        cure = Remedy("Look in the dataset for missing or infinite values, and in the cost for a logarithm of zero.")
        title = "Training diverged: the cost was never a number."
        return Finding("diverged", title, tuple(evidence), (cure,), epoch=epoch)
    has_grown = case.run.summary.get("weights_grew")
    if has_grown is False:
        cure = Remedy("Look there for a division by zero, the logarithm or root of zero, or a value that overflows.")
        title = "Training diverged: one step was not finite, though the weights had not grown."
        return Finding(
            "diverged", title, tuple(str(case.run.summary["reason"]).split("\n")[1:3]), (cure,), channels, epoch
        )
    start = remedies.rescale_start(case, case.parts, smaller=True)
    cures = remedies.offer(start, remedies.lower_rate(case), remedies.clip_steps(case))
    cures += (Remedy("If the inputs or targets are large, bring them near 1."),)
    cause = "as they start too large" if start else "most likely because the learning rate is too high"
    title = f"Training diverged: the weights exploded, {cause}."
    if not (has_grown or any(_has_grown(case.records[each.channel]) for each in measure_norms(case) if each.channel)):
        title = "Training diverged, and the records do not show why."
    return Finding("diverged", title, tuple(evidence), cures, channels, epoch)


def _has_grown(norms: Curve) -> bool:
    return bool((norms.values > 100 * max(norms.values[0], 1)).any())


def find_high_rate(case: Case) -> Finding | None:
    cure = remedies.lower_rate(case)
    if not (cure and (loss := case.loss) and np.isfinite(loss.curve.values).all()):
        return None
    if evidence := _show_blow_up(case, loss) or _show_relapse(loss) or _show_swings(loss):
        return Finding("rate_too_high", "The learning rate is too high.", (evidence,), (cure,), (loss.name,))
    return None


def _show_blow_up(case: Case, loss: Loss) -> str | None:
    """Large steps that left the loss little better than at the start."""
    values = loss.curve.values
    size = abs(loss.first)
    # A held-out loss that creeps up is overfitting. One that leaps up at once is not.
    early = _take_start(values) if loss.is_held_out else values
    if early.max() > loss.first + 0.5 * size and loss.gain < 0.5:
        peak = int(early.argmax())
        return (
            f"{loss.name} rose from {show_number(loss.first)} to {show_number(values[peak])} in epoch "
            f"{loss.curve.get_epoch(peak)}, and ended at {show_number(values[-1])}."
        )
    errors = _find_errors(case, loss)
    if loss.gain > 0.5 or (loss.is_held_out and errors and errors.values[-1] < 0.5 * errors.values[0]):
        return None
    for name in filter(None, (each.channel for each in measure_norms(case))):
        curve = case.records[name]
        if len(norms := _take_start(curve.values)) > 1 and norms[-1] > 4 * max(norms[0], 1):
            return (
                f"{loss.name} went only from {show_number(loss.first)} to {show_number(loss.last)}, while {name} "
                f"leapt from {show_number(norms[0])} to {show_number(norms[-1])} "
                f"by epoch {curve.get_epoch(len(norms) - 1)}."
            )
    return None


def _take_start(values: np.ndarray) -> np.ndarray:
    return values[: 2 + len(values) // 20]


def _find_errors(case: Case, loss: Loss) -> Curve | None:
    """The share of wrong answers that goes with ``loss``, if the model is a classifier."""
    name = re.sub("(nll|objective)$", "misclass", loss.name)
    return case.records.get(name) if name.endswith("misclass") else None


def _show_relapse(loss: Loss) -> str | None:
    """The loss had come far, was thrown back at a stroke, and has not recovered."""
    values = loss.curve.values
    size = abs(loss.first)
    best = int(values.argmin())
    leap = np.diff(values[best:]).max(initial=0)
    if loss.first - values[best] < 0.5 * size or loss.last - values[best] < 0.25 * size or leap < 0.2 * size:
        return None
    return (
        f"{loss.name} had fallen from {show_number(loss.first)} to {show_number(values[best])} by epoch "
        f"{loss.curve.get_epoch(best)}, but then leapt back up, and ended at {show_number(values[-1])}."
    )


def _show_swings(loss: Loss) -> str | None:
    """In the later half of the run the loss still leaps up and down, by much of all that it has gained."""
    late = loss.curve.values[len(loss.curve.values) // 2 :]
    changes = np.diff(late)
    rises = changes[changes > 0]
    falls = -changes[changes < 0]
    if min(len(rises), len(falls)) < 2:
        return None
    swing = min(rises.sum(), falls.sum()) / len(changes) * 2
    if swing < 0.1 * max(abs(loss.first), loss.first - late.min()):
        return None
    return (
        f"{loss.name} began at {show_number(loss.first)}, and does not settle: in the later half of the run it swings "
        f"between {show_number(late.min())} and {show_number(late.max())}, "
        f"by {show_number(swing)} from one record to the next."
    )


def find_low_rate(case: Case) -> Finding | None:
    """The loss has not come far, and either falls at nearly its first pace or, like the weights, stands still."""
    if not (loss := case.loss) or not -0.01 < loss.gain < _expect_gain(case, loss):
        return None
    if (errors := _find_errors(case, loss)) and errors.values[0] < 0.1:  # It was trained before.
        return None
    values = loss.curve.values
    running = case.records.get("running_objective")
    if loss.is_held_out and running and running.values[-1] < 0.5 * values[0]:  # It does learn its training set.
        return None
    effort = _measure_effort(case, loss)
    first, middle, last = np.interp([0, effort[-1] / 2, effort[-1]], effort, _smooth(values))
    is_steady = len(values) > 2 and np.abs(np.diff([first, *_average_stretches(values), last])).sum() < 1.5 * (
        first - last
    )
    norms = [each for each in measure_norms(case) if each.first]
    is_still = loss.gain < 0.01 and norms and all(abs(each.last / (each.first or 1) - 1) < 0.003 for each in norms)
    epochs = count(loss.curve.get_epoch(-1), "epoch")
    change = f"{loss.name} went only from {loss.first:.4g} to {values[-1]:.4g} in {epochs}"
    is_guessing = errors and errors.values[-1] > max(0.5, 0.8 * errors.values[0])
    if is_still or np.ptp(values) <= 1e-4 * abs(loss.first):
        evidence = f"{change}, and the model has hardly moved."
    elif is_steady and middle - last > (0.1 if is_guessing else 0.4) * (first - middle):
        evidence = f"{change}, and is still falling steadily."
    else:
        return None
    if cure := remedies.raise_rate(case, 3 / max(loss.gain, 1e-12)):
        title = "The learning rate is too low for a run of this length."
        return Finding("rate_too_low", title, (evidence,), (cure, Remedy("Or train for longer.")), (loss.name,))
    return None


def _expect_gain(case: Case, loss: Loss) -> float:
    """The least share by which a loss that is still falling steadily should have fallen by now."""
    epochs = np.ptp(loss.curve.epochs)
    steps = np.ptp(loss.curve.batches)
    # In a few steps no rate gets far. An old file may not have counted them.
    by_length = float(min(0.05 * max(epochs, steps / 100), 0.001 * steps or np.inf))
    # A run that is not over may yet get there, and a Boltzmann machine does not minimise its reconstruction error.
    if case.run.status not in (None, "finished") or loss.name.endswith("reconstruction_error"):
        return min(0.03, by_length)
    share = remedies.compare_with_usual_rate(case)
    return 0.75 if share < 0.01 else min(0.5 if share < 1 else 0.25, by_length)


def _measure_effort(case: Case, loss: Loss) -> np.ndarray:
    """The sum of the rates of all steps up to each record, so that a schedule does not pass for convergence."""
    batches = loss.curve.batches
    rate = case.records.get("learning_rate")
    rates = np.interp(batches[1:], rate.batches, rate.values) if rate and rate.values.any() else 1
    return np.append(0, np.cumsum(np.diff(batches).clip(min=1) * rates))


def find_overfitting(case: Case) -> Finding | None:
    loss = next((each for each in case.losses if each.is_held_out), None)
    stopped_in_time = case.find_objects("EarlyStopping") and "had not improved" in str(case.run.summary.get("reason"))
    if loss is None or stopped_in_time or not np.isfinite(values := loss.curve.values).all():
        return None
    smooth = _smooth(values)
    best = int(values.argmin())
    turn = int(smooth.argmin())
    end = values[-max(3, len(values) // 10) :]
    if len(values) - turn <= len(end):
        return None
    # The rise must matter, and must stand out from the scatter that is left in an average of so many records.
    scatter = np.median(np.abs(np.diff(values[turn:], 2))) / np.sqrt(len(end))
    low = np.median(smooth[max(0, turn - 1) : turn + 2])  # One lucky record is no turn.
    high = min(np.median(end), max(end[-1], end[-1 - len(end) // 4]))  # Nor is a hump that has passed.
    # A climb that goes on from record to record is believed sooner.
    climb = values[turn:]
    is_steady = (
        len(climb) >= 8
        and high > low
        and np.ptp(climb) > 1e-6 * abs(high)
        and np.corrcoef(np.arange(len(climb)), climb)[0, 1] > 0.8
    )
    of_low, of_gain = (0.04, 0.01) if is_steady else (0.07, 0.015)
    if high - low <= max(of_low * abs(low), of_gain * (loss.first - low), 2 * scatter):
        return None
    epoch = loss.curve.get_epoch(best)
    evidence = [
        f"{loss.name} was lowest in epoch {epoch}, at {show_number(values[best])}, "
        f"and has risen to {show_number(values[-1])}."
    ]
    channels = [loss.name]
    trained = [each.name for each in case.losses if not each.is_held_out] or ["running_objective"]
    if curve := case.records.get(trained[0]):
        then = float(np.interp(loss.curve.batches[best], curve.batches, curve.values))
        if not curve.values[-1] < then:
            return None
        evidence.append(f"Meanwhile {trained[0]} fell from {show_number(then)} to {show_number(curve.values[-1])}.")
        channels.insert(0, trained[0])
    more = Remedy("To get further, add data, weight decay or dropout, or use a smaller model.")
    cures = remedies.offer(remedies.stop_early(case, loss.name), more)
    title = f"Overfitting began after epoch {epoch}." if epoch else "Overfitting began with the first epoch."
    return Finding("overfitting", title, tuple(evidence), cures, tuple(channels), epoch)


def _smooth(values: np.ndarray) -> np.ndarray:
    """A running mean that is wide in a long run, and in a short one changes nothing."""
    places = np.arange(len(values))
    reach = np.minimum(len(values) // 25, np.minimum(places, places[::-1]))
    sums = np.append(0, np.cumsum(values))
    return np.asarray((sums[places + reach + 1] - sums[places - reach]) / (2 * reach + 1))


def _average_stretches(values: np.ndarray) -> list[float]:
    """The means of a few stretches, in which noise has evened out."""
    return [float(stretch.mean()) for stretch in np.array_split(values[1:], min(len(values) - 1, 5))]
