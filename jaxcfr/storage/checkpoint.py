"""The checkpoints of runs with a tree. docs/guides/files.md has the format.

The arrays are in the order of the infosets' names, with no padding, so a file opens whatever the
layout. A fingerprint of the game's names and payoffs keeps it from any other game.

A hold'em checkpoint also records its hands, its merging of suits and its locks. From those,
`_saved_spot` rebuilds the spot that it was made for, so that other spots with the same betting tree
can take its policy.
"""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxcfr.compiler.decisions import Decisions, Ints, RangeDecisions
from jaxcfr.compiler.outline import Outline
from jaxcfr.game import Game
from jaxcfr.holdem.cards import SUITS
from jaxcfr.holdem.outline import Locks, WholeSpotOutline, is_spot
from jaxcfr.holdem.streets import RELABELLINGS, symmetry_groups
from jaxcfr.holdem.transfer import mergings
from jaxcfr.host_game import HostGame, Names
from jaxcfr.policy import Policy, fitted_policy
from jaxcfr.policy_forms import checked
from jaxcfr.solvers.unpadding import UnpaddedState, unpadded_policy
from jaxcfr.storage.archive import (
    FLOATS,
    TREE_FORMAT,
    Archive,
    is_count,
    is_flag,
    is_number,
    is_text,
    list_of,
    open_archive,
)
from jaxcfr.storage.bucket_indexes import index_arrays, read_index
from jaxcfr.storage.migrations import migrated
from jaxcfr.storage.run_record import RunRecord, check_rule_state, read_run, write_run
from jaxcfr.utils.output_files import PathLike
from jaxcfr.utils.pieces import LazyRows, Rows

# A file may unpack to this many arrays for each player, which is more than any built-in rule keeps.
_MOST_ARRAYS = 20


@dataclasses.dataclass(frozen=True)
class Checkpoint(RunRecord):
    """A run with a tree, apart from any layout.

    Attributes:
        player_states: each player's arrays, over the sequences in the order of a policy.
        reading: gives a context to read those in. If they are spread over processes, all enter it.
    """

    player_states: Sequence[UnpaddedState]
    reading: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext

    @classmethod
    def before_run(
        cls,
        solver: dict[str, Any],
        dtype: str,
        player_states: Sequence[UnpaddedState],
        extras: dict[str, Any] | None = None,
    ) -> "Checkpoint":
        """A state with no iterations behind it."""
        return cls(solver, dtype, 0, np.zeros((0, 4)), extras or {}, player_states)


def write_checkpoint(path: PathLike, outline: Outline, checkpoint: Checkpoint) -> None:
    """Write the checkpoint of a run on this game."""
    entries = {
        "game": outline.name,
        "fingerprint": {"names": outline.names_digest, "payoffs": outline.payoff_checksums},
        "memory": [len(player_state.rule_state) for player_state in checkpoint.player_states],
        "strategy": checkpoint.player_states[0].strategy is not None,
    }
    regrets = [state.regrets_at for state in checkpoint.player_states]
    if not checkpoint.has_built_in_rule and None not in regrets:
        entries["regrets"] = regrets
    has_buckets = [state.buckets is not None for state in checkpoint.player_states]
    if any(has_buckets):
        entries |= {"version": 2, "buckets": has_buckets}
    locks: Iterable[tuple[str, Any]] = ()
    if is_spot(outline):
        entries["spot"], locks = _spot_entry(outline), _lock_arrays(outline)

    def arrays() -> Iterator[tuple[str, Any]]:
        yield from locks
        for player, decisions in enumerate(outline.players):
            own = checkpoint.player_states[player]
            if own.buckets is None:
                own = own.map(functools.partial(_to_file, decisions), None)
            else:
                yield from index_arrays(player, decisions, own.buckets)
            yield f"player{player}/average", own.average
            if own.strategy is not None:
                yield f"player{player}/strategy", own.strategy
            for index, rule_state in enumerate(own.rule_state):
                yield f"player{player}/memory{index}", rule_state

    write_run(path, TREE_FORMAT, checkpoint, entries, arrays())


