"""Read task declarations: the TOML files that turn a feature grammar into a task.

A declaration says which features of the grammar's start symbol make the target feature t (the label) and the
spurious feature s (the shortcut) hold or fail. `docs/new-task.md` has an example.

- A *constraint* gives values to some of those features, as in `{ OK = true, NUM = ["sg", "pl"] }`. A list
  stands for each of its values, equally often. The optional key `W` is the constraint's weight.
- A *case* has exactly one value for each constrained feature. The constraint above has two cases.
"""

import itertools
import math
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from pib_bench._util.files import read_toml
from pib_bench.errors import PibBenchError, summarize_error
from pib_bench.results.partitions import PAIR_SEPARATOR, Truth
from pib_bench.tasks.grammar.rules import WEIGHT, Grammar
from pib_bench.tasks.grammar.sampler import DEFAULT_MAX_DEPTH, Sampler
from pib_bench.tasks.grammar.shapes import Shape

MAX_ROWS_PER_PARTITION = 100_000
MAX_CASES = 1000
_NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,79}$"


def _as_list(value: object) -> object:
    """Wrap a single value in a list, so that a TOML file may give either."""
    return value if isinstance(value, list) else [value]


FeatureValue = bool | int | str | dict[str, Any]
Constraint = dict[str, Annotated[list[FeatureValue], BeforeValidator(_as_list), Field(min_length=1)]]
Constraints = Annotated[list[Constraint], BeforeValidator(_as_list), Field(min_length=1)]
Names = Annotated[list[str], BeforeValidator(_as_list)]
RowCount = Annotated[int, Field(ge=1, le=MAX_ROWS_PER_PARTITION)]


class Case(NamedTuple):
    """One combination of feature values for the grammar's start symbol.

    Attributes:
        features: The value of each constrained feature, such as `{"OK": True, "NUM": "pl"}`.
        share: Its weight relative to the other cases of its partition, which decides how many rows it gets.
            A case of weight 0 gets no rows, but can still be the minimal pair of another case's row.
    """

    features: dict[str, FeatureValue]
    share: Fraction

    def merged_features(self, other: "Case") -> dict[str, FeatureValue] | None:
        """Return the feature values of both cases together, or None if they disagree on some feature."""
        merged = self.features | other.features
        if merged != other.features | self.features:
            return None
        return merged


class _StrictModel(BaseModel):
    """An immutable part of a declaration, which refuses unknown keys and values of the wrong type."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class Feature(_StrictModel):
    """The definition of a task's target feature t or of its spurious feature s.

    Attributes:
        description: When the feature holds, in words.
        holds: The feature holds in a sentence whose start symbol meets any of these constraints.
        fails: The feature fails in a sentence whose start symbol meets any of these constraints.
        words: Categories, such as `N[NUM=pl]`, whose words express the feature. Their positions fill the
            column `t_positions` or `s_positions`.
    """

    description: str = ""
    holds: Constraints
    fails: Constraints
    words: Names = []

    @field_validator("holds", "fails")
    @classmethod
    def _check_weights(cls, constraints: list[Constraint]) -> list[Constraint]:
        for constraint in constraints:
            weight, *extra_weights = constraint.get(WEIGHT, [1])
            if extra_weights or type(weight) is not int or weight < 0:
                raise ValueError(f"the weight {WEIGHT} must be one whole number, 0 or more")
        return constraints

    def cases(self, holds: bool) -> list[Case]:
        """List the combinations of feature values in which this feature holds, or those in which it fails."""
        constraints = self.holds if holds else self.fails
        cases = []
        for constraint in constraints:
            cases += _expand_constraint(constraint)
        return cases


class RowCounts(_StrictModel):
    """The number of rows that each partition has in each split."""

    train: RowCount = 2000
    validation: RowCount = 1000
    test: RowCount = 1000

    @property
    def total(self) -> int:
        """The number of rows of one partition in all three splits."""
        return self.train + self.validation + self.test


class FamilyName(_StrictModel):
    """The group of related tasks that a task belongs to: its key in files, and its title in tables."""

    name: str
    title: str


class CheckerName(_StrictModel):
    """Selects the hand-written rules in `audit/english.py` that verify a task's labels.

    Attributes:
        target: The grammatical construction that the task is about, such as `agreement`.
        spurious: Which of that construction's shortcuts the task uses, such as `lexical`.
    """

    target: str
    spurious: str


class Declaration(_StrictModel):
    """The settings of one grammar task, as read from a `[tasks.NAME]` table of a TOML file.

    Attributes:
        name: The task's name.
        grammar: The names of its grammar files, which are beside the TOML file or else built in.
        target: When the target feature t, which is the label, holds and fails.
        spurious: When the spurious feature s, which is the shortcut, holds and fails.
        suite: A name that selects this task together with the others that have it.
        family: The group of related tasks that it belongs to. The leaderboard averages the paper's grammar
            tasks by family.
        checker: The hand-written rules that the audit verifies labels with. By default, it parses each text.
        defaults: Values for the start symbol's features that neither t nor s constrains.
        distinct: Categories of words, such as `N`, among which no word may occur twice in a text, in any
            inflection. The repeats that `copied` asks for are exempt.
        copied: Categories in which every later phrase of a text repeats the words of the first.
        pair: Whether a text is two sentences, which are then the two children of the start symbol.
        depth: Categories whose phrases are counted in the `depth` column.
        max_depth: The most levels that a syntax tree may have.
        punctuation: What is appended to each sentence.
        rows: The number of rows of each partition in each split.
        known_limits: `["places"]` admits that word positions alone predict the label. The audit then warns
            of that in a built-in task instead of failing it.
    """

    name: str = Field(pattern=_NAME_PATTERN)
    grammar: Names = Field(min_length=1)
    target: Feature
    spurious: Feature
    suite: str | None = Field(default=None, pattern=_NAME_PATTERN)
    family: FamilyName | None = None
    checker: CheckerName | None = None
    defaults: Constraint = {}
    distinct: Names = []
    copied: Names = []
    pair: bool = False
    depth: Names = []
    max_depth: int = DEFAULT_MAX_DEPTH
    punctuation: str = "."
    rows: RowCounts = RowCounts()
    known_limits: list[Literal["places"]] = []

    def sampler(self, grammar: Grammar) -> Sampler:
        """Return a sentence sampler for a grammar, with this task's `max_depth`, `distinct` and `copied`."""
        return Sampler(grammar, self.max_depth, self.distinct, self.copied)

    def written(self, words: str, shape: Shape | None = None) -> str:
        """Turn generated words into a row's text, by capitalising and punctuating them.

        Args:
            words: The words, joined by spaces.
            shape: Their syntax tree. A task of sentence pairs needs it to tell where the second one begins.

        Returns:
            The text. The two sentences of a pair have `PAIR_SEPARATOR` between them.
        """
        sentences = [words]
        if self.pair:
            assert shape is not None, "only the shape says where the second sentence begins"
            sentences = _split_pair(words, shape)
        return PAIR_SEPARATOR.join(
            sentence[:1].upper() + sentence[1:] + self.punctuation for sentence in sentences
        )

    def cases(self, truth: Truth) -> list[Case]:
        """List the combinations of feature values in which t and s hold or fail as `truth` says.

        Each case of t is combined with each case of s that does not contradict it, and then with each default
        value of the features that are still unset. The weights are multiplied.
        """
        cases = []
        for target, spurious in itertools.product(self.target.cases(truth.t), self.spurious.cases(truth.s)):
            features = spurious.merged_features(target)
            if features is None:
                continue
            unset = {name: values for name, values in self.defaults.items() if name not in features}
            for default in _expand_constraint(unset):
                cases.append(Case(features | default.features, target.share * spurious.share * default.share))
            _check_case_count(len(cases))
        return cases


