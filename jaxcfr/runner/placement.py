"""Where the arrays of a `solve` live: on one device, or in parts on several.

Each device runs the whole solver on its own part, which is an ordinary `Game`. So a method needs no
code for devices, and only the game's operators and deals exchange numbers. `placed` chooses:

- `Placement`: everything on one device.
- `Replicated`: everything on each device, for a solver that divides its own work, as sampling does.
- `PayoffShards`: a block of the payoffs on each, for a game of one stage.
- `BoardShards`: some of the boards on each, for a hold'em turn or flop.

On a mesh, the devices' arrays are joined along their first axis, whether they differ or not.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxcfr.game import Game
from jaxcfr.kernels.compilation import bytes_of, jit
from jaxcfr.kernels.devices import AXIS, COPIED, first_device, place_parts, sharded
from jaxcfr.kernels.operators import Operator
from jaxcfr.kernels.stages import Operators, Stage, with_operators
from jaxcfr.runner.board_split import BoardSplit
from jaxcfr.solvers.solver import Solver
from jaxcfr.solvers.state import BucketState, SolverState
from jaxcfr.solvers.unpadding import StatePart
from jaxcfr.utils.memory import require_room


class Placement:
    """Everything on one device: the given one, or else JAX's default."""

    mesh: Mesh | None = None

    def __init__(self, device: Any = None) -> None:
        self.device = device

    @property
    def size(self) -> int:
        """The number of devices."""
        return 1 if self.mesh is None else self.mesh.size

    def put(self, arrays: Any) -> Any:
        """Put a copy of some host arrays on each device."""
        return jax.device_put(arrays, self.device)

    def put_game(self, game: Game) -> Any:
        """Give each device its part of a game."""
        return self.put(game)

    def parts(self, arrays: Any) -> list[StatePart]:
        """The parts of a state's arrays that this process holds, without those that are copies."""
        return [StatePart(arrays)]

    def join(self, parts: Sequence[Any]) -> Any:
        """Undo `parts`, given the arrays of each on the host."""
        return self.put(parts[0])

    def copy(self, arrays: Any) -> Any:
        """Duplicate arrays where they lie, for a program to overwrite."""
        device = first_device(arrays)
        advice = "a callback that keeps a result makes the run go on with one, so let it keep none"
        self.require_room(arrays, device, "a copy of the state", advice)
        return self._copy(arrays)

    def require_room(self, arrays: Any, device: Any, what: str, advice: str) -> None:
        """Raise unless more arrays of these shapes fit. Only a CPU would fail to say so itself."""
        if device.platform == "cpu":
            local = 1 if self.mesh is None else len(self.mesh.local_devices)
            require_room(bytes_of(arrays) * local / self.size, what, advice)

    def whole_bytes(self, state: SolverState) -> float:
        """The size of what `read_state` gives, or a little more."""
        return bytes_of(state) / self.size

    def read(self, arrays: Any) -> Any:
        """Read arrays of which each device has a copy."""
        return arrays

    def read_state(self, state: SolverState) -> SolverState:
        """A state as on one device. If the devices span processes, each must make this call."""
        whole: SolverState = self.read(state)
        return whole

    def _copy(self, arrays: Any) -> Any:
        return jax.device_put(arrays, may_alias=False)