def write_policy(path: PathLike, policy: Policy) -> None:
    """Write a checkpoint of a policy alone, which serves everywhere but in a resume."""
    player_states = [UnpaddedState(x, x, []) for x in map(np.asarray, policy.probabilities)]
    write_checkpoint(path, policy.outline, Checkpoint.before_run({}, "float64", player_states))


def read_checkpoint(path: PathLike, outline: Outline) -> Checkpoint:
    """Read a checkpoint, and check that it is whole and belongs to this very game.

    A large spot's arrays stay in the file, which is open for as long as they live.
    """
    with open_archive(path, TREE_FORMAT) as archive:
        if difference := _difference(archive, outline):
            if is_spot(outline):
                difference += ". A warm start can take it if the tree and the hands are the same"
            raise ValueError(difference)
        return _unpack(archive, outline)


def read_policy(path: PathLike, game: Game, current: bool) -> Policy:
    """A checkpoint's average or current policy. In hold'em, any spot with its tree can take it."""
    with open_archive(path, TREE_FORMAT) as archive:
        if not (difference := _difference(archive, tree := game.outline)):
            return unpadded_policy(Names(game.host), _unpack(archive, tree).player_states, current)
        if not (outline := is_spot(tree) and _saved_spot(archive, tree, current)):
            raise ValueError(difference)
        names = Names(HostGame(outline, None))
        saved = unpadded_policy(names, _unpack(archive, outline).player_states, current)
    try:
        return fitted_policy(game, outline, checked(outline, saved.probabilities))
    except ValueError as error:
        raise ValueError(f"{path} is no policy for {game.name}: {error}") from None


def saved_merging(source: PathLike | Outline, outline: Outline) -> Ints:
    """The symmetries that an earlier run merged by, given its checkpoint or its game.

    They are fewer than this spot's if a warm start told suits apart. Where that run was on another
    game, they are this one's own, and the resume is refused later.
    """
    if isinstance(source, Outline):
        merged = is_spot(source) and source.structure.spot.isomorphism
        return (source if merged and outline.same_payoffs(source) else outline).symmetries
    with open_archive(source, TREE_FORMAT) as archive:
        if is_spot(outline) and outline.has_checksums(_checksums(archive)):
            group = _saved_symmetries(archive, outline)
            if group is not None and archive.entry("spot.isomorphism", is_flag):
                return group
    return outline.symmetries


def game_difference(
    source: object, name: str, has_names: bool, checksums: Sequence[float], outline: Outline
) -> str:
    """Say why a file or a result is not from this very game, or nothing if it is.

    Args:
        source: what the message calls it.
        name: that of its game.
        has_names: whether its game has the same infosets and actions.
        checksums: its game's `Outline.payoff_checksums`.
    """
    has_payoffs = outline.has_checksums(checksums)
    if has_names and has_payoffs:
        return ""
    part = "payoffs or chance" if has_names else "infosets or actions"
    if is_spot(outline) and not has_payoffs:  # in a spot, these also change the names
        part = "board, pot, stack, ranges or locks"
    return f"{source} is from another game: {name[:200]} and {outline.name} differ in {part}"


def _checksums(archive: Archive) -> list[float]:
    return list(map(float, archive.entry("fingerprint.payoffs", list_of(_is_checksum))))


def _difference(archive: Archive, outline: Outline) -> str:
    """Why the checkpoint is not from this very game, or nothing."""
    name, checksums = archive.entry("game", is_text), _checksums(archive)
    has_names = archive.entry("fingerprint.names", is_text) == outline.names_digest
    return game_difference(archive.path, name, has_names, checksums, outline)


