"""Does an MLP compose permutations with their group's irreducible representations?"""

import math

import numpy as np
import pytest

from numberform import Condition, Need, claim, planned
from numberform.claims.cited import figures
from numberform.claims.cited.protocols import CHUGHTAI, CHUGHTAIS_S5, S5, describe_departures
from numberform.claims.common import measure_columns
from numberform.claims.mlp import invalidate_unlearned
from numberform.fits.intervals import MIN_VALUES
from numberform.measures.circuits import measure_representations

# In the order of `irreducibles`: by dimension, and then by the character of a swap.
NAMES = "sign", "standard", "standard ⊗ sign", "5-dim.", "5-dim. ⊗ sign", "6-dim."
USE = {
    "sparsity": "2 to 4 in the authors' four networks",
    "embedding": "over 99%",
    "logits": "84.8%; 39 to 85% in the authors' four networks",
    "ablation": "a loss of 7.6 to 17 in the authors' four networks",
}
VARIETY = {
    "variety": "three of the six are each used by 10 to 18 of 50 seeds",
    "use of the sign": "49 of 50 seeds",
    "use of the standard": "49 of 50 seeds",
    "disuse of the 6-dimensional": "50 of 50 seeds",
}
RATE_CAVEAT = (
    "Our rate is twenty times the paper's, and which representations a network takes up may turn "
    "on that. So this does not refute the paper's figure for its own protocol."
)


@pytest.fixture(scope="session")
@planned
def s5_runs(trained, device):
    """An MLP, trained to compose the permutations of five things."""
    return trained(S5, device=device)[0]


@claim(
    "groups-use-representations",
    source=CHUGHTAI.section("5"),
    measure="the key representations' number, fit and effect on the loss",
    published=lambda part: USE[part],
    why_not=RATE_CAVEAT,
)
@pytest.mark.parametrize("part", USE)
def test_groups_use_representations(s5_runs, part, evidence):
    """An MLP composes the permutations of five things through a few irreducible representations.

    The paper's main network keeps over 99% of its embedding in two key representations, whose
    characters explain 84.8% of its logits. The authors' other networks do less well, so we ask for
    the weakest of their four: at most four of the six representations, and 39% of the logits.
    Removing those representations from the logits must leave a loss worse than guessing. Stander
    et al. (arXiv 2312.06581) argue that circuits built on cosets give the same evidence, so these
    tests do not tell the paper's algorithm from theirs.
    """
    measured = measure_columns(measure_representations, s5_runs)
    chance = math.log(s5_runs[0].config.task.tokens)
    counts, without = np.sum(measured["key"], 1), np.divide(measured["excluded"], chance)
    name, values, *side = {
        "sparsity": ("key representations", counts, "<=", 4),
        "embedding": ("their share of the embedding", measured["embedding_share"], ">", 0.99),
        "logits": ("share of the logits that characters explain", measured["r2"], ">=", 0.39),
        "ablation": ("loss without them, over a guess's", without, ">", 1),
    }[part]
    evidence.show(excluded_loss=measured["excluded"], restricted_loss=measured["restricted"])
    evidence.explain(describe_departures(s5_runs[0].config, CHUGHTAIS_S5))
    assert evidence.all_of(Condition(name, invalidate_unlearned(s5_runs, values), *side))


def build_pair_needs(config, seeds):
    """No network is in two pairs, so the pairs are independent. An interval needs six of them."""
    first, end = seeds[0], seeds[0] + 2 * max(MIN_VALUES, len(seeds) // 2)
    return [Need(config, range(first + side, end, 2)) for side in (0, 1)]


@pytest.fixture(scope="session")
@planned
def grouped_s5_runs(trained, device, seeds, part):
    """For variety, two lists of `s5_runs` that are paired by index; otherwise, one list."""
    return trained(*(build_pair_needs(S5, seeds) if part == "variety" else [S5]), device=device)


@claim(
    "representations-vary-by-seed",
    source=CHUGHTAI.section("6"),
    measure="which of the six representations are key ones",
    published=lambda part: VARIETY[part],
    why_not=RATE_CAVEAT,
)
@pytest.mark.parametrize("part", VARIETY, scope="session")
def test_representations_vary_by_seed(grouped_s5_runs, part, evidence):
    """The seed decides which representations the MLP uses, though it favours the small ones.

    Of the paper's 50 seeds, nearly all use the sign and the standard representation, none uses the
    6-dimensional one, and each of the other three is used by some. We take the seeds two at a time,
    and ask that a pair's key representations differ. The other cases ask what a typical seed uses.
    """
    sides = [measure_columns(measure_representations, runs) for runs in grouped_s5_runs]
    keys = np.array([side["key"] for side in sides])
    name, values, *side = {
        "variety": ("representations used by just one", keys[0] ^ keys[-1], ">", 0),
        "use of the sign": ("uses the sign", keys[0, :, :1], ">", 0),
        "use of the standard": ("uses the standard one", keys[0, :, 1:2], ">", 0),
        "disuse of the 6-dimensional": ("uses the 6-dimensional one", keys[0, :, 5:], "<", 1),
    }[part]
    values = values.sum(1)
    for group in grouped_s5_runs:
        values = invalidate_unlearned(group, values)
    evidence.explain(describe_departures(grouped_s5_runs[0][0].config, CHUGHTAIS_S5))
    if part == "variety":
        every = [run for pair in zip(*grouped_s5_runs, strict=True) for run in pair]
        measured = measure_columns(measure_representations, every)
        for representation, share in zip(NAMES, keys.mean((0, 1)), strict=True):
            evidence.show(**{f"share that use {representation}": share})
        figures.draw_representations(evidence, NAMES, measured, every)
    assert evidence.all_of(Condition(name, values, *side))
