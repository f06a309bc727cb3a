"""Circles in an MLP's embedding: when they form, and whether they are used."""

from typing import Any

import numpy as np

from numberform.fits.circle import circle_scores, leading_frequencies
from numberform.fits.grokking import Phases, find_first_step, phases
from numberform.fits.interventions import EMBEDDING, Subspace, ablate, keep
from numberform.fits.matrices import build_planes, compute_components, spectrum
from numberform.fits.views import circle_points
from numberform.measures.cache import cache_measure
from numberform.measures.token_orders import compute_group_order
from numberform.models.tasks.base import score_logits
from numberform.models.tasks.table import list_all_pairs
from numberform.store.run import Run

CIRCLE = 0.9  # the circle score from which we call it a circle


def get_pairs(run: Run, trained: bool) -> tuple[np.ndarray, np.ndarray]:
    """The run's training or test pairs [pairs, 2], and their answers."""
    mask, answers = run.split.ravel() == trained, run.config.task.answers
    return list_all_pairs(len(answers))[mask], answers.ravel()[mask].astype(np.int16)


def find_run_phases(run: Run, test: str = "test_accuracy") -> Phases:
    return phases(run.curves["step"], run.curves["train_accuracy"], run.curves[test])


@cache_measure
def score_circles(run: Run) -> list[np.ndarray]:
    """[step, frequency]: the circle scores at each of `run.embedding_steps`."""
    order = compute_group_order(run.config)
    return [circle_scores(embedding, order) for embedding in run.embeddings]


def find_strongest_frequency(run: Run) -> int:
    """The frequency with the most power. Half the tokens gives two clusters, not a circle."""
    shares = spectrum(run.embedding, compute_group_order(run.config))
    return int(shares[: (run.config.task.tokens + 1) // 2].argmax())


@cache_measure
def measure_circle_ablations(run: Run) -> dict[str, Any]:
    """Test accuracy with the leading frequencies, or as many random planes, kept or removed."""
    x, y = get_pairs(run, trained=False)
    forward, order = run.hooked(), compute_group_order(run.config)
    tokens = len(order)

    def measure_accuracy(embedding: np.ndarray) -> float:
        logits = forward(x, lambda site, _, value: embedding if site in EMBEDDING else value)
        return float(score_logits(logits, y)[0].mean())

    leading = leading_frequencies(spectrum(run.embedding, order))
    circles = build_planes(tokens, leading, order)
    noise = np.random.default_rng(run.seed).standard_normal(circles.shape)
    circle_space = Subspace.of_digits(circles)
    random_space = Subspace.of_digits(noise - noise.mean(0))
    strongest_space = Subspace.of_digits(build_planes(tokens, find_strongest_frequency(run), order))
    edits = {
        "kept": keep(circle_space),
        "removed": ablate(circle_space),
        "random_planes_kept": keep(random_space),
        "random_planes_removed": ablate(random_space),
        "one_circle": keep(strongest_space),
    }
    return {"frequencies": len(leading)} | {
        n: measure_accuracy(e(run.embedding)) for n, e in edits.items()
    }


def find_circle_frequencies(run: Run) -> list[int]:
    """The frequencies whose circles score `CIRCLE` or more at some scored step."""
    return np.flatnonzero(np.max(score_circles(run), 0) >= CIRCLE).tolist()


def find_first_circle_step(run: Run) -> int | None:
    """The first scored step with a circle."""
    return find_first_step(run.embedding_steps, np.max(score_circles(run), 1), CIRCLE)


@cache_measure
def film(run: Run) -> dict[str, Any]:
    """Per scored step: components 1 and 2, the view of the best-scoring circle, the spectrum."""
    order, tokens = compute_group_order(run.config), run.config.task.tokens
    frequencies = np.argmax(score_circles(run), 1).tolist()
    views = [circle_points(e, f, order) for e, f in zip(run.embeddings, frequencies, strict=True)]
    leading: list[np.ndarray] = []
    for embedding in run.embeddings[::-1]:
        pair = compute_components(embedding.astype(float), 2)
        pair = np.pad(pair, [(0, 0), (0, 2 - pair.shape[1])]) * np.sqrt(tokens / 2)
        if leading:  # components flip and swap, so rotate each frame to match the one after it
            u, _, v = np.linalg.svd(pair.T @ leading[-1])
            pair = pair @ u @ v
        leading.append(pair)
    frames = np.isin(run.curves["step"], run.embedding_steps)
    names = [name for name in run.curves if name.endswith(("step", "accuracy"))]
    return {
        **{name: run.curves[name][frames] for name in names},
        "seed": run.seed,
        "frequency": frequencies[-1],
        "frequencies": frequencies,
        "labels": np.arange(tokens) + run.config.task.multiplicative,
        "places": np.argsort(order),
        "score": np.max(score_circles(run), 1),
        "leading": np.round(leading[::-1], 2),
        "circle": np.round(views, 2),
        "spectrum": np.round([spectrum(e, order)[1:] for e in run.embeddings], 3),
    }
