"""Update rules, the pure solver that runs them, and the exact linear program."""
