"""Are a language model's numbers periodic?"""

import numpy as np
import pytest
from scipy.special import bdtrc

from numberform import claim
from numberform.claims.cited import figures
from numberform.claims.cited.protocols import FU, KANTAMNENI
from numberform.fits import weigh_periods
from numberform.fits.probes import score_probes, split_examples
from numberform.readers.language import hidden_states

MODEL, LEVEL = "openai-community/gpt2", 0.01
REVISION = "607a30d783dfa663caf39e06633721c8d4cfcd7e"
PERIODS, LARGEST = (2, 5, 10, 100), (99, 360)


@pytest.fixture(scope="session")
def residual_stream():
    """[layers, numbers, width], as each layer receives it. The last state is past a LayerNorm."""
    pytest.importorskip(
        "transformers", reason="it needs transformers: install numberform's language extra"
    )
    try:
        return hidden_states(MODEL, range(max(LARGEST) + 1), revision=REVISION)[:-1]
    except OSError as error:
        pytest.skip(f"it needs a download: {error}")


def probe_residues(states, period, evidence):
    """Draw a linear probe's held-out accuracy for n mod `period`, by layer.

    Returns those accuracies, its control's highest, and the number of held-out examples.
    """
    residues = np.arange(states.shape[1]) % period
    fitted, held_out = split_examples(residues, np.random.default_rng(0))
    scores = np.array([score_probes(layer, residues, fitted, held_out) for layer in states])
    figures.draw_probes(evidence, period, states.shape[1] - 1, scores[:, 0])
    return scores[:, 0], scores[:, 1].max(), len(held_out)


@claim(
    "language-model-periods",
    source=KANTAMNENI.section("4"),
    measure="the period's p-value, at the layer where it is weakest",
    published="periods 2, 5, 10 and 100",
    why_not="Period 100 lies among the slow waves that any smooth trend has, and up to 99 it makes "
    "only one turn. The authors too are cautious of it, and chose it partly for base ten's sake.",
)
@pytest.mark.parametrize("largest", LARGEST)
@pytest.mark.parametrize("period", PERIODS)
def test_language_model_periods(residual_stream, largest, period, evidence):
    """A language model's states for the numbers repeat with periods 2, 5, 10 and 100.

    The paper finds its periods among the numbers up to 360, and fits them to those up to 99. We ask
    that a period stands out from a smooth trend at every layer, at the 1% level. The paper also
    shows that its models add with these periods. GPT-2 cannot add, so we do not test that. Fu et
    al. (arXiv 2604.20817) find such periods even where n mod T cannot be read from the states, so
    we also report a linear probe's accuracy on held-out numbers. It takes no part in the verdict.
    """
    states = residual_stream[:, : largest + 1]
    measured = [weigh_periods(layer, [period])[0] for layer in states]
    p_values, shares = np.transpose([(one.p_value, one.share) for one in measured])
    evidence.show(layers_where_it_stands_out=(p_values < LEVEL).sum(), share=np.median(shares))
    evidence.explain(
        "The model is GPT-2, with 124 million parameters; the paper's have 6 to 8 billion."
    )
    figures.draw_periods(evidence, period, largest, shares, p_values, LEVEL)
    if largest < period:
        evidence.explain("No residue occurs twice, so no number can be held out for a probe.")
    else:
        accuracies, control, _ = probe_residues(states, period, evidence)
        evidence.show(lowest_probe_accuracy=accuracies.min(), highest_control=control)
        evidence.explain(
            f"A linear probe reads n mod {period} for {accuracies.min():.0%} to "
            f"{accuracies.max():.0%} of held-out numbers, by layer; chance is {1 / period:.0%}."
        )
    assert evidence.significant(measured[p_values.argmax()], LEVEL)


@claim(
    "language-model-probes",
    source=FU,
    ours=True,
    measure="the p-value for a probe no better than halfway from chance, at the weakest layer",
)
@pytest.mark.parametrize("period", [2, 5, 10])
def test_language_model_probes(residual_stream, period, evidence):
    """A linear probe reads n mod 2, 5 and 10 from GPT-2's states, for numbers that it never saw.

    Fu et al. find the same spikes in the spectra of models whose probes are at chance. We fit on
    half of the numbers up to 360. At every layer, the held-out accuracy must be over halfway from
    chance to 100%, at the 1% level. Neither n mod 2 nor n mod 5 gives that much of n mod 10.
    """
    accuracies, control, count = probe_residues(residual_stream, period, evidence)
    evidence.show(lowest_accuracy=accuracies.min(), highest_control=control)
    evidence.explain(f"It reads {accuracies.min():.0%} to {accuracies.max():.0%}, by layer.")
    p_value = bdtrc(round(accuracies.min() * count) - 1, count, (1 + 1 / period) / 2)
    assert evidence.significant(p_value, LEVEL)
