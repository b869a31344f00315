"""The steps of the method, in the order that data flows."""
