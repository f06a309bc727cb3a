"""The multiplicative group modulo a prime."""

import math

import numpy as np


def is_prime(n: int) -> bool:
    return n > 1 and all(n % d for d in range(2, math.isqrt(n) + 1))


def compute_powers(base: int, prime: int) -> np.ndarray:
    return np.array([pow(base, k, prime) for k in range(prime - 1)])


def find_generator(prime: int) -> int:
    """The least number whose powers are all the non-zero residues."""
    if not is_prime(prime):
        raise ValueError(f"a discrete log needs a prime modulus, and {prime} is not prime")
    return next(g for g in range(1, prime) if len(set(compute_powers(g, prime))) == prime - 1)


def log_order(prime: int) -> np.ndarray:
    """The rows for the residues 1 to p - 1, in the order of their discrete logs."""
    return compute_powers(find_generator(prime), prime) - 1


def list_proper_divisors(n: int) -> list[int]:
    return [d for d in range(2, n) if n % d == 0]
