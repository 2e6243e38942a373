"""From a game's rules to its tree in sequence form, and from the tree to padded arrays."""