def _unpack(archive: Archive, outline: Outline) -> Checkpoint:
    """Read and check everything but the fingerprint."""
    run, migrate = migrated(archive, read_run(archive))
    archive.require(np.isfinite(run.history).all(), "its history is not finite")
    has_strategy = archive.entry("strategy", is_flag)
    counts = archive.entry("memory", list_of(is_count, len(outline.players)))
    regrets = [0 if run.has_built_in_rule else None] * len(counts)
    if "regrets" in archive.record:
        regrets = archive.entry("regrets", list_of(is_count, len(counts)))
        fits = all(index < count or not count for index, count in zip(regrets, counts, strict=True))
        archive.require(fits, "its regrets are not among its arrays")
    has_buckets = [False] * len(counts)
    if archive.record["version"] > 1:
        has_buckets = archive.entry("buckets", list_of(is_flag, len(counts)))
    player_states = []
    for player, (decisions, count) in enumerate(zip(outline.players, counts, strict=True)):
        archive.bytes_left += _MOST_ARRAYS * 8 * math.prod(_file_shape(decisions))
        # In a spot's file, the rows of a board lie in a few long runs, so they can be read in turn.
        read = functools.partial(_read_array, archive, decisions, is_spot(outline))
        buckets = None
        if has_buckets[player]:
            buckets, length = read_index(archive, player, decisions)
            read = functools.partial(_read_shared, archive, length)
        names = [f"player{player}/{kind}" for kind in ("average", "strategy")[: 1 + has_strategy]]
        average, *stored = (
            read(name, FLOATS, functools.partial(archive.check_weights, name)) for name in names
        )
        strategy = stored[0] if stored else None
        rule_state = [
            read(
                f"player{player}/memory{index}",
                None,
                functools.partial(check_rule_state, archive, run, index),
            )
            for index in range(count)
        ]
        if strategy is None and not rule_state:
            archive.require(decisions.width.max(initial=1) == 1, "it has no strategy or regrets")
            strategy = np.zeros(average.shape, average.dtype)  # of a player with no choice to make
        state = UnpaddedState(average, strategy, rule_state, regrets[player], buckets)
        player_states.append(migrate(state))
    return Checkpoint(**vars(run), player_states=player_states)


def _file_shape(decisions: Decisions) -> tuple[int, ...]:
    """That of an array over sequences, without the hands that are padding."""
    hands = (len(decisions.hands),) if isinstance(decisions, RangeDecisions) else ()
    return (decisions.num_sequences, *hands)


def _to_file(decisions: Decisions, by_sequence: Rows) -> LazyRows:
    """An array over sequences in an order and shape that no layout affects."""
    shape, order = _file_shape(decisions), decisions.name_order
    real = (slice(None), *map(slice, shape[1:]))
    return LazyRows(shape, by_sequence.dtype, lambda rows: by_sequence[order[rows]][real])


def _read_array(
    archive: Archive,
    decisions: Decisions,
    may_stay: bool,
    name: str,
    types: Sequence[str] | None,
    check: Callable[[Any], None],
) -> Rows:
    """Undo `_to_file` for an array of the archive. `Archive.rows` has the arguments."""
    saved = archive.rows(name, _file_shape(decisions), types, check, may_stay)
    real = (slice(None), *map(slice, saved.shape[1:]))

    def read(sequences: Ints) -> Any:
        rows = np.zeros((len(sequences), *decisions.shape[1:]), saved.dtype)
        rows[real] = saved[decisions.name_rank[sequences]]
        return rows

    return LazyRows(decisions.shape, saved.dtype, read)


def _read_shared(
    archive: Archive,
    length: int,
    name: str,
    types: Sequence[str] | None,
    check: Callable[[Any], None],
) -> Rows:
    """An array over the buckets' sequences."""
    return archive.rows(name, (length,), types, check, may_stay=False)


def _is_checksum(value: Any) -> bool:
    """Infinity and NaN pass too, since the checksums of vast payoffs may have overflowed."""
    return isinstance(value, float) or is_number(value)


def _spot_entry(outline: WholeSpotOutline) -> dict[str, Any]:
    """What the record says of a spot."""
    return {
        "hands": [decisions.names[2] for decisions in outline.players],
        "isomorphism": outline.structure.spot.isomorphism,
        "symmetries": _suits(outline.structure.symmetries),
    }


