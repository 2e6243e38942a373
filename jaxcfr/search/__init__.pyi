from .exact import solve_states as solve_states
from .findings import Fault as Fault
from .findings import Findings as Findings
from .hidden import search_hidden as search_hidden
from .lookahead import Lookahead as Lookahead
from .lookahead import search as search
from .pure import expectimax as expectimax
from .trees import tree_values as tree_values
