"""Tasks that share their right feature and their shortcut, and so are one piece of evidence."""

import re

_VARIANT = re.compile(r"^(sva|gap)-(?:base|hard)-")
_SAME_FEATURES_AS = {"ext-island-none": "gap-hard-none"}


def cluster_of(task: str) -> str:
    """Name a task's cluster. A base task and its hard variant have the same one, and most others their own.

    It goes by the name, since an entry's results must not depend on today's task definitions.
    """
    return _VARIANT.sub(r"\1-*-", _SAME_FEATURES_AS.get(task, task))