def _lock_arrays(outline: WholeSpotOutline) -> Iterator[tuple[str, Any]]:
    """The rows of each player's arrays that are locked, and their probabilities."""
    for player, decisions in enumerate(outline.players):
        assert isinstance(decisions, RangeDecisions)
        if decisions.locks:
            table = np.array(list(decisions.locks.values()))
            yield f"player{player}/locked", decisions.name_rank[list(decisions.locks)]
            yield f"player{player}/locks", table[:, : len(decisions.hands)]


def _saved_symmetries(archive: Archive, outline: WholeSpotOutline) -> Ints | None:
    """The relabellings that merged the run's boards, if it records them."""
    if "spot" not in archive.record:
        return None
    groups = symmetry_groups(outline.structure.spot)
    named = list(map(_suits, groups))
    return groups[named.index(archive.entry("spot.symmetries", named.__contains__))]


def _saved_spot(
    archive: Archive, outline: WholeSpotOutline, current: bool
) -> WholeSpotOutline | None:
    """The spot that a checkpoint is from, as its arrays state it.

    It is None unless the spot has the outline's board, pot, stack and betting tree.
    """
    ours, theirs = outline.payoff_checksums, archive.record["fingerprint"]["payoffs"]
    # A spot's checksums are its board, pot and stack, and then four that may differ here: one for
    # each range, one for the locks (0 if there are none), and their scale.
    if ours[:-4] != theirs[:-4]:
        return None
    # Each way is a list of structures with the same boards. The fingerprint tells which it was.
    if (group := _saved_symmetries(archive, outline)) is None:
        ways = mergings(outline.structure)
    else:
        hands = archive.entry("spot.hands", list_of(list_of(is_text), 2))
        every = itertools.chain(*mergings(outline.structure, hands))
        ways = [[structure] for structure in every if np.array_equal(structure.symmetries, group)]
    # Counting is quicker than naming, but an array over buckets says nothing of the boards.
    rows = None if archive.record["version"] > 1 else archive.header("player0/average")[0][:1]
    for structures in ways:
        if rows not in (None, (1 + max(s.max() for s in structures[0].sequences[0]),)):
            continue
        saved = outline.stated_on(structures)
        if saved.names_digest != archive.record["fingerprint"]["names"]:
            continue
        locks = [_read_locks(archive, *pair) for pair in enumerate(saved.players)]
        if theirs[-2] and not any(locks):
            _check_average_holds_locks(archive, current)
        return outline.stated_on(structures, locks) if any(locks) else saved
    return None


def _suits(symmetries: Ints) -> list[str]:
    """Each relabelling of suits as text: what it makes of `shdc`."""
    return ["".join(SUITS[suit] for suit in row) for row in RELABELLINGS[symmetries, :4]]


def _check_average_holds_locks(archive: Archive, current: bool) -> None:
    """Refuse a file that has only a checksum of its locks, if the policy needs the locks.

    An average policy has the locks played into it. A current policy comes from the regrets, and a
    bucket's average is shared among hands, so neither shows them.
    """
    if current or archive.names("tallies/buckets"):
        raise ValueError(
            f"{archive.path} does not record the locks that it was solved with, which this policy "
            "needs: resume it in its own spot, and save it again"
        )


def _read_locks(archive: Archive, player: int, decisions: Decisions) -> Locks:
    """Undo `_lock_arrays` for one player. A probability of -1 marks a hand that is free."""
    assert isinstance(decisions, RangeDecisions)
    name, hands = f"player{player}/lock", len(decisions.hands)
    if not archive.names(name):
        return {}
    rows = archive.array(f"{name}ed", (None,), ["i4", "i8"])
    table = archive.array(f"{name}s", (len(rows), hands))
    fits = ((rows > 0) & (rows < decisions.num_sequences)).all()
    fits &= ((table == -1) | ((table >= 0) & (table <= 1))).all()
    archive.require(fits, f"the locks of player {player} do not fit the spot")
    padded = np.pad(table, ((0, 0), (0, decisions.shape[1] - hands)), constant_values=-1)
    return dict(zip(decisions.name_order[rows].tolist(), padded, strict=True))
