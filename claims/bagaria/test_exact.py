"""The second post's exact statements, as Hypothesis properties."""

import cmath
import math

import numpy as np
from hypothesis import strategies as st
lazy import torch

from numberform import Modular, claim
from numberform.claims.mlp import EXPERIMENT, MULTIPLICATION, SYMMETRY, THEORY
from numberform.fits.groups import compute_powers, find_generator, is_prime, list_proper_divisors
from numberform.models.tasks.table import list_all_pairs

PRIMES = st.sampled_from([67, *(n for n in range(3, 300) if is_prime(n))])
NUMBERS = st.integers(0, 10**4)


def compute_character(k, p):
    return cmath.exp(2j * math.pi * k / p)


def is_close(a, b):
    return cmath.isclose(a, b, abs_tol=1e-8)


@claim("characters-multiply", source=EXPERIMENT)
def test_characters_multiply(evidence):
    """k ↦ exp(2πik/p) turns modular addition into multiplication, and adding 1 is a rotation
    of order p.

    The post gives this as the cyclic group's representation. We test it exactly, for moduli up to
    300.
    """

    def holds(p, a, b):
        returns = [k for k in range(1, p + 1) if is_close(compute_character(1, p) ** k, 1)]
        product = compute_character(a, p) * compute_character(b, p)
        return is_close(compute_character((a + b) % p, p), product) and returns == [p]

    assert evidence.for_all(holds, p=st.integers(2, 300), a=NUMBERS, b=NUMBERS)


@claim("discrete-log", source=MULTIPLICATION)
def test_discrete_log(evidence):
    """2 generates 1 to 66 modulo 67, and for any prime the discrete log turns multiplication
    into addition modulo p − 1.

    The post shows this for 67 in a table. We test it exactly, for primes below 300.
    """

    def holds(p, a, b):
        powers = compute_powers(2 if p == 67 else find_generator(p), p)
        log = {power: k for k, power in enumerate(powers)}
        a, b = a % (p - 1) + 1, b % (p - 1) + 1
        return len(log) == p - 1 and log[a * b % p] == (log[a] + log[b]) % (p - 1)

    assert evidence.for_all(holds, p=PRIMES, a=NUMBERS, b=NUMBERS)


@claim("subgroup-orders", source=MULTIPLICATION, published="2, 3, 6, 11, 22, 33")
def test_subgroup_orders(evidence):
    """The proper non-trivial subgroups modulo a prime have exactly the orders that divide p − 1:
    2, 3, 6, 11, 22 and 33 for 67.

    The post lists these orders for 67. We test them exactly, with the rule for primes below 300.
    """

    def holds(p):
        # Every subgroup of a cyclic group is the powers of one element.
        orders = sorted({len(set(compute_powers(g, p))) for g in range(1, p)} - {1, p - 1})
        is_as_published = p != 67 or orders == [2, 3, 6, 11, 22, 33]
        return is_as_published and orders == list_proper_divisors(p - 1)

    assert evidence.for_all(holds, p=PRIMES)


def build_untrained(combine, p, seed):
    config = Modular(p, combine=combine, embedding_width=8, width=32)
    return config, config.create_initial_weights(seed)


def compute_logits(config, weights):
    """[a, b, answers], over the whole table."""
    p = config.task.tokens
    logits = config.build_module(weights)(torch.tensor(list_all_pairs(p)))
    return logits.detach().numpy().reshape(p, p, -1)


def is_symmetric(combine, p, seed):
    logits = compute_logits(*build_untrained(combine, p, seed))
    return np.allclose(logits, logits.swapaxes(0, 1), atol=1e-6)


@claim("weights-are-redundant", source=THEORY)
def test_weights_are_redundant(evidence):
    """The MLP is singular: a continuum of different weights gives one and the same function.

    The post says that many sets of weights give exactly the same function. We scale the hidden
    layer up and the read-out down.
    """

    def holds(p, seed, scale):
        config, weights = build_untrained("concat", p, seed)
        moved = weights | {name: weights[name] * scale for name in ("mix.weight", "mix.bias")}
        moved["read.weight"] = weights["read.weight"] / scale
        return np.allclose(
            compute_logits(config, weights), compute_logits(config, moved), atol=1e-5
        )

    assert evidence.for_all(holds, p=st.integers(2, 12), seed=NUMBERS, scale=st.floats(0.1, 10))


@claim("sum-is-symmetric", source=SYMMETRY)
def test_sum_is_symmetric(evidence):
    """Whatever its weights, the summed network ignores the order of its operands; the
    concatenated one does not.

    The post says that summing builds this symmetry into the architecture. We test it on untrained
    weights.
    """
    assert evidence.for_all(
        lambda p, seed: is_symmetric("sum", p, seed) and not is_symmetric("concat", p, seed),
        p=st.integers(2, 12),
        seed=NUMBERS,
    )


@claim("vector-sum-half-angle", source=SYMMETRY, ours=True)
def test_vector_sum_half_angle(evidence):
    """Adding two circle embeddings gives a vector along half the sum of their angles.

    The post's words have the sum of the angles, and our copy of it lost the formula, which may well
    have the half. Two unit vectors sum to 2cos((α − β)/2) · exp(i(α + β)/2). That angle still
    determines the answer, which is the post's point: `sum-reads-the-angle` tests it on networks.
    """

    def holds(p, a, b):
        length = 2 * math.cos(math.pi * (a - b) / p)
        total = compute_character(a, p) + compute_character(b, p)
        return is_close(total, length * compute_character((a + b) / 2, p))

    assert evidence.for_all(holds, p=PRIMES, a=NUMBERS, b=NUMBERS)
