"""Detecting edits to an environment.

`jax.jit` compiles every Python value that a function reads into the program as a constant, so a compiled
program is valid only while those values are unchanged.
"""

import array
import gc
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from logging import Logger
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType

import jax
import numpy as np

from polspace.user_code import is_library_file

_SCALAR_TYPES = (bool, int, float, complex, str, bytes, type(None))
_OPAQUE_TYPES = (jax.Array, BuiltinFunctionType, CodeType, FrameType, Logger, ModuleType)
"""Compared by identity alone: they are immutable, or they reference most of the interpreter."""


class Snapshot:
    """The state that is reachable from `roots`. Two snapshots are equal if none of it was edited in between.

    It covers attributes at any depth, containers, array contents, classes and their bases, closures, and the
    globals and module attributes that the code names. Library code is compared by identity, except in the
    packages that define the roots. State outside Python, such as a file, is not covered.
    """

    def __init__(self, *roots: object) -> None:
        self._root_packages = {
            _get_package(definition.__module__)
            for root in roots
            for definition in ((root,) if isinstance(root, type | FunctionType) else ()) + type(root).__mro__
        } - sys.stdlib_module_names
        self._tokens: list[object] = []
        # Holding the objects prevents the reuse of their IDs.
        self._visited: dict[int, object] = {}
        stack = list(roots)
        while stack:
            value = stack.pop()
            if type(value) in _SCALAR_TYPES:
                # repr distinguishes 1 from 1.0, and makes NaN equal to itself.
                self._tokens.append(value if isinstance(value, str | bytes) else (repr(value),))
                continue
            self._tokens.append(id(value))
            if id(value) not in self._visited:
                self._visited[id(value)] = value
                children = list(self._get_children(value))
                self._tokens.append(len(children))
                stack += children

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self._tokens == other._tokens

    def _get_children(self, value: object) -> Iterable[object]:
        if issubclass(type(value), _OPAQUE_TYPES):
            return ()
        if isinstance(value, np.ndarray):
            contents = value.flat if value.dtype == object else [zlib.crc32(value.tobytes())]
            return [value.dtype.str, *value.shape, *contents]
        if isinstance(value, bytearray | array.array):
            return [zlib.crc32(value)]
        if isinstance(value, type):
            if not self._is_tracked(value.__module__):
                return ()
            return [*value.__bases__, *_iter_attributes(vars(value).items())]
        if isinstance(value, FunctionType):
            # A library's decorator keeps the user's function in its closure.
            children: list[object] = [
                value.__code__,
                value.__defaults__,
                value.__kwdefaults__,
                value.__closure__,
            ]
            if self._is_tracked(value.__globals__.get("__name__")):
                children += self._iter_globals(value.__globals__, _collect_names(value.__code__), set())
            return children
        if type(value) is dict:
            return [part for item in value.items() for part in item]
        # Reading `__dict__` creates it if necessary, which would otherwise change the referents later.
        with suppress(AttributeError):
            object.__getattribute__(value, "__dict__")
        return [*gc.get_referents(value), *(value.keys() if isinstance(value, dict) else ())]

    def _iter_globals(
        self, namespace: dict[str, object], names: list[str], module_ids: set[int]
    ) -> Iterator[object]:
        """Yield the values of `names` in `namespace`, and in the modules that those values are."""
        for name in names:
            yield (value := namespace.get(name))
            if type(value) is ModuleType and id(value) not in module_ids and self._is_tracked(value.__name__):
                module_ids.add(id(value))
                yield from self._iter_globals(vars(value), names, module_ids)

    def _is_tracked(self, module_name: str | None) -> bool:
        package = _get_package(module_name)
        if package in self._root_packages:
            return True
        path = getattr(sys.modules.get(module_name or ""), "__file__", None)
        return package not in sys.stdlib_module_names and not (path and is_library_file(path))


def _get_package(module_name: str | None) -> str:
    return (module_name or "").partition(".")[0]


def _iter_attributes(items: Iterable[tuple[str, object]]) -> Iterator[object]:
    """Yield the names and values of a class's attributes, but for the caches that Python adds on demand."""
    for name, value in items:
        if name != "_abc_impl" and (not name.startswith("__") or isinstance(value, FunctionType)):
            yield from (name, value)


def _collect_names(code: CodeType) -> list[str]:
    """Return the global and attribute names that `code` and its nested functions use."""
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for inner in nested for name in _collect_names(inner))]
