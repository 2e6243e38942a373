"""Reading a state whose boards are spread over processes, so that none needs room for it all.

The processes go through rounds together. In each, one of them names some rows of one array, and
everyone supplies those that they hold. A process that has nothing more to ask goes on answering
until nobody has. So the first process can write a file, fail and begin again, with code that knows
nothing of the others.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxcfr.compiler.decisions import Ints
from jaxcfr.runner.processes import from_each, merged
from jaxcfr.solvers.unpadding import UnpaddedState
from jaxcfr.utils.pieces import LazyRows
from jaxcfr.utils.signals import signals_held

_NO_ROWS = np.zeros(0, np.int64)


class RowExchange:
    """The arrays of a whole state, from each process's own, which are 0 on the others' boards."""

    def __init__(self, own: Sequence[UnpaddedState], mesh: Mesh) -> None:
        self._own, self._mesh, self._is_open = own, mesh, False
        self._arrays = [x for x in jax.tree.leaves(own) if isinstance(x, LazyRows)]

    def whole(self) -> list[UnpaddedState]:
        """Each player's arrays with all their rows, to be read inside `opened`."""

        def whole(leaf: Any) -> Any:
            if not isinstance(leaf, LazyRows):
                return leaf
            read = functools.partial(self._read, self._arrays.index(leaf))
            return dataclasses.replace(leaf, read=read)

        return list(jax.tree.map(whole, self._own))

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Read any rows inside, or none. Every process must enter, and all leave together."""
        if self._is_open:
            yield
            return
        self._is_open = True
        try:
            yield
        finally:
            self._is_open = False
            with signals_held():
                while self._round(0, _NO_ROWS) is not None:
                    pass

    def _read(self, array: int, rows: Ints) -> Any:
        # A process that left in the middle of a round would hang the others.
        with self.opened(), signals_held():
            while answer := self._round(array, rows):
                if answer[0] == array and np.array_equal(answer[1], rows):
                    return answer[2]
        raise AssertionError("a request for rows is answered before the rounds end")

    def _round(self, array: int, rows: Ints) -> tuple[int, Ints, Any] | None:
        """Answer the first process that asks for rows: its array, its numbers, and those rows."""
        requests = from_each([array, len(rows)]).astype(int)
        if not (asking := np.flatnonzero(requests[:, 1])).size:
            return None
        array, count = requests[asking[0]].tolist()
        is_asker = asking[0] == jax.process_index()
        rows = merged(np.asarray(rows if is_asker else np.zeros(count), np.int64), self._mesh)
        return array, rows, merged(self._arrays[array][rows], self._mesh)
