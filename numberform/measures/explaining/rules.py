"""What a network on a table has learned, in one call. docs/explain.md gives each rule's reason."""

from bisect import bisect_left
from dataclasses import replace

import numpy as np

from numberform.fits.grokking import LEARNED, find_first_step
from numberform.fits.logits import (
    LogitSpectrum,
    arrange_by_difference,
    compute_irrelevance,
    score_table,
)
from numberform.fits.table_rules import TableRule, find_rule
from numberform.measures.explaining.circuit import Circuit, measure_circuit
from numberform.measures.explaining.explanation import Explanation, Scores
from numberform.measures.pizza import gradient_symmetricity
from numberform.store.external_runs import EXTERNAL_BACKEND
from numberform.store.run import Run

# A skill is an accuracy on a scale from guessing, 0, to always right, 1.
UNTRAINED_SKILL, MEMORISER_SKILL, FITTED_SKILL = 0.05, 0.2, 0.9
MIN_EXPLAINED = 0.3  # of the logits' variance
NEARLY_ALL = 0.95  # of it: the residual may still rank the answers, since accuracy has no scale
MAX_ABLATED, MIN_CONTROL = 0.75, 0.5  # of the skill, after an ablation and after its control
MIN_UNIT_GAP = 0.75  # of the skill, between those two for the units; random units reach 0.6
# Zhong et al.'s pizza has 0.17 and 0.99, and their clock 0.85 and 0.33. These thresholds are ours.
DISTANCE_MATTERS, SYMMETRIC, ASYMMETRIC = 0.4, 0.95, 0.8
ACCURACIES = ("accuracy", "train_accuracy", "test_accuracy", "rest_accuracy")
MAX_HISTORY_POINTS = 16


def _compute_scores(run: Run, is_right: np.ndarray, cells: np.ndarray) -> Scores:
    """The accuracies among `cells` [a, b]."""
    answers = run.config.task.answers
    chance, whole = np.bincount(answers[cells]).max() / cells.sum(), is_right[cells].mean()
    if not run.knows_split or len(set(run.split[cells])) < 2:
        return Scores(float(chance), float(whole))
    # A commutative network gets a test pair right whenever it has memorised its mirror image.
    test = cells & ~run.split
    unseen = test & (~run.split.T | (answers != answers.T))
    parts = cells & run.split, test, unseen if unseen.any() else test
    return Scores(float(chance), float(whole), *(float(is_right[part].mean()) for part in parts))


def _is_guessing(scores: Scores, pair_count: int) -> bool:
    noise = 3 * np.sqrt(scores.chance * (1 - scores.chance) / pair_count)
    is_low = scores.compute_skill(scores.whole) < UNTRAINED_SKILL
    return (is_low or scores.whole < scores.chance + noise) and scores.whole < LEARNED


def _is_split_doubtful(run: Run, scores: Scores, losses: np.ndarray, cells: np.ndarray) -> bool:
    """Whether the pairs that were given as training pairs behave as though they were not.

    Either they are no more accurate than the test pairs, or their loss is worse than guessing.
    """
    if scores.train is None or scores.test is None or scores.unseen is None:
        return False
    if run.origin.get("backend") != EXTERNAL_BACKEND or scores.train >= LEARNED:
        return False
    train, test = cells & run.split, cells & ~run.split
    variance = scores.whole * (1 - scores.whole) * (1 / train.sum() + 1 / test.sum())
    has_gap = scores.train - scores.test > 3 * np.sqrt(variance)
    has_gap |= scores.compute_skill(scores.train) > 2 * scores.compute_skill(scores.unseen)
    return bool(not has_gap or losses[train].mean() > np.log(len(cells)))


def _find_other_operation(logits: np.ndarray, run: Run) -> str | None:
    """The operation on token numbers that gives most of the network's answers, if there is one."""
    tokens = len(logits)
    a, b = np.arange(tokens)[:, None], np.arange(tokens)
    moduli = [tokens, getattr(run.config.task, "modulus", tokens)]
    for name, values in {"a + b": a + b, "a − b": a - b, "b − a": b - a, "a × b": a * b}.items():
        for modulus in moduli:
            if tokens > 4 and np.mean(logits.argmax(2) == values % modulus) > FITTED_SKILL:
                return f"{name} modulo {modulus}"
    return None


def _find_objection(circuit: Circuit, scores: Scores, generalises: bool) -> str | None:
    """Why the evidence is no circuit: a key of `explanation.OBJECTIONS`."""
    if circuit.explained < MIN_EXPLAINED:
        return "unexplained"
    ablations, intact_skill = dict(circuit.ablations), scores.compute_skill(scores.whole)
    units = ablations.pop("units", None)
    # Logits that only mark the right answer are made of every representation too. A lookup table
    # does not generalise, and does not depend on one representation in each unit.
    if circuit.is_dense and not generalises:
        if units is None:
            return "dense"
        gap = scores.compute_skill(units.control) - scores.compute_skill(units.accuracy)
        if gap < MIN_UNIT_GAP * intact_skill:
            return "dense and untuned"
    for site, ablation in ablations.items():
        is_negligible = site == "logits" and circuit.explained > NEARLY_ALL
        is_retained = scores.compute_skill(ablation.accuracy) > MAX_ABLATED * intact_skill
        if is_retained and not is_negligible:
            return f"needless in {site}"
        if scores.compute_skill(ablation.control) < MIN_CONTROL * intact_skill:
            return f"insufficient in {site}"
    return None


