"""The result of `explain`: its values, its sentences and its figure."""

import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from numberform import draw
from numberform.fits.grokking import LEARNED
from numberform.fits.table_rules import TableRule
from numberform.measures.explaining.circuit import Circuit
from numberform.text import format_list

SHARE_LIMITS, MAX_POINTS = (0, 1), 400
VALUES = (
    "reading", "account", "frequencies", "representations", "explained", "formed", "generalised",
    "distance_irrelevance", "gradient_symmetricity", "log_base", "formula",
)  # fmt: skip
MAX_NAMED = 12
OBJECTIONS = {
    "unexplained": "{terms} explain only {explained} of its logits",
    "dense": "its logits use {count} of the {total} {nouns}, as a lookup table's would, and "
    "nothing in its units can tell the two apart",
    "dense and untuned": "its logits use {count} of the {total} {nouns}, as a lookup table's "
    "would, and its answers do not depend on one {noun} in each unit",
    "needless in logits": "it does about as well without the strongest {nouns} of its logits",
    "needless in embedding": "its logits use {key}, but its embedding does not need them",
    "insufficient in logits": "the strongest {nouns} of its logits do not give the answers",
    "insufficient in embedding": "its logits use {key}, but its embedding needs others",
}
ALGORITHMS = {
    "pizza": "the pizza algorithm",
    "clock": "the clock algorithm",
    "neither": "neither of the two algorithms",
}
DOUBTFUL_SPLIT = (
    "Its training pairs do not behave as if it was trained on them, so check that the split is its "
    "own, with the same seed and fraction, or leave the split out."
)


@dataclass(frozen=True)
class Scores:
    """Accuracies. The last three are None unless the split is known."""

    chance: float  # of always giving the commonest answer
    whole: float
    train: float | None = None
    test: float | None = None
    unseen: float | None = None  # on the test pairs that no training pair mirrors

    def compute_skill(self, accuracy: float) -> float:
        return (accuracy - self.chance) / (1 - self.chance) if self.chance < 1 else accuracy


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(draw.Drawable):
    """`account` says in a word or two what the network has learned."""

    account: str
    scores: Scores
    curves: Mapping[str, np.ndarray]
    rule: TableRule | None
    rule_scores: Scores  # on the cells that follow `rule`
    circuit: Circuit | None = None
    objection: str | None = None  # why `circuit` is no account of the network
    history: Mapping[int, float] = field(default_factory=dict)  # `explained`, by step
    formation: tuple[int | None, int] | None = None  # the checkpoints without it, and with it
    generalised: int | None = None
    distance_irrelevance: float | None = None
    gradient_symmetricity: float | None = None
    right_logits: np.ndarray | None = None  # [a − b, a], if the group is cyclic
    other_operation: str | None = None  # what a network of the "wrong table" computes
    is_split_doubtful: bool = False  # whether its training pairs behave as test pairs do

    @property
    def cyclic(self) -> bool:
        return self.rule is not None and self.rule.order is not None

    @property
    def log_base(self) -> int | None:
        """The base, if frequencies count turns over the tokens' logarithms."""
        return self.rule.log_base if self.rule and self.circuit else None

    @property
    def formula(self) -> str | None:
        """The argument of the cosines, such as "a − b − c", or of the characters."""
        rule = self.rule
        if rule is None:
            return None
        if rule.terms is None:
            return "a + b − c" if self.cyclic else "abc⁻¹"
        answer = "s" if rule.has_output_function else "log(c)" if rule.log_base else "c"
        return " ".join([*rule.terms, "−", answer])

    @property
    def _key(self) -> list[Any]:
        return self.circuit.key_labels if self.circuit and not self.objection else []

    @property
    def frequencies(self) -> list[int]:
        """Those that the network uses, strongest first. Empty unless it has a Fourier circuit."""
        return self._key if self.cyclic else []

    @property
    def representations(self) -> list[str]:
        """The same for a group that is not cyclic, by name."""
        return [] if self.cyclic else self._key

    @property
    def explained(self) -> float | None:
        """Their share of the logits' variance."""
        return self.circuit.explained if self.circuit and self._key else None

    @property
    def formed(self) -> int | None:
        """The step of the checkpoint at which the circuit is first found."""
        return self.formation[1] if self.formation else None

    @property
    def reading(self) -> str:
        return " ".join(_build_sentences(self))

    def __repr__(self) -> str:
        return textwrap.fill(self.reading, 100, break_on_hyphens=False)

    def to_dict(self) -> dict[str, Any]:
        """What `numberform explain --json` prints."""
        values = {name: getattr(self, name) for name in VALUES}
        circuit = asdict(self.circuit) if self.circuit else None
        return values | {"scores": asdict(self.scores), "circuit": circuit}

    def get_figure_title(self) -> str:
        return " ".join(_build_sentences(self)[:2])

    def panels(self) -> list[draw.Panel]:
        panels = [self._draw_accuracies()]
        if circuit := self.circuit:
            series = {"of the logits": circuit.shares}
            if circuit.input_shares is not None:
                series["of a's input to the units"] = circuit.input_shares
            title = f"Variance by {'frequency' if self.cyclic else 'representation'}"
            panels.insert(0, draw.bars(circuit.labels, series, title=title, ylabel="share"))
        if self.rule and self.right_logits is not None:
            difference = self.rule.difference
            axes: draw.Axes = {"xlabel": difference.split()[0], "ylabel": difference}
            axes["title"] = f"Stripes mean that {difference} matters"
            panels.append(draw.heat(self.right_logits, "the right answer's logit", **axes))
        if len(self.curves["step"]) > 1:
            panels.append(self._draw_history())
        return panels

    def _draw_accuracies(self) -> draw.Panel:
        scores = self.scores
        axes: draw.Axes = {"ylabel": "accuracy", "ylim": SHARE_LIMITS}
        axes["levels"] = {"guessing": scores.chance}
        if self.circuit is None:
            parts = {"whole table": scores.whole, "training": scores.train, "test": scores.test}
            known = {name: value for name, value in parts.items() if value is not None}
            axes["title"] = "Pairs right"
            return draw.bars(list(known), {"": list(known.values())}, **axes)
        ablations = self.circuit.ablations
        series = {
            "without the strongest": [each.accuracy for each in ablations.values()],
            "without all others": [each.control for each in ablations.values()],
        }
        labels = list(ablations)
        axes["title"] = "The ablation and its control"
        return draw.bars(labels, series, **axes)

    def _draw_history(self) -> draw.Panel:
        steps = self.curves["step"]
        indices = np.unique(np.geomspace(1, len(steps), MAX_POINTS).round().astype(int)) - 1
        series = {
            name.replace("_", " "): dict(zip(steps[indices], curve[indices], strict=True))
            for name, curve in self.curves.items()
            if name != "step"
        }
        if self.history:
            series["the circuit's share of the logits"] = dict(self.history)
        marks = {} if self.formed is None else {"circuit formed": self.formed}
        return draw.dots(
            series,
            title="Over training",
            xlabel="training step",
            log="x",
            ylim=SHARE_LIMITS,
            marks=marks,
        )