class StateHandle:
    """A state that a result holds. Its parts are brought together only if `whole` is read."""

    def __init__(self, parts: Any, placement: Placement) -> None:
        self._parts, self.placement = parts, placement

    def __reduce__(self) -> tuple[Any, ...]:
        """Devices cannot leave their process, so a worker in a pool returns the state whole."""
        with jax.enable_x64(True):
            state = jax.device_get(self.placement.read_state(self._parts))
        return StateHandle, (state, Placement())

    def __deepcopy__(self, _: Any) -> "StateHandle":
        return self  # nothing overwrites a state that a handle holds

    @functools.cached_property
    def whole(self) -> Any:
        """The state, as on one device."""
        with jax.enable_x64(True):
            return self.placement.read_state(self._parts)

    def copy(self) -> Any:
        """The whole state in NumPy arrays of its own."""
        if "whole" in vars(self):
            return jax.tree.map(np.array, self.whole)
        with jax.enable_x64(True):
            state = self.placement.read_state(self._parts)
        # Arrays that were joined just now need no second copy. The others are read-only views.
        return jax.tree.map(lambda x: np.require(x, requirements=("WRITEABLE", "OWNDATA")), state)

    @property
    def whole_bytes(self) -> float:
        """About the size of `whole`."""
        return self.placement.whole_bytes(self._parts)

    @property
    def parts(self) -> list[StatePart]:
        """The parts that this process holds."""
        if "whole" in vars(self):
            return [StatePart(self.whole)]
        return self.placement.parts(self._parts)

    @property
    def is_spread(self) -> bool:
        """Whether other processes hold boards that `parts` lacks."""
        placement = self.placement
        is_shared = isinstance(placement, BoardShards) and placement.mesh.is_multi_process
        return is_shared and "whole" not in vars(self)

    @property
    def without_players(self) -> SolverState:
        """Only the count of iterations and the method's extras, which need no gathering."""
        return SolverState((), *self.placement.read((self._parts.iteration, self._parts.extras)))


class Replicated(Placement):
    """The whole game and the whole state on each device."""

    mesh: Mesh

    def __init__(self, mesh: Mesh) -> None:
        self.mesh = mesh

    def put(self, arrays: Any) -> Any:
        return self._put_parts(lambda _: arrays)

    def parts(self, arrays: Any) -> list[StatePart]:
        return [StatePart(jax.tree.map(lambda x: x.addressable_data(0), arrays))]

    def _copy(self, arrays: Any) -> Any:
        # CPU devices can deadlock if an exchange is queued behind many other calls.
        copies = jax.device_put(arrays, shardings(arrays, self.mesh), may_alias=False)
        return jax.block_until_ready(copies)

    def read(self, arrays: Any) -> Any:
        return jax.tree.map(lambda x: np.asarray(x.addressable_data(0)), arrays)

    def _put_parts(self, part: Callable[[int], Any]) -> Any:
        return place_parts(part, self.mesh, lambda x: shardings(x, self.mesh).spec)


class PayoffShards(Replicated):
    """A block of the payoffs on each device, and a copy of the treeplexes and the state."""

    def put_game(self, game: Game) -> Any:
        def part(device: int) -> Game:
            return _with_parts(
                game, game.stages, lambda x, _: x.shard(device, self.size, AXIS) or x
            )

        return self._put_parts(part)


class BoardShards(Replicated):
    """Some of the boards on each device, with their tables and their part of the state."""

    def __init__(self, mesh: Mesh, game: Game) -> None:
        self.split = BoardSplit(game.stages, mesh.size)
        grid = self.split.grid
        super().__init__(Mesh(mesh.devices.reshape(*grid.values()), tuple(grid)))
        self._local = [i for i, x in enumerate(mesh.devices.flat) if x in mesh.local_devices]

    def put_game(self, game: Game) -> Any:
        def part(device: int) -> Game:
            stages = [self.split.part(index, device) for index in range(len(game.stages))]
            own = functools.partial(self.split.own, device=device)
            return _with_parts(game, stages, lambda x, i: x.on_boards(lambda y: own(y, i)))

        return self._put_parts(part)

    def parts(self, arrays: Any) -> list[StatePart]:
        return [
            StatePart(
                jax.tree.map(functools.partial(self._shard, device), arrays),
                [boards[device] for boards in self.split.boards],
            )
            for device in self._local
        ]

    def join(self, parts: Sequence[Any]) -> Any:
        return self._put_parts(lambda device: parts[self._local.index(device)])

    def whole_bytes(self, state: SolverState) -> float:
        return bytes_of(state)

    def read_state(self, state: SolverState) -> SolverState:
        def whole(boards: Any, parts: jax.Array) -> Any:
            joined = np.empty((boards.max() + 1, *parts.shape[1:]), parts.dtype)
            for device, own in enumerate(boards):
                joined[own[own >= 0]] = self._part(parts, device)[: (own >= 0).sum()]
            return joined

        def gathered(index: int, own: Any) -> Any:
            if not index or _has_no_boards(own):
                return self.read(own)
            return jax.tree.map(functools.partial(whole, self.split.boards[index]), own)

        stages = enumerate(state.player_states)
        player_states = tuple(tuple(gathered(i, own) for own in stage) for i, stage in stages)
        rest: SolverState = self.read(dataclasses.replace(state, player_states=()))
        return dataclasses.replace(rest, player_states=player_states)

    def _part(self, parts: jax.Array, device: int) -> Any:
        """One device's part of an array, on the host of every process."""
        if parts.is_fully_addressable:
            return np.asarray(self._shard(device, parts))
        # One part at a time, since no device has room for them all.
        return self.read(_broadcaster(self.mesh)(parts, device))

    def _shard(self, device: int, parts: jax.Array) -> Any:
        """The part of an array on one of this process's devices."""
        own = self.mesh.devices.flat[device]
        return next(shard.data for shard in parts.addressable_shards if shard.device == own)


