from .files import read_spot as read_spot
from .spot import Spot as Spot
from .viewing import View as View
from .viewing import view as view
