from .reading import read_game as read_game
from .writing import write_game as write_game
