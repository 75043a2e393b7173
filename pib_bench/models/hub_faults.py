"""Say why the Hugging Face Hub did not give something."""

from huggingface_hub import errors

from pib_bench.errors import PibBenchError, hub_outage, summarize_error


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
        reason = hub_outage(error) or f"{summarize_error(cause).rstrip('.')}."
        message = f"Cannot fetch the {noun} '{name}', which this machine lacks: {reason}"
    return PibBenchError(message)
