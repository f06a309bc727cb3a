"""The plugin's fixtures."""

from collections.abc import Callable, Sequence

import pytest

from numberform.errors import TrainingError
from numberform.evidence import Evidence
from numberform.judging.claim import Need
from numberform.judging.vary import Vary
from numberform.models.experiment import Experiment
from numberform.plugin.planned_fixtures import build_needs
from numberform.plugin.worker import WORKER
from numberform.store.files import Store
from numberform.training.trainer import Runs


@pytest.fixture(scope="session")
def seeds(pytestconfig: pytest.Config) -> list[int]:
    """The seeds that --seeds and --first-seed chose, and more for a case that needs more."""
    return pytestconfig.stash[WORKER].seeds


@pytest.fixture(scope="session")
def run_store(pytestconfig: pytest.Config) -> Store:
    """The store that --store chose."""
    return Store(pytestconfig.option.store)


@pytest.fixture(scope="session")
def trained(pytestconfig: pytest.Config, seeds: list[int]) -> Callable[..., list[Runs]]:
    """`trained(*configs, seeds=, device=)` gives each config's runs, trained once and stored."""

    def get_runs(
        *configs: Experiment | Vary | Need,
        seeds: int | Sequence[int] = seeds,
        device: str | None = None,
    ) -> list[Runs]:
        executor = pytestconfig.stash[WORKER].get_executor(device)
        try:
            return executor.get_runs(build_needs(configs, seeds))
        except TrainingError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None

    return get_runs


@pytest.fixture
def runs(request: pytest.FixtureRequest, trained: Callable[..., list[Runs]]) -> Runs | list[Runs]:
    """The runs of the claim's `needs`, one per seed; a list of such if `needs` is a list."""
    trial = request.config.stash[WORKER].trial
    needs = trial.needs.declared if trial else None
    if not needs:
        raise LookupError("runs must be declared: use @claim(..., needs=...), or call trained()")
    return trained(*needs) if isinstance(needs, list) else trained(needs)[0]


@pytest.fixture
def evidence(request: pytest.FixtureRequest) -> Evidence:
    """Judges a claim's values, as in `assert evidence.above(0.99, accuracies)`."""
    trial = request.config.stash[WORKER].trial
    if not trial:
        raise LookupError("evidence is only judged in a test marked with @claim(...)")
    needs = trial.needs
    # A fixture that is not @planned has no needs, but its runs know their `Vary`.
    groups = (value for value in request.node.funcargs.values() if isinstance(value, Runs))
    drawn = [g.config for g in groups if isinstance(g.config, Vary) and g.seeds == needs.seeds]
    return Evidence(needs.judged_seeds, trial.stage.get_rank, needs.varies or drawn)