def format_percent(share: float) -> str:
    """To a tenth, but never 100% for less than all."""
    return "100%" if share > 1 - 1e-9 else f"{min(share, 0.999):.1%}"


def _describe_accuracy(result: Explanation) -> str:
    scores = result.scores
    if scores.train is None or scores.test is None or scores.unseen is None:
        return f"{format_percent(scores.whole)} of the table right"
    text = f"{format_percent(scores.train)} of its training pairs right"
    text += f" and {format_percent(scores.test)} of its test pairs"
    if scores.unseen < scores.test - 0.05:
        text += f" ({format_percent(scores.unseen)} of those whose mirror image it has not seen)"
    return text


def _describe_account(result: Explanation) -> str:
    chance = format_percent(result.scores.chance)
    comparison = f"it gets {_describe_accuracy(result)}, where guessing gets {chance}"
    if result.account == "memorised" and result.scores.train is None:
        return (
            f"The network looks only memorised: {comparison}, and has no circuit for the group. "
            "Without its split, that cannot be told from a network that is partly trained."
        )
    if result.circuit:
        imperfect = ", so its circuit is imperfect" if result.rule_scores.whole < LEARNED else ""
        return f"The network gets {_describe_accuracy(result)}{imperfect}."
    return {
        "untrained": f"The network is untrained, or has learned nothing: {comparison}.",
        "memorised": f"The network has only memorised: {comparison}.",
        "partial": f"The network is partly trained, and has no circuit so far: {comparison}.",
        "no group": f"We find no group in the table, so there is no account to test: {comparison}.",
        "wrong split": f"The network does not match its split: {comparison}.",
        "wrong table": f"The network computes {result.other_operation}, with token k for the "
        f"residue k, which is not this table: {comparison}.",
    }[result.account]


