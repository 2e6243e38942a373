from .exporting import export_view as export_view
from .files import read_spot as read_spot
from .grid import Grid as Grid
from .grid import class_grid as class_grid
from .spot import Spot as Spot
from .viewing import View as View
from .viewing import view as view