def _classify_run(run: Run, logits: np.ndarray, rule: TableRule | None) -> Explanation:
    """The account, as far as it follows from the accuracies and the tests of a circuit."""
    answers = run.config.task.answers
    margins, losses = score_table(logits, answers)
    whole_table = np.ones(answers.shape, bool)
    cells = rule.matches if rule else whole_table
    table_scores, scores = (_compute_scores(run, margins > 0, c) for c in (whole_table, cells))
    curves = {name: run.curves[name] for name in ("step", *ACCURACIES) if name in run.curves}
    result = Explanation("partial", table_scores, curves, rule, scores)
    is_fitted = scores.compute_skill(scores.train or 0) >= FITTED_SKILL
    if _is_guessing(table_scores, answers.size) and not is_fitted:
        operation = _find_other_operation(logits, run)
        account = "wrong table" if operation else "untrained"
        return replace(result, account=account, other_operation=operation)
    is_doubtful = _is_split_doubtful(run, scores, losses, cells)
    if is_doubtful:
        result = replace(result, account="wrong split", is_split_doubtful=True)
        # An underfitted network narrowly misses its training pairs, and may still have a circuit.
        if rule and losses[cells & run.split & (margins <= 0)].mean() > np.log(len(answers)):
            return result
    if scores.unseen is not None and scores.compute_skill(scores.unseen) < MEMORISER_SKILL:
        return replace(result, account="memorised") if is_fitted else result
    if rule is None:
        return replace(result, account="no group")
    if _is_guessing(scores, cells.sum()):
        return result
    circuit = measure_circuit(run, logits, rule)
    generalises = scores.compute_skill(scores.unseen or 0) >= FITTED_SKILL and not is_doubtful
    objection = _find_objection(circuit, scores, generalises)
    if objection and scores.whole < LEARNED:
        return result if scores.train is not None else replace(result, account="memorised")
    account = "representations" if rule.order is None else "circles"
    account = f"no {account}" if objection else account
    return replace(result, account=account, circuit=circuit, objection=objection)


def _classify_algorithm(distance: float, symmetricity: float | None) -> str:
    if symmetricity is None:
        return "circles"
    if distance < DISTANCE_MATTERS and symmetricity > SYMMETRIC:
        return "pizza"
    return "clock" if distance >= DISTANCE_MATTERS and symmetricity < ASYMMETRIC else "neither"


def _measure_history(run: Run, rule: TableRule, circuit: Circuit) -> dict[int, float]:
    """The key representations' share of the logits, at checkpoints spread over the run."""
    steps = sorted(run.checkpoints)[:-1]
    indices = np.linspace(0, len(steps) - 1, min(len(steps), MAX_HISTORY_POINTS - 1)).round()
    history = {
        step: float(LogitSpectrum(run.at(step).logits(), rule).shares[circuit.key].sum())
        for step in (steps[int(index)] for index in indices)
    }
    return history | {run.step: circuit.explained}


def _find_formation(run: Run, rule: TableRule) -> tuple[int | None, int] | None:
    """Two neighbouring checkpoints, of which only the later has a circuit, by bisection."""
    steps = sorted(run.checkpoints)

    def has_circuit(step: int) -> bool:
        return _classify_run(run.at(step), run.at(step).logits(), rule).explained is not None

    first = bisect_left(steps, True, hi=len(steps) - 1, key=has_circuit)
    return (steps[first - 1] if first else None, steps[first]) if len(steps) > 1 else None


def _add_pizza_measures(
    result: Explanation, run: Run, logits: np.ndarray, rule: TableRule
) -> Explanation:
    """Zhong et al.'s measures, which are defined for an uncorrupted table of a cyclic group."""
    if rule.order is None or not rule.is_bijective or rule.agreement < 1:
        return result
    right_logits = arrange_by_difference(logits, rule)
    distance = compute_irrelevance(right_logits)
    # In a subtraction the operands turn opposite ways, so no network could read their sum.
    symmetricity = gradient_symmetricity(run) if (rule.left == rule.right).all() else None
    return replace(
        result,
        account=result.account if result.objection else _classify_algorithm(distance, symmetricity),
        distance_irrelevance=distance,
        gradient_symmetricity=symmetricity,
        right_logits=right_logits,
    )


def explain(run: Run) -> Explanation:
    """What the network has learned at the run's last checkpoint, if its task is a table."""
    if not isinstance(run, Run):
        raise ValueError(f"explain takes one run, as from train or load_run, not {run!r:.60}")
    if not run.config.task.has_split:
        raise ValueError(f"explain is for networks that learn a table, and {run.config} does not")
    logits, rule = run.logits(), find_rule(run.config.task.answers)
    if not all(np.isfinite(row).all() for row in logits):
        raise ValueError(f"the logits of {run.config.network} are not finite")
    result = _classify_run(run, logits, rule)
    circuit = result.circuit
    if rule is None or circuit is None:
        return result
    result = _add_pizza_measures(result, run, logits, rule)
    if result.objection:
        return result
    del logits  # each earlier checkpoint needs as much memory
    return replace(
        result,
        history=_measure_history(run, rule, circuit),
        formation=_find_formation(run, rule),
        generalised=find_first_step(
            run.curves["step"], run.curves.get("test_accuracy", []), LEARNED
        ),
    )