def placed(game: Game, solver: Solver, mesh: Mesh | None) -> tuple[Placement, Solver]:
    """How to spread a run over these devices, and the solver that each of them runs."""
    if mesh is None:
        return Placement(), solver
    if mesh.size > 1:
        if (each := solver.on_devices(mesh.size)) is not None:
            return Replicated(mesh), each
        if len(game.stages) > 1:
            return BoardShards(mesh, game), solver
        if all(own.operator.shard(0, mesh.size, AXIS) for own in game.stages[0].players):
            return PayoffShards(mesh), solver
    return Placement(mesh.local_devices[0]), solver  # a river has nothing worth sharing


def on_each_device(function: Callable[..., Any], mesh: Mesh | None) -> Callable[..., Any]:
    """Turn a function of one device's arrays into a function of a `Placement`'s."""
    if mesh is None:
        return function

    def on_all(*arguments: Any) -> Any:
        structures = []

        # `shard_map` needs the specs of the results before their shapes are known. So the results
        # leave it in two dicts by their place, the copied and the joined, and are then merged.
        def on_one(*parts: Any) -> Any:
            leaves, structure = jax.tree.flatten(function(*parts))
            structures.append(structure)
            return [
                {i: x for i, x in enumerate(leaves) if _is_joined(x) == kind} for kind in (0, 1)
            ]

        specs = jax.tree.map(lambda x: x.spec, shardings(arguments, mesh))
        results = [COPIED, PartitionSpec(mesh.axis_names)]
        copied, joined = sharded(on_one, mesh, specs, results)(*arguments)
        return jax.tree.unflatten(structures[-1], [x for _, x in sorted((copied | joined).items())])

    return on_all


def shardings(arrays: Any, mesh: Mesh) -> Any:
    """How a `Placement` on several devices holds each array."""
    joined = PartitionSpec(mesh.axis_names)
    return jax.tree.map(lambda x: NamedSharding(mesh, joined if _is_joined(x) else COPIED), arrays)


def _is_joined(array: Any) -> bool:
    """Whether the devices' arrays are joined. Scalars and empty ones are the same on each.

    Stacking on a new axis of devices would need no such exception, but XLA would then copy the
    state on every call.
    """
    return bool(np.shape(array)) and 0 not in np.shape(array)


@functools.cache
def _broadcaster(mesh: Mesh) -> Any:
    """A program that gives every device the part of an array that one of them holds."""

    def broadcast(part: jax.Array, device: jax.Array) -> jax.Array:
        is_sender = lax.axis_index(mesh.axis_names) == device
        return jnp.asarray(lax.psum(jnp.where(is_sender, part, 0), mesh.axis_names), part.dtype)

    return jit(on_each_device(broadcast, mesh))


def _has_no_boards(player_state: Any) -> bool:
    """A bucket spans boards, so each device keeps the whole state of a player who has buckets."""
    return isinstance(player_state, BucketState)


def _with_parts(
    game: Game, stages: Sequence[Stage], cut: Callable[[Operator, int], Operator]
) -> Game:
    """The game that one device sees, given its part of an operator of each stage."""

    def parts(operators: Iterable[Iterable[Operator]]) -> Operators:
        return tuple(tuple(cut(x, index) for x in stage) for index, stage in enumerate(operators))

    own = with_operators(stages, parts((x.operator for x in stage.players) for stage in stages))
    # It has no numberings, which only a whole policy needs.
    reach = game.reach and parts(game.reach)
    return dataclasses.replace(game, stages=tuple(own), numberings=(), reach=reach)
