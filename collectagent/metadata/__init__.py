"""Pure functions over metadata documents."""
