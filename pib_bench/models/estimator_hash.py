"""Hash an estimator's parameters and code, so that a cached run is never served for a changed estimator.

Everything that the estimator refers to is followed:

- The user's own classes and functions are hashed by their bytecode, which is what runs even if the file has
  been edited since. So are the global variables, closures and modules that they use.
- An installed library is hashed by its installer's record of its files, together with those of the
  libraries that it requires.
- Any other object is taken apart by the pickle protocol.
- A string that names an environment variable, a file or a model's folder also stands for what that holds.

What cannot be followed, such as a server or code that opens files, is reported as a *blind spot*. The caller
must then not reuse any run, unless the user vouches for it.
"""

import builtins
import copyreg
import dis
import hashlib
import importlib
import inspect
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any, NamedTuple

import torch

from pib_bench._util.hashing import digest

# Code that uses one of these modules gets its results from another program.
_EXTERNAL_MODULES = re.compile(
    r"(socket|http|urllib3?|requests|httpx\d?|aiohttp|grpc|subprocess|openai|anthropic|litellm|ollama|boto3"
    r"|huggingface_hub\.inference)(\.|$)"
)
# Code that uses one of these decides only while it runs what else it needs.
_DYNAMIC_TOOLS = (eval, exec, globals, input, __import__, importlib, importlib.import_module)
# Likewise for code that uses all the names of one of these sets.
_DYNAMIC_NAMES = ({"sys", "modules"}, {"sys", "argv"}, {"os", "popen"}, {"os", "system"})
# Code that uses such a name probably reads a file, whose path may be known only while it runs.
_FILE_READER = re.compile(
    r"__file__|open|load|load_(?!state_dict)\w+|loadtxt|read_\w+|r?glob|listdir|iterdir"
)
_MODEL_CONFIGS = ("config.json", "adapter_config.json", "modules.json")
_URL = re.compile(r"https?://\S+")
# Class attributes that Python fills in by itself, some of them only after the class is first used.
_GENERATED_ATTRIBUTE = re.compile(r"__\w+__|_abc_impl")
_MAX_OBJECTS = 2_000_000
_STANDARD_LIBRARY = str(Path(os.__file__).parent)
_distributions_by_package = cache(metadata.packages_distributions)


class EstimatorHash(NamedTuple):
    """The hash of an estimator.

    Attributes:
        digest: A SHA-256 hash of all that could be followed.
        blind_spot: The first thing that could not, as words that follow the estimator's name, such as
            `uses a server`. None if the hash covers everything.
    """

    digest: str
    blind_spot: str | None


def hash_estimator(estimator: object) -> EstimatorHash:
    """Hash an estimator's parameters, its code, and the files and libraries that those name."""
    hasher = _Hasher()
    code_hash = hasher.hash(estimator)
    if hasher.blind_spots:
        # Such code may also write the files that it names, and could then never be resumed.
        return EstimatorHash(code_hash, hasher.blind_spots[0])
    return EstimatorHash(digest([code_hash, [_hash_file(file).hex() for file in hasher.files]]), None)


