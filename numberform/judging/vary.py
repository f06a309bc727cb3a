"""Protocols that are drawn: each seed takes one value of each choice that a source leaves open."""

import difflib
import hashlib
import inspect
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from numberform.models.experiment import Experiment

MAX_VALUES = 1000


@dataclass(frozen=True)
class Option:
    """One value of a choice, with why it is on the list and what to call it."""

    value: Any
    why: str = ""
    label: str = ""


def _parse_options(name: str, given: Any) -> list[Option]:
    """A choice's values, each with a label that no other has."""
    if isinstance(given, Set | str | bytes) or not isinstance(given, Iterable):
        raise TypeError(f"the choice {name} needs a list of values, not {given!r:.60}")
    if isinstance(given, Mapping):
        options = [replace(_wrap_option(value), label=str(label)) for label, value in given.items()]
    else:
        options = list(map(_wrap_option, islice(given, MAX_VALUES + 1)))
    if not 0 < len(options) <= MAX_VALUES:
        raise ValueError(f"the choice {name} needs from 1 to {MAX_VALUES:,} values")
    labelled: dict[str, Option] = {}
    for index, option in enumerate(options):
        label = option.label or _make_label(option.value) or f"{name}{index}"
        if label in labelled:
            raise ValueError(
                f"the choice {name} has two values called {label}: "
                "drop one, or name them, as in {'label': value}"
            )
        labelled[label] = replace(option, label=label)
    return list(labelled.values())


def _wrap_option(value: Any) -> Option:
    return value if isinstance(value, Option) else Option(value)


def _make_label(value: Any) -> str:
    """Empty if the value has no short text that is the same in every process."""
    text = str(getattr(value, "__name__", value))
    return "" if " at 0x" in text or "\n" in text or text == "<lambda>" else text


class Vary:
    """Stands for a config in `needs`, and gives each seed a protocol of its own.

    Each keyword is a choice: a list of values or `Option`s, or a dict of them by label. A seed's
    draw depends only on the seed and the choice's name. `make_config` is given the choices that
    it takes. The others are choices of reading, which a claim finds in `run.choices`.
    """

    def __init__(self, make_config: Callable[..., Experiment], /, **choices: Any) -> None:
        if not callable(make_config):
            raise TypeError(f"Vary needs a function that makes a config, not {make_config!r:.60}")
        if not choices:
            raise TypeError("Vary needs a choice, as in Vary(make_config, lr=[0.003, 0.01])")
        self.make_config = make_config
        self.choices = {name: _parse_options(name, given) for name, given in choices.items()}
        parameters = inspect.signature(make_config).parameters
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        self.training = [name for name in choices if takes_any or name in parameters]
        self._not_drawn = [name for name in parameters if name not in choices]
        self._configs: dict[tuple[str, ...], Experiment] = {}
        # A misspelt choice would otherwise pass for one of reading, and never reach the config.
        for name in choices.keys() - self.training:
            for close in difflib.get_close_matches(name, self._not_drawn, 1, cutoff=0.8):
                raise TypeError(f"the config takes no {name}: did you mean {close}?")

    def get_index(self, name: str, seed: int) -> int:
        """Which of a choice's values a seed draws. References rest on this: it can never change."""
        digest = hashlib.sha256(f"{name}:{seed}".encode()).digest()
        return int.from_bytes(digest[:8], "big") * len(self.choices[name]) // 2**64

    def get_option_labels(self, name: str) -> list[str]:
        """The labels of a choice's values."""
        return [option.label for option in self.choices[name]]

    def _draw_options(self, seed: int) -> dict[str, Option]:
        return {name: options[self.get_index(name, seed)] for name, options in self.choices.items()}

    def draw(self, seed: int) -> dict[str, Any]:
        """This seed's value of each choice."""
        return {name: option.value for name, option in self._draw_options(seed).items()}

    def get_drawn_labels(self, seed: int) -> dict[str, str]:
        """The same draw, as results name it."""
        return {name: option.label for name, option in self._draw_options(seed).items()}

    def config(self, seed: int) -> Experiment:
        """This seed's config. Seeds with the same training choices get the very same object."""
        drawn = self._draw_options(seed)
        protocol = tuple(drawn[name].label for name in self.training)
        if protocol not in self._configs:
            config = self.make_config(**{name: drawn[name].value for name in self.training})
            if not isinstance(config, Experiment):
                raise TypeError(f"Vary's function must return a config, not {config!r:.60}")
            self._configs[protocol] = config
        return self._configs[protocol]

    def bind_case(self, case: Mapping[str, Any]) -> Vary:
        """With those of a test's parameters that `make_config` names, and that are not drawn."""
        given = {name: case[name] for name in self._not_drawn if name in case}
        return Vary(partial(self.make_config, **given), **self.choices) if given else self

    def __repr__(self) -> str:
        lists = (f"{name}=[{', '.join(self.get_option_labels(name))}]" for name in self.choices)
        return f"Vary({', '.join(lists)})"
