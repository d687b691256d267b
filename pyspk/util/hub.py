"""Downloading from the Hugging Face Hub, with each failure reported by its cause."""

import re
from collections.abc import Sequence
from http import HTTPStatus
from pathlib import Path

from pyspk.util.errors import UserError

HUB_PREFIX = "hf://"
_ELSEWHERE = "download the model elsewhere and give its folder"
_BY_STATUS: dict[int, str] = {
    HTTPStatus.UNAUTHORIZED: "the hub wants a valid token (401). Set or renew HF_TOKEN",
    HTTPStatus.FORBIDDEN: "access is forbidden (403). Check that HF_TOKEN may read the model and that your proxy or "
    f"mirror allows it, or {_ELSEWHERE}",
    HTTPStatus.NOT_FOUND: "the hub has no such model (404). Check its name, and HF_ENDPOINT if you set that",
    HTTPStatus.TOO_MANY_REQUESTS: "too many requests (429). Wait a few minutes; setting HF_TOKEN raises the limit",
}


def _reason(error: BaseException) -> str:
    from huggingface_hub import errors

    # Whatever the hub answered, a model that is then not in the cache either ends as this one error.
    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    match error:
        case errors.HFValidationError():
            return "this is not a valid name on the hub"
        case errors.OfflineModeIsEnabled():
            return f"it is not in the cache, and HF_HUB_OFFLINE is set. Unset that, or {_ELSEWHERE}"
        case errors.RevisionNotFoundError():
            return "the hub has no such revision"
        case errors.GatedRepoError():
            return "the model is gated. Accept its terms on its page, and set HF_TOKEN to a token of that account"
        case errors.RepositoryNotFoundError():
            return "the hub has no such model. If it is private, set HF_TOKEN"
        case errors.HfHubHTTPError():
            status = error.response.status_code
            return _BY_STATUS.get(status, f"the hub answered with the error {status}. Try again later")
        case OSError(strerror=str()):
            return f"cannot write to the hub's cache ({error.strerror}: {error.filename}). HF_HOME chooses its place"
    detail = " ".join(str(error).split())[:200]
    return f"it is not in the cache, and the hub is out of reach ({detail}). Connect, or {_ELSEWHERE}"


def download(source: str, patterns: Sequence[str]) -> Path:
    """The files of hf://OWNER/NAME[@REVISION] that match, in a folder of the hub's cache named after the commit."""
    import huggingface_hub

    parts = re.fullmatch(r"([\w.-]+/[\w.-]+)/?(?:@(\S+))?", source.removeprefix(HUB_PREFIX))
    if parts is None:
        raise UserError(f"a hub model is written hf://OWNER/NAME or hf://OWNER/NAME@REVISION, not '{source}'.")
    try:
        return Path(huggingface_hub.snapshot_download(parts[1], revision=parts[2], allow_patterns=list(patterns)))
    except Exception as error:  # The hub's HTTP library has errors of its own.
        raise UserError(f"{source}: {_reason(error)}.") from None