class _Hasher:
    """Walks a graph of objects, and collects the files that it names and the blind spots of its hash."""

    def __init__(self) -> None:
        self.blind_spots: list[str] = []
        self.files: list[Path] = []
        # By `id`. Each object is kept alive with its position, so that its id cannot be given to another.
        self._visited: dict[int, tuple[int, object]] = {}

    def hash(self, root: object) -> str:
        """Return the hash of an object and of all that it refers to."""
        sha = hashlib.sha256()
        stack = [root]
        while stack:
            value = stack.pop()
            if len(self._visited) > _MAX_OBJECTS:
                self.blind_spots.append("is too large to check")
                break
            try:
                content, parts = self._take_apart(value)
            except Exception:  # Pickling runs the object's own code, which may raise anything.
                self.blind_spots.append(f"holds a {type(value).__name__}, which cannot be inspected")
                content, parts = b"", []
            sha.update(f"{type(value).__name__} {len(content)} {len(parts)} ".encode() + content)
            stack += reversed(parts)
        return sha.hexdigest()

    def _take_apart(self, value: Any) -> tuple[bytes, list[Any]]:
        """Return an object's own content, and the objects that it refers to."""
        if value is None or value is Ellipsis or type(value) in (bool, int, float, complex):
            return repr(value).encode(), []
        if type(value) in (bytes, bytearray):
            return bytes(value), []
        if type(value) is str or isinstance(value, os.PathLike):
            return self._text_content(os.fspath(value)), []
        if type(value) is tuple:
            return b"", list(value)
        if id(value) in self._visited:
            return b"object %d" % self._visited[id(value)][0], []
        self._visited[id(value)] = (len(self._visited), value)
        return b"", self._parts(value)

    def _parts(self, value: Any) -> list[Any]:
        if any(value is tool for tool in _DYNAMIC_TOOLS):
            self.blind_spots.append("chooses its code or its input while it runs")
        if type(value) is list:
            return list(value)
        if type(value) in (dict, MappingProxyType):
            return list(value.items())
        if isinstance(value, set | frozenset):
            # The order of a set differs between processes.
            return [type(value), getattr(value, "__dict__", None), *sorted(value, key=repr)]
        if value is os.environ:
            # Each variable that the code names is hashed with that name.
            return []
        if isinstance(value, torch.Tensor):
            raw = value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()
            return [str(value.dtype), tuple(value.shape), value.requires_grad, raw]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, cached_property):
            return [value.func]
        if isinstance(value, ModuleType):
            return self._library_parts(value) or _own_attributes(vars(value))
        if isinstance(value, type):
            library = self._library_parts(sys.modules.get(value.__module__))
            if library:
                return [value.__qualname__.encode(), *library]
            return [*value.__bases__, *_own_attributes(vars(value))]
        if isinstance(value, FunctionType):
            return self._function_parts(value)
        if isinstance(value, CodeType):
            if any(names <= set(value.co_names) for names in _DYNAMIC_NAMES):
                self.blind_spots.append("chooses its code or its input while it runs")
            if any(map(_FILE_READER.fullmatch, value.co_names)):
                self.blind_spots.append("opens files")
            names = " ".join([*value.co_names, *value.co_varnames]).encode()
            return [value.co_code, value.co_exceptiontable, names, value.co_consts]
        return self._pickled_parts(value)

    def _function_parts(self, function: FunctionType) -> list[Any]:
        # Even a library's function may hold the user's, as a decorator's wrapper does.
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
        library = self._library_parts(sys.modules.get(function.__globals__.get("__name__", "")))
        if library:
            wrapped = getattr(function, "__wrapped__", None)
            return [function.__qualname__.encode(), *library, wrapped, *closure]
        defaults = [function.__defaults__, function.__kwdefaults__, vars(function)]
        return [
            function.__code__,
            *defaults,
            *closure,
            *_used_globals(function.__code__, function.__globals__),
        ]

    def _pickled_parts(self, value: Any) -> list[Any]:
        reducer = copyreg.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            # The object is pickled as a global name, as a built-in or a cached function is.
            library = self._library_parts(inspect.getmodule(value) or inspect.getmodule(type(value)))
            return [reduced.encode(), *(library or [value.__wrapped__])]
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]

    def _library_parts(self, module: ModuleType | None) -> list[bytes]:
        """Return what identifies a module of an installed library, or nothing for the user's own module."""
        if module is None:
            return []
        if _EXTERNAL_MODULES.match(module.__name__):
            self.blind_spots.append("uses a server or another program")
        identity = _library_identity(module.__name__, getattr(module, "__file__", None))
        return [] if identity is None else [module.__name__.encode(), identity]

    def _text_content(self, text: str) -> bytes:
        """Return a string, followed by any environment variable that it names, and note any files."""
        if _URL.fullmatch(text):
            self.blind_spots.append("uses a server or another program")
        content = [text.encode(errors="surrogatepass")]
        # Most strings are not even valid as paths.
        with suppress(OSError, ValueError, RuntimeError):
            if text in os.environ:
                text = os.environ[text]
                content.append(text.encode())
            path = Path(text).expanduser()
            # A plain word, such as an attribute's name, is not taken for a file.
            if path.is_file() and (path.suffix or len(path.parts) > 1):
                self.files.append(path)
            elif path.name and any((path / config).is_file() for config in _MODEL_CONFIGS):
                self.files += sorted(file for file in path.rglob("[!.]*") if file.is_file())
        return b"\0".join(content)


def _own_attributes(namespace: Mapping[str, object]) -> list[tuple[bytes, object]]:
    """List a module's or a class's attributes by name, without the data that Python adds to every one."""
    return [
        (name.encode(), value)
        for name, value in sorted(namespace.items())
        if callable(value) or isinstance(value, classmethod) or not _GENERATED_ATTRIBUTE.fullmatch(name)
    ]


def _used_globals(code: CodeType, namespace: dict[str, Any]) -> Iterator[object]:
    """Yield the global variables that some code reads, and the modules that it imports when it runs."""
    instructions = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for index, instruction in enumerate(instructions):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield namespace.get(instruction.argval, vars(builtins).get(instruction.argval))
        elif instruction.opname == "IMPORT_NAME":
            level, names = (earlier.argval for earlier in instructions[index - 2 : index])
            # An optional import may fail, and a required one is reported when the code runs.
            with suppress(ImportError):
                module = __import__(instruction.argval, namespace, None, names, level)
                yield from [module, *(getattr(module, name, None) for name in names or ())]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _used_globals(constant, namespace)


def _library_identity(module: str, file: str | None) -> bytes | None:
    """Hash the installed library that a module belongs to. None if it has none, or is editable."""
    package = module.partition(".")[0]
    if package == "pib_bench":
        return b""
    if package in sys.stdlib_module_names and (file is None or file.startswith(_STANDARD_LIBRARY)):
        return b""
    for name in _distributions_by_package().get(package, ()):
        location = str(metadata.distribution(name).locate_file(package))
        if _installed_files(name) and (file is None or file.startswith(location)):
            records = "".join(_installed_files(required) for required in sorted(_with_requirements(name)))
            # The file itself is read too, because it may have been edited in place.
            edits = _hash_file(Path(file)) if file and Path(file).is_file() else b""
            return hashlib.sha256(records.encode()).digest() + edits
    return None


@cache
def _installed_files(distribution: str) -> str:
    """Hash the installer's list of a distribution's files and their hashes. It is "" if there is no list."""
    record = metadata.distribution(distribution).read_text("RECORD") or ""
    # Scripts, bytecode and the installer's own notes differ between machines.
    lines = [line for line in record.splitlines() if not re.search(r"^\.\./|\.pyc,|\.dist-info/", line)]
    return hashlib.sha256("".join(sorted(lines)).encode()).hexdigest() if lines else ""


@cache
def _with_requirements(distribution: str) -> frozenset[str]:
    """Name a distribution and the installed ones that it requires, directly or not. Extras do not count."""
    names: set[str] = set()
    pending = [distribution]
    while pending:
        with suppress(metadata.PackageNotFoundError):
            installed = metadata.distribution(pending.pop())
            if installed.name not in names:
                names.add(installed.name)
                required = [line for line in installed.requires or () if "extra ==" not in line]
                pending += [re.split(r"[^\w.-]", line)[0] for line in required]
    return frozenset(names)


def _hash_file(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
