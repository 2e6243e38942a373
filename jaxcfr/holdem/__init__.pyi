from .files import read_spot as read_spot
from .spot import Spot as Spot
from .views.exporting import export_view as export_view
from .views.grid import Grid as Grid
from .views.grid import class_grid as class_grid
from .views.viewing import Hand as Hand
from .views.viewing import View as View
from .views.viewing import view as view
