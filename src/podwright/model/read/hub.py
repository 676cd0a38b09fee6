"""Files from the Hugging Face hub, each asked for by name. Nothing in them is run."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple
from urllib.parse import unquote

from podwright.base.errors import InputError
from podwright.model.read.tensors import Entry, entry_of

TIMEOUT_S = 5

_NAME = r"(?P<repository>\w[\w.-]{0,95}/\w[\w.-]{0,95})"
_REVISION = r"(?P<revision>refs/\w+/[\w.-]+|\w[\w.%-]{0,200})"
_FORMS = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        rf"(?:hf://)?{_NAME}(?:@{_REVISION})?(?::(?P<mix>\w[\w-]*)|/(?P<file>[\w./-]+\.gguf))?",
        rf"(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/{_NAME}(?::(?P<mix>\w[\w-]*))?"
        rf"(?:/(?:tree|blob|resolve|raw|commit)/{_REVISION}(?:/(?P<file>[\w./%-]+))?)?/?(?:[?#].*)?",
    )
]


class Address(NamedTuple):
    repository: str
    revision: str | None = None
    file: str | None = None
    mix: str | None = None  # of a GGUF file, as in org/name:Q4_K_M

    def __str__(self) -> str:
        return self.repository + (f"@{self.revision}" if self.revision else "")

    @property
    def is_gguf(self) -> bool:
        return bool(self.mix or (self.file or "").lower().endswith(".gguf"))


def address_in(text: str) -> Address | None:
    """`org/name`, with any `@revision`, or the address of its page."""
    match = next(filter(None, (form.fullmatch(text.strip()) for form in reversed(_FORMS))), None)
    if match is None:
        return None
    found = Address(**{key: value and unquote(value) for key, value in match.groupdict().items()})
    return found._replace(revision=None) if found.revision == "main" else found


@dataclass(frozen=True)
class Snapshot:
    """One commit of a repository, in huggingface_hub's cache."""

    repository: str
    folder: Path  # named after the commit
    problem: str | None  # why only the cache answers
    name: str  # with the revision that was asked for

    def headers(self) -> dict[str, Entry] | None:
        """Of its safetensors, without their weights. None where they cannot be had."""
        import huggingface_hub as hub
        from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]

        if self.problem:
            return None
        try:
            with disable_progress_bars():
                found = hub.get_safetensors_metadata(self.repository, revision=self.folder.name)
        except Exception:  # it has none, or a mirror serves no ranges
            return None
        entries = {}
        for file in found.files_metadata.values():
            for name, tensor in file.tensors.items():
                if (entry := entry_of(vars(tensor))) is None:
                    raise InputError(
                        f"{self.name} is damaged: the type, shape and size of {name[:120]!r} "
                        f"do not agree. Give its config.json."
                    )
                entries[name] = entry
        return entries

    def fetch(self, name: str) -> bool:
        """Bring a file into `folder`. False if there is none, or none that can be reached."""
        import huggingface_hub as hub

        if self.problem or self._is_known(name):
            return (self.folder / name).exists()
        try:
            hub.hf_hub_download(
                self.repository, name, revision=self.folder.name, etag_timeout=TIMEOUT_S
            )
        except Exception as error:  # the HTTP library, and so its errors, differ between releases
            if (cause := _cause(error)) == "HTTP 404":
                return False
            raise InputError(
                f"Cannot download {name} of {self.repository} ({cause}). "
                "Check the network, HF_TOKEN and the room in huggingface_hub's cache."
            ) from None
        return True

    def check_known(self, name: str) -> None:
        """Refuse to take a file for absent only because the hub could not be asked."""
        if self.problem and not self._is_known(name):
            raise InputError(
                f"{name} is not in the cache: {self.repository} {self.problem}, or give a folder."
            )

    def _is_known(self, name: str) -> bool:
        """The cache also remembers which files a commit lacks."""
        import huggingface_hub as hub

        found = hub.try_to_load_from_cache(self.repository, name, revision=self.folder.name)
        return found is not None


