"""A site model: what a run adds up to make a score. docs/method.md gives the formula."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from pydantic import BaseModel, ConfigDict
from scipy import special

from ...data.datasets.labels import class_key
from ..detection.scorers.zero_shot import TextBank, ZeroShotConfig, ZeroShotScorer
from ..evaluation.cases import is_unnamed
from .corrections import Corrections
from .naming import Namer
from .probes import Probe
from .usual import Usual

DESCRIPTIONS, HEAD, LEARNT = "descriptions", "head", "learnt"
UNUSUAL_MOTION, UNUSUAL_APPEARANCE = "unusual_motion", "unusual_appearance"
DEPARTURES = (UNUSUAL_MOTION, UNUSUAL_APPEARANCE)
FLAG_SHARPNESS = 2.0
Signals = dict[str, np.ndarray]
"""What each source says of a video, (snippets,). `LEARNT` is what the probes add."""


class Flags(BaseModel):
    """Lets either the weighted sum or a departure from the usual raise an alarm, by passing its level."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    departures: tuple[str, ...]
    described_level: float
    departure_level: float


class Formula(BaseModel):
    """How signals add up to evidence, and evidence becomes log odds."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    weights: dict[str, float]
    flags: Flags | None = None
    slope: float = 1.0
    offset: float = 0.0

    @property
    def uses_departures(self) -> bool:
        return self.flags is not None or any(name in self.weights for name in DEPARTURES)

    def weighted_sum(self, signals: Signals) -> np.ndarray:
        """Add up the weighted signals, (snippets,)."""
        start = np.zeros(len(signals[LEARNT]))
        return sum((weight * signals[name] for name, weight in self.weights.items()), start)

    def evidence(self, signals: Signals) -> np.ndarray:
        """Compute each snippet's evidence of an incident, (snippets,)."""
        if self.flags is None:
            return self.weighted_sum(signals) + signals[LEARNT]
        return np.logaddexp(*self._either(signals)) / FLAG_SHARPNESS + signals[LEARNT]

    def departure_shares(self, signals: Signals) -> np.ndarray:
        """Say how much of each snippet's evidence is a departure that no class describes, (snippets,)."""
        if self.flags is None:
            return np.zeros(len(signals[LEARNT]))
        described, departed = self._either(signals)
        # A described incident departs from the usual too, and keeps its name.
        return special.expit(np.minimum(departed, 0) - described)

    def _either(self, signals: Signals) -> tuple[np.ndarray, np.ndarray]:
        assert self.flags
        described = self.weighted_sum(signals) - (self.flags.described_level if self.weights else np.inf)
        departed = departure(signals, self.flags.departures) - self.flags.departure_level
        return FLAG_SHARPNESS * described, FLAG_SHARPNESS * departed

    def logits(self, evidence: np.ndarray) -> np.ndarray:
        """Turn evidence into calibrated log odds."""
        return self.slope * evidence + self.offset


def departure(signals: Signals, names: Sequence[str] = DEPARTURES) -> np.ndarray:
    """Say how far each snippet is from its camera's usual picture, in standard deviations, (snippets,)."""
    return np.max([signals[name] for name in names if name in signals], axis=0)


class DescriptionSettings(BaseModel):
    """What the scorer without a model was, when the run was trained."""

    classes: list[str]
    """`normal` first. They are the run's, unless its labels name no class."""
    temperature: float
    config: ZeroShotConfig = ZeroShotConfig()
    feature_columns: tuple[int, int]
    """The part of the features that shares a space with the texts."""


@dataclass(frozen=True, eq=False)
class Described:
    """The scorer without a model, with its texts, so that a run never loads a text tower."""

    settings: DescriptionSettings
    banks: Sequence[TextBank]

    @cached_property
    def scorer(self) -> ZeroShotScorer:
        settings = self.settings
        return ZeroShotScorer(settings.classes, self.banks, settings.temperature, settings.config)


class SiteRecord(BaseModel):
    """The part of a site model that `run.json` holds. Its arrays are in the run's weights."""

    formula: Formula
    descriptions: DescriptionSettings | None
    probes: list[str]
    """The kind of each."""


@dataclass(frozen=True, eq=False)
class SiteModel:
    """Everything that scores a run's videos, but for its head."""

    classes: list[str]
    formula: Formula
    described: Described | None = None
    usual: Usual | None = None
    probes: tuple[Probe, ...] = ()
    namer: Namer | None = None
    corrections: Corrections | None = None

    @property
    def unnamed_column(self) -> int | None:
        """The place among the anomalies of a class such as `anomaly`, if there is one."""
        return next((column for column, name in enumerate(self.classes[1:]) if is_unnamed(name)), None)

    @property
    def signal_names(self) -> list[str]:
        """Everything that counts towards a score."""
        flagged = self.formula.flags.departures if self.formula.flags else ()
        return list(dict.fromkeys([*self.formula.weights, *flagged, *(probe.kind for probe in self.probes)]))

    def column_of(self, name: str) -> int | None:
        """Return a class's place among the anomalies. One that the run lacks counts as unnamed."""
        keys = [class_key(own) for own in self.classes[1:]]
        return keys.index(class_key(name)) if class_key(name) in keys else self.unnamed_column

    def record(self) -> SiteRecord:
        """Return the part that is not arrays."""
        descriptions = self.described.settings if self.described else None
        kinds = [probe.kind for probe in self.probes]
        return SiteRecord(formula=self.formula, descriptions=descriptions, probes=kinds)

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays, by name."""
        parts: dict[str, Mapping[str, np.ndarray]] = {}
        for number, bank in enumerate(self.described.banks if self.described else ()):
            parts[f"texts/{number}"] = {str(column): texts for column, texts in enumerate(bank)}
        for number, probe in enumerate(self.probes):
            parts[f"probes/{number}"] = {"weights": probe.weights, "bias": np.array([probe.bias])}
        if self.usual:
            parts["usual"] = self.usual.tensors()
        if self.namer:
            parts["namer"] = vars(self.namer)
        if self.corrections:
            parts["corrections"] = vars(self.corrections)
        return {f"{part}/{name}": array for part, own in parts.items() for name, array in own.items()}

    @classmethod
    def restored(
        cls, classes: list[str], record: SiteRecord, arrays: Mapping[str, np.ndarray]
    ) -> "SiteModel":
        """Put together what `record` and `arrays` gave. Raises `KeyError` if an array is missing."""

        def part(prefix: str) -> dict[str, np.ndarray]:
            names = (name for name in arrays if name.startswith(f"{prefix}/"))
            return {name.removeprefix(f"{prefix}/"): arrays[name] for name in names}

        described = namer = corrections = None
        if settings := record.descriptions:
            columns = range(len(settings.classes))
            bank_count = max(len(part("texts")) // len(columns), 1)
            banks = [[arrays[f"texts/{bank}/{column}"] for column in columns] for bank in range(bank_count)]
            described = Described(settings, banks)
        probes = tuple(
            Probe(kind, arrays[f"probes/{number}/weights"], float(arrays[f"probes/{number}/bias"][0]))
            for number, kind in enumerate(record.probes)
        )
        if own := part("namer"):
            namer = Namer(own["weights"], own["bias"])
        if own := part("corrections"):
            corrections = Corrections(*(own[field.name] for field in fields(Corrections)))
        usual = Usual.from_tensors(part("usual")) if record.formula.uses_departures else None
        return cls(classes, record.formula, described, usual, probes, namer, corrections)
