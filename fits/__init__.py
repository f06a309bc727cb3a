"""Measurements as pure functions over arrays."""

# ruff: noqa: F401 (these are the package's public names)

from numberform.fits.circle import CircleFit, circle_scores, fit_circle, leading_frequencies
from numberform.fits.cosets import coset_clusters
from numberform.fits.grokking import phases
from numberform.fits.groups import log_order
from numberform.fits.helix import HelixFit, fit_helix, helix_basis, partial_r2
from numberform.fits.intervals import median_interval
from numberform.fits.interventions import Subspace, ablate, interchange, intervene, keep, replace
from numberform.fits.llc import Sampler, estimate_llc, search_llc
from numberform.fits.logits import distance_irrelevance
from numberform.fits.matrices import spectrum
from numberform.fits.periods import Period, find_periods, weigh_periods
from numberform.fits.representations import Representation, irreducibles, representation_shares
from numberform.fits.surveys import Shape, Survey, classify_shape, survey
from numberform.fits.views import circle_points, helix_points