def _get_template_fields(result: Explanation, circuit: Circuit) -> dict[str, Any]:
    key = circuit.key_labels
    labels = format_list([*map(str, key)], MAX_NAMED)
    if result.cyclic:
        noun, nouns, terms = "frequency", "frequencies", f"cosines of {result.formula}"
        named = f"{noun if len(key) == 1 else nouns} {labels}"
    else:
        noun, nouns = "representation", "representations"
        terms = f"characters of {result.formula}"
        named = f"the {labels} {noun if len(key) == 1 else nouns}"
    counts = {"count": len(key), "total": len(circuit.labels)}
    words = {"noun": noun, "nouns": nouns, "terms": terms, "key": named}
    return words | counts | {"explained": format_percent(circuit.explained)}


def _describe_rule(result: Explanation, rule: TableRule) -> Iterator[str]:
    """What the formula's letters stand for, and which cells it covers."""
    if rule.terms and rule.log_base:
        yield f"The logarithms are discrete, to the base {rule.log_base}."
    elif rule.log_base is not None:
        yield f"Here a, b and c are the tokens' logarithms, to the base {rule.log_base}."
    elif not rule.terms and (rule.outputs[rule.left] != rule.outputs[rule.right]).any():
        yield "Here a and b are the group elements that the operands stand for."
    if rule.terms and rule.has_output_function:
        yield f"Here s is any value of {' '.join(rule.terms)} whose answer is c."
    if not rule.domain.all():
        yield (
            f"The group covers {format_percent(rule.domain.mean())} of the table, and the other "
            "operands, such as zero in a product, are left out."
        )
    if rule.agreement < 1:
        share = format_percent(1 - rule.matches[rule.domain].mean())
        yield f"{share} of the labels differ from the group's, as corrupted labels do."
    if not rule.matches.all():
        yield f"It gets {format_percent(result.rule_scores.whole)} of the remaining pairs right."


def _describe_evidence(result: Explanation, circuit: Circuit) -> Iterator[str]:
    words = _get_template_fields(result, circuit)
    if result.objection:
        reason = OBJECTIONS[result.objection].format(**words)
        yield f"It fits no known account, and we find {result.account}: {reason}."
        if result.objection.startswith("dense") and result.scores.train is None:
            yield "It may only have memorised a table that it saw nearly all of."
        return
    uses = "Its logits use {key}, whose {terms} explain {explained} of their variance."
    yield uses.format(**words)
    assert result.rule
    yield from _describe_rule(result, result.rule)
    ablations = [each for site, each in circuit.ablations.items() if site != "units"]
    sites = "the logits, or out of the embedding," if len(ablations) > 1 else "the logits"
    left = " and ".join(format_percent(each.accuracy) for each in ablations)
    text = f"Taking that part out of {sites} leaves {left}"
    if len(circuit.key) < len(circuit.labels):
        controls = " and ".join(format_percent(each.control) for each in ablations)
        yield f"{text} right; taking out all other {words['nouns']} instead leaves {controls}."
    else:
        yield f"{text} right."
    if circuit.tuned is not None:
        tuned, noun = format_percent(circuit.tuned), words["noun"]
        yield f"The units at {circuit.layer} have {tuned} of their variance at one {noun} each."
    if units := circuit.ablations.get("units"):
        yield (
            f"Removing each unit's strongest {words['noun']} leaves "
            f"{format_percent(units.accuracy)} right, and keeping only that leaves "
            f"{format_percent(units.control)}."
        )


def _describe_formation(result: Explanation) -> Iterator[str]:
    if result.formation is None:
        return
    before, after = result.formation
    if before is None:
        text = f"The circuit was there at step {after:,}, the first checkpoint"
    else:
        text = f"The circuit formed between steps {before:,} and {after:,}"
    if result.generalised is not None:
        text += f"; test accuracy reached 99% by step {result.generalised:,}"
    yield text + "."


def _describe_algorithm(result: Explanation) -> Iterator[str]:
    if result.distance_irrelevance is None or result.objection:
        return
    text = f"Distance irrelevance is {result.distance_irrelevance:.2f}"
    if result.gradient_symmetricity is None:
        yield f"{text}. Gradient symmetricity needs operands that commute and share a matrix."
    else:
        yield f"{text} and gradient symmetricity {result.gradient_symmetricity:.2f}."
        yield f"By those measures it is {ALGORITHMS[result.account]} of Zhong et al."
        yield "Moisescu-Pareja et al. argue that their two algorithms are one."


def _build_sentences(result: Explanation) -> list[str]:
    """The first two hold the finding, and the rest its evidence."""
    evidence = _describe_evidence(result, result.circuit) if result.circuit else ()
    warnings = [DOUBTFUL_SPLIT] if result.is_split_doubtful else []
    return [
        _describe_account(result),
        *evidence,
        *_describe_formation(result),
        *_describe_algorithm(result),
        *warnings,
    ]
