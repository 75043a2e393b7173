"""Say why the Hugging Face Hub did not give something."""

from huggingface_hub import errors, is_offline_mode

from pib_bench.errors import PibBenchError, summarize


def hub_fault(error: Exception, noun: str, name: str, revision: str | None) -> PibBenchError:
    """Turn what a call to the Hub raised into a message. `noun` says what `name` should have named."""
    # A file that the cache lacks is reported as such, with the reason beneath.
    cause = error.__cause__ or error if isinstance(error, errors.LocalEntryNotFoundError) else error
    status = cause.response.status_code if isinstance(cause, errors.HfHubHTTPError) else 0
    unknown = f"Unknown {noun} '{name}': it is not on this machine, and"
    if isinstance(cause, errors.GatedRepoError):
        message = f"{name} is gated. Accept its terms on the Hugging Face Hub, then run `hf auth login`."
    elif isinstance(cause, errors.RevisionNotFoundError):
        message = f"{name} has no revision '{revision}'."
    elif isinstance(cause, errors.HFValidationError):
        message = f"{unknown} it is not a Hub id."
    elif status in (401, 404):
        message = f"{unknown} the Hugging Face Hub does not show it. If it is private, run `hf auth login`."
    else:
        message = f"Cannot fetch the {noun} '{name}': {_outage(cause, status)}"
    return PibBenchError(message)


def _outage(cause: BaseException, status: int) -> str:
    if is_offline_mode():
        return "HF_HUB_OFFLINE is set, and neither a local path nor the Hub's cache holds all of it."
    if status == 429:
        return "the Hugging Face Hub limits your requests (429). Wait, or run `hf auth login` for more."
    if status >= 500:
        return f"the Hugging Face Hub is out of service ({status}). Try again later."
    if status:
        return f"the Hugging Face Hub refused the request ({status})."
    assert isinstance(cause, Exception)
    if isinstance(cause, OSError) and cause.errno and not isinstance(cause, ConnectionError):
        return f"the Hub's cache cannot take it: {summarize(cause)}."
    return f"the Hugging Face Hub cannot be reached ({summarize(cause)}). Check your connection."