def open_snapshot(address: Address, name: str, *others: str) -> Snapshot:
    """The revision's commit, with the file `name`, or else one of the `others`.

    The cache answers when the hub does not.
    """
    import huggingface_hub as hub
    from huggingface_hub import errors

    repository, revision = address[:2]
    if address.is_gguf or "/" in (address.file or ""):
        raise InputError(
            f"{address} is not read from {address.file or address.mix}. Give the repository itself."
        )
    try:
        # A download retries for minutes, so one quick request finds out first whether it can work.
        hub.get_hf_file_metadata(
            hub.hf_hub_url(repository, name, revision=revision), timeout=TIMEOUT_S
        )
        file = hub.hf_hub_download(repository, name, revision=revision, etag_timeout=TIMEOUT_S)
        return Snapshot(repository, Path(file).parent, None, str(address))
    except errors.HFValidationError:
        raise InputError(f"{repository} is neither a path nor a hub id. Check it.") from None
    except errors.GatedRepoError:
        problem = "is gated. Accept its terms on the hub and set HF_TOKEN"
    except errors.RepositoryNotFoundError:
        problem = "is neither a path nor a model on the hub. Check the name and HF_TOKEN"
    except errors.RevisionNotFoundError:
        problem = "has no such revision. Check the branch, tag or commit"
    except errors.EntryNotFoundError:
        for other in others:
            with suppress(InputError):
                return open_snapshot(address, other)
        problem = f"has no {name}. Name one of its GGUF files, like {repository}:Q4_K_M"
    except errors.OfflineModeIsEnabled:
        problem = "is neither a path nor cached, and HF_HUB_OFFLINE is set. Unset it"
    except Exception as error:  # as above
        cause = _cause(error)
        if cause in ("HTTP 401", "HTTP 403", "HTTP 404"):
            problem = (
                f"is not a path, and the hub refuses it ({cause}). Check the name and HF_TOKEN"
            )
        else:
            problem = f"is not a path, and the hub cannot be reached ({cause}). Check the network"
    for each in (name, *others):
        cached = hub.try_to_load_from_cache(repository, each, revision=revision)
        if isinstance(cached, str):
            return Snapshot(repository, Path(cached).parent, problem, str(address))
    raise InputError(f"{address} {problem}, or give the path of a local {name}.")


def gguf_file(address: Address) -> str:
    import huggingface_hub as hub

    if address.file:
        return address.file
    with _reaching(address):
        files = hub.list_repo_files(address.repository, revision=address.revision)
    offered = sorted(
        name for name in files if name.lower().endswith(".gguf") and "mmproj" not in name
    )
    wanted = re.compile(
        rf"[-._/]{re.escape(address.mix or '')}(-00001-of-\d+)?\.gguf$", re.IGNORECASE
    )
    if not (found := list(filter(wanted.search, offered))):
        others = f"It has {', '.join(offered[:8])}." if offered else "Give it without the colon."
        raise InputError(f"{address} has no GGUF file in {address.mix}. {others}")
    return min(found, key=len)


@contextmanager
def opened(address: Address, file: str) -> Iterator[IO[bytes]]:
    """Only the bytes that are read are fetched."""
    import huggingface_hub as hub

    files = hub.HfFileSystem()
    with (
        _reaching(address),
        files.open(f"{address.repository}/{file}", revision=address.revision) as stream,
    ):
        yield stream


@contextmanager
def _reaching(address: Address) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # as above
        raise InputError(
            f"Cannot read {address.file or address.mix} of {address} on the hub ({_cause(error)}). "
            "Check the name, the network and HF_TOKEN, or give a local file."
        ) from None


def _cause(error: Exception) -> str:
    for link in (error, error.__cause__):
        if status := getattr(getattr(link, "response", None), "status_code", None):
            return f"HTTP {status}"
    return getattr(error, "strerror", None) or type(error).__name__
