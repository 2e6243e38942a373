"""A spot's betting tree. It does not depend on the cards, so each street is listed once."""

from collections import deque
from collections.abc import Iterator
from typing import Literal, NamedTuple

from jaxcfr.holdem.spot import Spot

MAX_NODES = 200_000
# Each node stores its line, so a long war of minimum raises fills memory with few nodes.
_MAX_LINE_ITEMS = 10_000_000

Kind = Literal["decision", "fold", "showdown", "deal"]


class Node(NamedTuple):
    kind: Kind
    player: int  # who acts, or who folded; else -1
    paid: tuple[int, int]  # since the spot began, an uncalled bet included
    actions: tuple[str, ...]
    children: tuple[int, ...]  # one for each action, as indices in the street's nodes
    line: tuple[str, ...]  # the actions on this street only
    entry: int  # which of the street's entries the node descends from


class Street(NamedTuple):
    nodes: list[Node]  # breadth first
    entries: list[int]  # the first decision after each deal of the street before


def betting_tree(spot: Spot) -> list[Street]:
    """The streets from the spot's own to the river."""
    return streets_from(spot, 0, _opening(0, 0), 0)


def streets_from(spot: Spot, skipped: int, root: Node, start: int) -> list[Street]:
    """The streets that follow a node, on a street where each player began with `start` paid."""
    tree: list[Street] = []
    roots, starts = [root._replace(entry=0)], [start]
    count = line_items = 0
    for street in spot.streets[skipped:]:
        nodes = []
        for node in _nodes(spot, street, roots, starts):
            nodes.append(node)
            count += len(node.children) + (not node.line)
            line_items += len(node.line)
            if count > MAX_NODES or line_items > _MAX_LINE_ITEMS:
                excess = f"over {MAX_NODES:,} nodes" if count > MAX_NODES else "too many re-raises"
                raise ValueError(
                    f"the betting tree has {excess} by the {street}: "
                    "use fewer or larger bets and raises, a low max_raises, or a smaller stack"
                )
        tree.append(Street(nodes, list(range(len(starts)))))
        starts = [node.paid[0] for node in nodes if node.kind == "deal"]
        if not (roots := [_opening(paid, entry) for entry, paid in enumerate(starts)]):
            break
    return tree


def _opening(paid: int, entry: int) -> Node:
    return Node("decision", 0, (paid, paid), (), (), (), entry)


def _nodes(spot: Spot, street: str, roots: list[Node], starts: list[int]) -> Iterator[Node]:
    queue = deque(roots)
    numbered = len(queue)
    while queue:
        node = queue.popleft()
        if node.kind == "decision":
            moves = list(_moves(spot, street, node, starts[node.entry]))
            for action, kind, player, paid in moves:
                queue.append(Node(kind, player, paid, (), (), (*node.line, action), node.entry))
            children = tuple(range(numbered, numbered + len(moves)))
            node = node._replace(actions=tuple(move[0] for move in moves), children=children)
            numbered += len(moves)
        yield node


def _moves(
    spot: Spot, street: str, node: Node, start: int
) -> Iterator[tuple[str, Kind, int, tuple[int, int]]]:
    """Each action, with the kind, player and payments of the node that it leads to."""
    me, other = node.player, 1 - node.player
    level = node.paid[other]
    faced, most = level - start, spot.stack - start  # on this street
    closed: Kind = "showdown" if street == "river" or level == spot.stack else "deal"
    if not faced:
        yield ("check", closed, -1, node.paid) if me else ("check", "decision", other, node.paid)
    else:
        yield "fold", "fold", me, node.paid
        yield "call", closed, -1, (level, level)
        raises = len(node.line) - 1 - (node.line[0] == "check")
        if faced == most or raises == spot.max_raises:
            return
    least = faced + max(level - node.paid[me], 1)
    sizes = (spot.raise_sizes if faced else spot.bet_sizes)[street, me]
    wanted = (size.total(spot.pot + 2 * level, faced, most) for size in sizes)
    for total in sorted({min(max(total, least), most) for total in wanted}):
        action = "allin" if total == most else f"{'raise' if faced else 'bet'}{total}"
        yield action, "decision", other, (level, start + total) if me else (start + total, level)
