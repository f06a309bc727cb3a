"""The files of a model: in a directory, or on the Hugging Face hub and downloaded on demand.

A failed download raises a one-line OSError that names the cause.
"""

import logging
from functools import cached_property
from pathlib import Path
from typing import Any

lazy from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache

from numberform.readers.formats import OPENERS, check_file, open_tensors, read_json

TRANSIENT_STATUSES = 408, 429  # a timeout, and a rate limit
WEIGHT_FILES = "model.safetensors", "pytorch_model.bin"
ADVICE = {
    401: "HF_TOKEN is missing, invalid or expired",
    402: "the account has reached a quota or billing limit",
    403: "the account or HF_TOKEN lacks permission to read it",
}


def get_first_sentence(error: BaseException) -> str:
    return " ".join(str(error).split()).split(". ")[0][:200] or type(error).__name__


def _describe_refusal(error: BaseException | None) -> str | None:
    """The cause of an HTTP client error that a retry would repeat, or None for any other error."""
    status = getattr(getattr(error, "response", None), "status_code", 0)
    if error is None or not 400 <= status < 500 or status in TRANSIENT_STATUSES:
        return None
    cause = ADVICE.get(status) or get_first_sentence(error)
    return f"the hub refused it with HTTP {status}: {cause}"


def list_tensor_files(path: Path) -> dict[str, str]:
    """The name of the file that holds each tensor, from a weights file or an index of shards."""
    if path.suffix == ".json":
        return read_json(path).get("weight_map", {})
    return dict.fromkeys(open_tensors(path), path.name)


class ModelFiles:
    """If `name` is a weights file, the other files are read from its directory.

    `revision` is a branch, a tag or a commit on the hub, such as Pythia's "step3000".
    """

    def __init__(self, name: str | Path, revision: str | None = None) -> None:
        path = Path(name).expanduser()
        self.weights = check_file(path) if path.suffix.lower() in OPENERS else None
        self.directory = path if path.is_dir() else path.parent if path.is_file() else None
        self.name, self.revision = str(self.directory or name), revision
        self.commit: str | None = None  # known once a file has come from the hub
        self._failure_reason = ""  # set once a request has failed
        if self.directory and revision:
            raise ValueError(
                f"a revision is for a model on the hub, and {self.name} is a directory"
            )

    @cached_property
    def config(self) -> dict[str, Any]:
        path = self.find_first("config.json")
        return read_json(path) if path else {}

    def find_weights_file(self) -> Path:
        """The file of weights, or the index of their shards."""
        path = self.find_first(
            *(name + end for name in WEIGHT_FILES for end in ("", ".index.json"))
        )
        if not path:
            raise ValueError(f"{self.name} has no {' or '.join(WEIGHT_FILES)}, sharded or not")
        return path

    def find_shard(self, name: str) -> Path:
        path = self.find_first(name)
        if not path:
            raise ValueError(f"{self.name} lacks the shard {name}")
        return path

    def find_first(self, *names: str) -> Path | None:
        """The first of these files that the model has."""
        if self.directory:
            return next((self.directory / n for n in names if (self.directory / n).is_file()), None)
        for name in names:
            if path := self._download_file(name):
                return path
        for name in names if self._failure_reason else ():
            if try_to_load_from_cache(self.name, name, revision=self.revision) is None:
                raise OSError(
                    f"{self.name} is not a directory, its {name} has not been downloaded, and "
                    f"{self._failure_reason}"
                )
        return None  # the cache may record that the hub has none of them

    def _download_file(self, name: str) -> Path | None:
        if constants.HF_HUB_OFFLINE:
            self._failure_reason = "offline mode is on: unset HF_HUB_OFFLINE"
        is_offline = bool(self._failure_reason)  # each failing request can take a minute
        logger = logging.getLogger("huggingface_hub")
        level = logger.level
        logger.setLevel(logging.ERROR)  # it warns of every retry
        try:
            path = hf_hub_download(
                self.name, name, revision=self.revision, local_files_only=is_offline
            )
        except errors.LocalEntryNotFoundError as error:
            if not self._failure_reason:
                cause = get_first_sentence(error.__cause__ or error)
                refusal = _describe_refusal(error.__cause__)
                self._failure_reason = refusal or f"the request to the hub failed ({cause})"
            return None
        except errors.EntryNotFoundError:
            return None
        except errors.GatedRepoError:
            raise OSError(
                f"{self.name} is gated: ask for access at {constants.ENDPOINT}/{self.name}, and "
                "then set HF_TOKEN to that account's token"
            ) from None
        except errors.RevisionNotFoundError:
            raise OSError(f"{self.name} has no revision {self.revision!r}") from None
        except errors.RepositoryNotFoundError, errors.HFValidationError:
            raise OSError(
                f"{self.name} is not a directory or a model on the hub "
                "(a private one needs HF_TOKEN)"
            ) from None
        except Exception as error:  # each HTTP library has its own errors
            if refusal := _describe_refusal(error):
                raise OSError(f"cannot download {name} from {self.name}: {refusal}") from None
            raise OSError(
                f"the download of {name} from {self.name} did not finish "
                f"({get_first_sentence(error)}): try again"
            ) from None
        finally:
            logger.setLevel(level)
        self.commit = Path(path).parents[len(Path(name).parts) - 1].name  # the snapshot directory
        return Path(path)
