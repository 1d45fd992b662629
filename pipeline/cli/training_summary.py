"""What `train` says when it is done."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..evaluation import wording
from ..evaluation.result import FIGURE_NAMES

if TYPE_CHECKING:
    from ..run.record import Outcome, SiteOutcome
    from ..training.job import Training

_SIGNAL_NAMES = {
    "descriptions": "the descriptions",
    "head": "the head",
    "unusual_motion": "unusual motion",
    "unusual_appearance": "unusual appearance",
    "motion_probe": "a probe of motion",
    "feature_probe": "a probe of the features",
}


def training(result: Training) -> str:
    """Say what was learnt, how much that added on held-out videos, and what the threshold rests on."""
    outcome = result.outcome
    if outcome.threshold_set_on == "training":
        return _unvalidated(result)
    site = outcome.site
    lines = [_heading(result), *_kept(outcome)]
    lines += _figures(outcome, site.judged_videos if site else result.val_videos)
    if site:
        lines += _gain_and_catch(site)
    lines += _threshold(outcome)
    if site and (marks := site.reviews):
        gone = f"{marks.false_alarms_gone} of {marks.false_alarms} false alarms gone"
        found = f"{marks.incidents_found} of {marks.incidents} incidents found"
        lines.append(_line("reviews", f"{gone}, {found}"))
        if marks.incidents_found < marks.incidents:
            lines.append(
                "  The others look just like normal footage; --region zooms in on where they happen."
            )
    return "\n".join(lines)


def _line(title: str, text: str) -> str:
    return f"  {title:<24}{text}"


def _heading(result: Training) -> str:
    site, parts = result.outcome.site, [f"trained on {result.train_videos} videos"]
    if not result.train_videos:
        parts = ["trained on reviews"]
    elif site and result.outcome.threshold_set_on == "cross-validation":
        parts.append(f"cross-validated in {site.folds} folds")
    if result.val_videos:
        parts.append(f"selected on {result.val_videos} validation videos")
    return f"{result.run}: {', '.join(parts)}"


def _kept(outcome: Outcome) -> list[str]:
    site, tuning, lines = outcome.site, outcome.finetuning, []
    if tuning and tuning.epoch:
        lines.append(f"Kept epoch {tuning.epoch} of finetuning, with its backbone")
    elif site is None or site.trained_head:
        untrained = "No epoch beat the untrained head, which is kept"
        lines.append(f"Kept epoch {outcome.epoch}" if outcome.epoch else untrained)
    if tuning and not tuning.epoch:
        lines.append(
            "Finetuning did not beat the frozen backbone on validation, so the run keeps the frozen one"
        )
    if site and site.signals != ["head"]:
        *others, last = [_SIGNAL_NAMES[name] for name in site.signals] or ["nothing, as nothing helped"]
        lines.append(f"Scores by {', '.join(others)} and {last}" if others else f"Scores by {last}")
    if site and site.cameras:
        lines.append(_line("cameras learnt", f"{site.cameras}  (a camera in other light counts as another)"))
    if site and site.incidents and not (site.learnt_from_incidents or site.trained_head):
        lines.append(
            "  To learn from incidents, it needs them in at least two videos, and in two groups if any."
        )
    return lines


def _figures(outcome: Outcome, video_count: int) -> list[str]:
    others = {
        "before" if outcome.site and outcome.site.goes_on else "untrained": outcome.untrained_validation
    }
    if tuning := outcome.finetuning:
        others["frozen"], others["finetuned"] = tuning.frozen_validation, tuning.finetuned_validation
        if not outcome.site:  # one of the two is then the run's own
            del others[outcome.backbone]
    lines = []
    for name in ("auc", "within_video_auc", "video_auc"):
        if (value := outcome.validation.get(name)) is not None:
            known = {
                title: figures[name] for title, figures in others.items() if figures.get(name) is not None
            }
            beside = ", ".join(
                f"{title} {wording.fraction(each, video_count)}" for title, each in known.items()
            )
            text = wording.fraction(value, video_count)
            lines.append(_line(FIGURE_NAMES[name], f"{text}  ({beside})" if beside else text))
    if lines and video_count < 2 * wording.FEW_VIDEOS:  # one of the two kinds then has too few
        lines.append("  Too few validation videos to rely on these figures.")
    return lines


def _gain_and_catch(site: SiteOutcome) -> list[str]:
    lines = []
    if site.gain is not None and site.gain_interval:
        low, high = site.gain_interval
        lines.append(
            _line("training added", f"{site.gain:+.3f} mean AUC  (95% interval {low:+.3f} to {high:+.3f})")
        )
    if site.incidents:
        text = f"{site.incidents_found:,} of {site.incidents:,}  (held out, at the alarm threshold)"
        lines.append(_line("incidents caught", text))
    return lines


def _threshold(outcome: Outcome) -> list[str]:
    rate, hours = outcome.false_alarms_per_hour, outcome.normal_hours
    basis = f"{rate:.3g} false alarms an hour in the {wording.duration(hours)} of normal video that set it"
    lines = [
        _line("alarm threshold", f"{outcome.threshold:.4f}  ({basis if hours else 'no normal video set it'})")
    ]
    more_hours = outcome.site.more_normal_hours if outcome.site else None
    if hours and (more_hours or (more_hours is None and hours < 1)):
        # New footage passes the highest of these scores about once in as much time.
        lines.append(f"  That is little to go by: new footage may raise {rate + 1 / hours:,.0f} an hour.")
    if more_hours and outcome.site:
        rate, length = outcome.site.promised_per_hour, wording.duration(more_hours)
        lines.append(f"  To keep to {rate:g} false alarms an hour, add at least {length} of normal video.")
    return lines


def _unvalidated(result: Training) -> str:
    outcome = result.outcome
    last = f"{outcome.finetuning.epoch} of finetuning" if outcome.finetuning else outcome.epoch
    return (
        f"{result.run}: trained on {result.train_videos} videos, with no validation\n"
        f"Kept the last epoch, {last}\n"
        f"  {'alarm threshold':<24}{outcome.threshold:.4f}  (set on the training videos)\n"
        "  The model has seen those, so expect more false alarms on new footage; `evaluate` measures them."
    )
