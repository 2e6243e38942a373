"""A compiled game as array rules, for those that walk its histories on the device."""