def _split_pair(text: str, shape: Shape) -> list[str]:
    """Split a text into the two sentences that are the children of its syntax tree's root."""
    if len(shape.children) != 2 or not all(child.length for child in shape.children):
        raise PibBenchError(f"In a pair, each rule of {shape.category} needs two parts: the two texts.")
    words = text.split()
    first_length = shape.children[0].length
    return [" ".join(words[:first_length]), " ".join(words[first_length:])]


def _expand_constraint(constraint: Constraint) -> list[Case]:
    """List every combination of a constraint's values. They share the constraint's weight equally."""
    values_by_feature = {name: values for name, values in constraint.items() if name != WEIGHT}
    case_count = math.prod(len(values) for values in values_by_feature.values())
    _check_case_count(case_count)
    weight = constraint.get(WEIGHT, [1])[0]
    share = Fraction(str(weight)) / case_count
    return [
        Case(dict(zip(values_by_feature, combination, strict=True)), share)
        for combination in itertools.product(*values_by_feature.values())
    ]


def _check_case_count(case_count: int) -> None:
    if case_count > MAX_CASES:
        raise PibBenchError(f"The constraints combine into more than {MAX_CASES:,} cases.")


def read_declarations(path: Path) -> list[Declaration]:
    """Read one declaration from each `[tasks.NAME]` table of a TOML file.

    The file's top-level keys apply to all of its tasks, and a task's own keys override them.

    Raises:
        PibBenchError: The file cannot be read, declares no task, or has an invalid key or value.
    """
    shared_settings = read_toml(path)
    tasks = shared_settings.pop("tasks", None)
    if not isinstance(tasks, dict) or not tasks or not all(isinstance(task, dict) for task in tasks.values()):
        raise PibBenchError(f"{path} must declare each task in a table named [tasks.NAME].")
    declarations = []
    for name, task_settings in tasks.items():
        settings = _override_settings(shared_settings, task_settings) | {"name": name}
        try:
            declarations.append(Declaration.model_validate(settings))
        except ValidationError as error:
            raise PibBenchError(f"{path}, task {name}: {summarize_error(error)}.") from error
    return declarations


def _override_settings(shared: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Apply a task's settings over the shared ones. A table that is in both is merged, one level deep."""
    settings = shared | overrides
    for key in shared.keys() & overrides.keys():
        if isinstance(shared[key], dict) and isinstance(overrides[key], dict):
            settings[key] = shared[key] | overrides[key]
    return settings
